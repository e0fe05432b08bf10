"""A code tool for LangChain and LangGraph agents, whose code can call the agent's other tools.

agent = create_agent(model, [code_tool(sandbox, [get_orders])])
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_function

from cellblock import Run, Sandbox, Tool


def _for_code(tool: BaseTool) -> Tool:
    return Tool(
        lambda **arguments: tool.invoke(arguments),
        name=tool.name,
        description=tool.description,
        input_schema=convert_to_openai_function(tool)["parameters"],
    )


def code_tool(sandbox: Sandbox, tools: Sequence[BaseTool] = ()) -> BaseTool:
    """The model reads the text. The whole run, with its plots and files, is the message's `artifact`."""
    offered = [_for_code(tool) for tool in tools]

    def run_python(code: str) -> tuple[str, Run]:
        run = sandbox.run(code, tools=offered)
        parts = [run.stdout, run.stderr, run.text, run.error and (run.error.traceback or run.error.value), *run.notices]
        return "\n".join(part for part in parts if part) or "It printed nothing.", run

    description = "Run Python. Variables and files last from one call to the next."
    if offered:
        description += f" The code can call these as tools.NAME(...): {json.dumps([t.to_dict() for t in offered])}"
    return StructuredTool.from_function(run_python, description=description, response_format="content_and_artifact")
