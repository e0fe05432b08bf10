// Runs each line of its input as a cell, for test_restarts.py.
import { createInterface } from "node:readline";
import { ApiError, Sandbox } from "cellblock";

await using sandbox = await Sandbox.create();
console.log(sandbox.id);
for await (const code of createInterface(process.stdin)) {
  try {
    console.log("=", (await sandbox.run(code, { onStdout: console.log })).text);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    console.log(error.name, error.code);
  }
}
