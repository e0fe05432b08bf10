"""A run shows itself in a real IPython, and a Pydantic model is a tool's argument and result."""

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from pydantic import BaseModel, Field

from cellblock import Sandbox

SHOW = """
import matplotlib.pyplot as plt
from IPython.display import HTML, Javascript, Markdown
plt.plot([1, 2]); plt.show()
display(HTML('"></iframe><script>alert(1)</script>'), Javascript("alert(2)"), Markdown("<script>alert(3)</script>"))
print("said")
1 / 0
"""


class Line(BaseModel):
    quantity: int = Field(gt=0)


class Order(BaseModel):
    lines: list[Line]


def first_line(order: Order) -> Line:
    return order.lines[0]


with Sandbox() as sandbox:
    shell = InteractiveShell.instance(user_ns={"run": sandbox.run(SHOW)})
    shell.display_formatter.active_types = shell.display_formatter.format_types
    with capture_output() as seen:
        shell.run_cell("run")
    plot, page, script, markdown = [output.data for output in seen.outputs if output.data]
    assert "said\n" in seen.stdout and "ZeroDivisionError" in seen.stderr
    assert plot["image/png"].startswith("iVBOR")
    assert page["text/html"].startswith("<iframe sandbox ") and page["text/html"].count("<") == 2
    assert list(script) == list(markdown) == ["text/plain"]

    run = sandbox.run("tools.first_line(order={'lines': [{'quantity': 2}]})", tools=[first_line])
    assert run.text == "{'quantity': 2}", run
    run = sandbox.run("tools.first_line(order={'lines': [{'quantity': 0}]})", tools=[first_line])
    assert run.error.name == "ToolError" and "quantity" in run.error.value and "ValidationError" not in run.error.value
print("passed")
