// The conformance tool imports fs.globSync, which Node 20 lacks and which its server scenarios never call.
import fs from "node:fs";
import { register } from "node:module";

const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
const completed = asModule('export * from "node:fs"; export { default } from "node:fs"; export const globSync = null;');
const hook = `export const resolve = (name, context, next) => next(name === "fs" ? ${JSON.stringify(completed)} : name, context);`;
if (!fs.globSync) register(asModule(hook));
