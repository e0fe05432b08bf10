// Usage: node build.js FOLDER   Writes the console there, as the flat set of files that the broker serves.
import { build } from "esbuild";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { argv, chdir } from "node:process";
import { fileURLToPath } from "node:url";

const outdir = resolve(argv[2] ?? "dist");
chdir(dirname(fileURLToPath(import.meta.url)));
const common = { absWorkingDir: resolve("."), outdir, bundle: true, minify: true, metafile: true, target: "es2022" };

function licenceOf(folder) {
  const file = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
  if (!file) throw new Error(`${folder} has no licence to pass on`);
  return `${folder.replace("node_modules/", "")}\n\n${readFileSync(join(folder, file), "utf8")}`;
}

rmSync(outdir, { recursive: true, force: true });
const results = await Promise.all([
  build({ ...common, entryPoints: ["src/main.tsx"], format: "esm", splitting: true, loader: { ".woff2": "file" } }),
  // A frame with no origin could load a module only with CORS.
  build({ ...common, entryPoints: ["src/frame/frame.ts"], format: "iife" }),
]);
cpSync("public", outdir, { recursive: true });

const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
const packages = new Set(inputs.flatMap((path) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
writeFileSync(join(outdir, "licences.txt"), [...packages].sort().map(licenceOf).join("\n\n----\n\n"));
