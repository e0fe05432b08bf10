// A whole agent: the model writes cells, and reads what they gave, until it can answer.
// Put a real model in the place of `scriptedModel`. It needs the cellblock and zod packages, and CELLBLOCK_URL.
import { type Run, Sandbox, tool } from "cellblock";
import { z } from "zod";

interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content?: string;
  code?: string;
}

const MAX_TURNS = 10;

const tools = {
  get_orders: tool({
    description: "This month's orders from a region, each with its `total_cents`.",
    inputSchema: z.object({ region: z.string() }),
    execute: ({ region }) => Array.from({ length: 200 }, (_, n) => ({ region, total_cents: 100 * (n + 1) })),
  }),
};

/** It makes a mistake, reads the error, and goes on with the variables that it already has. */
function scriptedModel(messages: Message[]): Message {
  const { role, content = "" } = messages.at(-1)!;
  if (role === "user") {
    return { role: "assistant", code: "orders = tools.get_orders(region='EU')\nsum(o['total'] for o in orders)" };
  }
  if (content.includes("KeyError")) return { role: "assistant", code: "sum(o['total_cents'] for o in orders) / 100" };
  return { role: "assistant", content: `The orders from the EU come to ${content}.` };
}

function observation(run: Run): string {
  const parts = [run.stdout, run.stderr, run.text, run.error?.traceback || run.error?.value, ...run.notices];
  return parts.filter(Boolean).join("\n");
}

async function answer(question: string, model: (messages: Message[]) => Message | Promise<Message>) {
  const messages: Message[] = [
    { role: "system", content: `Answer with Python code. tools.get_orders(region): ${tools.get_orders.description}` },
    { role: "user", content: question },
  ];
  const sandbox = await Sandbox.create();
  try {
    for (let turn = 0; turn < MAX_TURNS; turn++) {
      const reply = await model(messages);
      if (!reply.code) return reply.content;
      messages.push(reply, { role: "tool", content: observation(await sandbox.run(reply.code, { tools })) });
    }
    throw new Error(`the model gave no answer in ${MAX_TURNS} turns`);
  } finally {
    await sandbox.delete();
  }
}

console.log(await answer("What do the orders from the EU come to?", scriptedModel));
