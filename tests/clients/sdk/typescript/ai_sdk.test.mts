import assert from "node:assert/strict";
import { test } from "node:test";
import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { Sandbox } from "cellblock";
import { z } from "zod";
import { codeTool } from "../../../../examples/ai_sdk_tool.mjs";

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};

test("an agent of the AI SDK runs code that calls its other tools", async () => {
  const cells = ["totals = tools.get_totals(region='EU')", "print(sum(totals))"];
  const model = new MockLanguageModelV3({
    doGenerate: () => {
      const code = cells.shift();
      return Promise.resolve({
        content: code
          ? [{ type: "tool-call", toolCallId: code, toolName: "run_python", input: JSON.stringify({ code }) }]
          : [{ type: "text", text: "done" }],
        finishReason: { unified: code ? "tool-calls" : "stop", raw: undefined },
        usage,
        warnings: [],
      });
    },
  });
  const get_totals = tool({
    description: "The totals of a region's orders.",
    inputSchema: z.object({ region: z.literal("EU"), count: z.int().default(201) }),
    execute: ({ count }) => [...Array(count).keys()],
  });
  await using sandbox = await Sandbox.create();
  const tools = { run_python: await codeTool(sandbox, { get_totals }) };
  const { text } = await generateText({ model, tools, prompt: "Sum the orders.", stopWhen: stepCountIs(5) });

  assert.equal(text, "done");
  const last = model.doGenerateCalls.at(-1);
  assert.match(JSON.stringify(last?.tools), /The totals of a region's orders/);
  assert.match(JSON.stringify(last?.prompt.at(-1)), /"output":\{"type":"text","value":"20100\\n"\}/);
});
