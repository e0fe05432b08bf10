"""A kernel that starts cold puts off the imports that it can, and code cannot tell."""

import pytest

import harness

USES = """
import urllib, IPython, psutil._common, pydoc, unittest.mock
from urllib.request import Request
from dateutil.parser import *
from jupyter_client import KernelManager
from ipykernel import get_connection_file

class Mine(Request, KernelManager): pass
with unittest.mock.patch("pexpect.run", return_value="mocked"):
    print(__import__("pexpect").run("true"))
print(urllib.request.Request is Request, parse("2020-02-03").day, psutil.Process().pid > 0, "help" in dir(pydoc))
has_terminal = IPython.version_info >= (9,) or IPython.terminal.embed.embed is IPython.embed
print(get_connection_file.__module__, has_terminal, IPython.get_ipython() is get_ipython())
some_variable = 1
print(get_ipython().kernel.do_complete("some_vari", 9)["matches"], "Mine" in get_ipython().object_inspect_text("Mine"))
"""


@pytest.mark.parametrize("environment", [None, pytest.param("kernel7", marks=pytest.mark.conda("kernel7"))])
def test_what_was_put_off_is_whole_at_its_first_use(serve, environment):
    python = {"python": str(harness.conda_env(environment) / "bin/python")} if environment else {}
    sandbox = serve(config=python | {"kernel": {"template": False}, "sandboxes": {"pool": 0}}).create()
    loaded = "import sys; sys.modules.keys() & {'jedi', 'prompt_toolkit', 'jupyter_client.manager', 'http.client'}"
    assert sandbox.run(loaded).text == "set()"
    reply = sandbox.run(USES)
    assert (reply.error, reply.stderr) == (None, "")
    assert reply.stdout == "mocked\nTrue 3 True True\nipykernel.connect True True\n['some_variable'] True\n"
