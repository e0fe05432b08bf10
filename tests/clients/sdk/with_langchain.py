"""A real LangChain agent, whose model is scripted, uses the example's tool."""

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_tool import code_tool

from cellblock import Sandbox

offered = []


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        offered.extend(tools)
        return self


@tool
def get_totals(region: str) -> list[int]:
    """The totals of a region's orders."""
    return list(range(201)) if region == "EU" else []


cells = ["totals = tools.get_totals(region='EU')", "tools.get_totals(region=1)", "print(sum(totals))"]
script = [AIMessage("", tool_calls=[{"name": "run_python", "args": {"code": code}, "id": code}]) for code in cells]
with Sandbox() as sandbox:
    agent = create_agent(ScriptedModel(messages=iter([*script, "done"])), [code_tool(sandbox, [get_totals])])
    messages = agent.invoke({"messages": "Sum the orders."})["messages"]
quiet, wrong, summed = [message for message in messages if message.type == "tool"]
assert "The totals of a region's orders." in offered[0].description
assert quiet.artifact.error is None and "ToolError" in wrong.content and summed.content == "20100\n", messages
print("passed")
