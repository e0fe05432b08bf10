// A code tool for the Vercel AI SDK, whose code can call the agent's other tools:
//   generateText({ model, prompt, tools: { run_python: await codeTool(sandbox, { get_orders }) } })
import { asSchema, type Tool, tool, type ToolExecutionOptions, type ToolSet } from "ai";
import type { Sandbox } from "cellblock";
import { z } from "zod";

async function forCode(name: string, { description, inputSchema, execute, needsApproval }: Tool) {
  if (!execute || needsApproval) throw new Error(`code cannot call ${name}, which waits for the user`);
  const schema = asSchema<unknown>(inputSchema);
  const run = async (input: unknown, options: ToolExecutionOptions): Promise<unknown> => {
    const checked = (await schema.validate?.(input)) ?? { success: true, value: input };
    if (!checked.success) throw checked.error;
    return execute(checked.value, options);
  };
  return { name, description, inputSchema: (await schema.jsonSchema) as object, run };
}

/** The model reads the text. The whole run, with its plots and files, is the tool result's `output`. */
export async function codeTool(sandbox: Sandbox, tools: ToolSet = {}) {
  const offered = await Promise.all(Object.entries(tools).map(([name, one]) => forCode(name, one)));
  const offer = offered.length > 0 ? ` The code can call these as tools.NAME(...): ${JSON.stringify(offered)}` : "";
  return tool({
    description: `Run Python. Variables and files last from one call to the next.${offer}`,
    inputSchema: z.object({ code: z.string() }),
    execute: ({ code }, options) =>
      sandbox.run(code, {
        signal: options.abortSignal,
        tools: Object.fromEntries(
          offered.map((one) => [one.name, { ...one, execute: (input: unknown) => one.run(input, options) }]),
        ),
      }),
    toModelOutput: ({ output: run }) => {
      const parts = [run.stdout, run.stderr, run.text, run.error?.traceback || run.error?.value, ...run.notices];
      return { type: "text", value: parts.filter(Boolean).join("\n") || "It printed nothing." };
    },
  });
}
