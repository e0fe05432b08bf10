// Usage: node calls.js SERVER_URL. Prints what the unmodified client gets for a few calls, as JSON.
import piston from "piston-client";

const client = piston({ server: process.argv[2] });
const answers = {
  runtimes: await client.runtimes(),
  byName: await client.execute("python", "import sys; print(input(), sys.argv[1:])", { stdin: "hi" }),
  byAlias: await client.execute("js", "console.log(6 * 7)"),
  compiled: await client.execute("c", 'int puts(const char *); int main(void) { puts("built"); }'),
  unknown: await client.execute("pyhton", ""),
};
console.log(JSON.stringify(answers));
