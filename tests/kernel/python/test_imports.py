"""Imports see files and packages as they are now, and honour a profile's allow-list."""

import io
import subprocess
import zipfile

import pytest

import harness

NO_TEMPLATE = {"kernel": {"template": False}, "sandboxes": {"pool": 0}}


def wheel(name, source):
    data, details = io.BytesIO(), f"{name}-99.dist-info"
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}/__init__.py", source)
        archive.writestr(f"{details}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 99\n")
        archive.writestr(f"{details}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{details}/RECORD", "")
    return f"{name}-99-py3-none-any.whl", data.getvalue()


def install(sandbox, command, name):
    file, data = wheel(name, "VERSION = 99")
    sandbox.put(file, data)
    reply = sandbox.run(f"{command} install --no-index {file}")
    assert f"Successfully installed {name}-99" in reply.stdout, reply
    return reply


def test_files_written_a_moment_ago(sandbox):
    code = "for n in range(50):\n    open(f'm{n}.py', 'w').write(f'n = {n}')\n    assert __import__(f'm{n}').n == n"
    assert sandbox.run(code).error is None


def test_a_folder_that_appears_on_the_path_later(sandbox):
    assert sandbox.run("import sys; sys.path.append('/workspace/lib'); import late").error_name == "ModuleNotFoundError"
    sandbox.put("lib/late.py", b"v = 1")
    assert sandbox.run("import late; late.v").text == "1"


def test_a_changed_module_and_its_importers_are_read_again(sandbox):
    sandbox.put("top.py", b"from pack import VALUE")
    sandbox.put("pack/__init__.py", b"from .inner import VALUE")
    sandbox.put("other.py", b"print('loading other')")
    for value in "123":
        sandbox.put("pack/inner.py", f"VALUE = {value}".encode())
        reply = sandbox.run("import other, top; top.VALUE")
        assert (reply.text, reply.stdout) == (value, "loading other\n" if value == "1" else "")


@pytest.mark.parametrize("server", ["system"], indirect=True)
def test_test_runners_see_changed_tests_and_modules(sandbox):
    sandbox.run("import pytest, unittest")
    test = "import m, unittest\nclass T(unittest.TestCase):\n    def test(self): assert m.v == {}"
    for runner in (
        "pytest.main(['--rootdir=.']) == 0",
        "unittest.main('test_m', exit=False).result.wasSuccessful()",
    ):
        for name, text, passes in [
            ("m.py", "v = 1", None),
            ("test_m.py", test.format(2), "False"),
            ("m.py", "v = 2", "True"),
            ("test_m.py", test.format(3), "False"),
        ]:
            sandbox.put(name, text.encode())
            assert passes is None or sandbox.run(runner).text == passes, (runner, text)


def test_a_changed_module_is_read_again_without_an_import_statement_in_the_cell(sandbox):
    sandbox.put("script.py", b"from m import v")
    sandbox.run("import importlib, runpy\ndef get():\n    import m\n    return m.v")
    for value, code in enumerate(
        ["get()", "get()", "importlib.import_module('m').v", "runpy.run_path('script.py')['v']"]
    ):
        sandbox.put("m.py", f"v = {value}".encode())
        assert sandbox.run(code).text == str(value), code


def test_reload_still_works_on_a_changed_module(sandbox):
    sandbox.put("m.py", b"v = 1")
    sandbox.run("import m")
    sandbox.put("m.py", b"v = 2")
    assert sandbox.run("import importlib; importlib.reload(m); m.v").text == "2"


def test_a_file_named_like_a_module_that_the_kernel_uses(sandbox):
    sandbox.put("json.py", b"mine = True")
    assert sandbox.run("import json; json.mine").text == "True"
    assert sandbox.run("import os; os.remove('json.py')\nimport json; json.dumps(1)").text == "'1'"


def test_an_installed_package_imports_without_a_restart(sandbox):
    assert sandbox.run("import fresh").error_name == "ModuleNotFoundError"
    assert install(sandbox, "!pip", "fresh").notices == []
    assert sandbox.run("import fresh; fresh.VERSION").text == "99"
    file, data = wheel("fresh", "VERSION = 100")
    sandbox.put(file, data)
    assert sandbox.run(f"!pip install --no-index --force-reinstall {file}").notice_codes == ["package_needs_restart"]


def test_an_upgrade_of_a_preloaded_package_takes_a_restart_and_says_so(sandbox):
    assert "Restart the context" in " ".join(install(sandbox, "%pip", "pandas").notices)
    sandbox.post("contexts/python/restart")
    reply = sandbox.run("import pandas; pandas.VERSION")
    assert (reply.text, reply.notice_codes) == ("99", ["package_shadowed"])


def test_a_failed_import_says_how_to_get_the_package(shared_sandbox):
    for code in ("import absent", "import pandas.compat._optional as o; o.import_optional_dependency('absent')"):
        reply = shared_sandbox.run(code)
        assert reply.notice_codes[-1] == "package_missing"
        assert all(part in reply.notices[-1] for part in ("`absent`", "no network", "cellblock env create"))
    for code in ("import json.absent", "try: import absent\nexcept ImportError: 1 / 0"):
        assert shared_sandbox.run(code).notices == []
    assert "%pip install" in shared_sandbox.run("import absent", env={"HTTPS_PROXY": "set"}).notices[0]


@pytest.mark.parametrize("server", ["system"], indirect=True)
def test_pip_with_no_network_gives_up_and_says_why(sandbox):
    nowhere = {"PIP_INDEX_URL": "https://index.invalid/simple"}
    for code, goes_on in {
        "!pip install absent": False,
        "%pip install absent": False,
        "import subprocess, sys; subprocess.run([sys.executable, '-m', 'pip', 'install', 'absent'])": True,
    }.items():
        reply = sandbox.run(code + "\nprint('went on')", env=nowhere)
        assert reply.error_name == "InstallError" and "no network" in reply.error["value"], code
        assert (reply.stderr.count("Retrying"), "went on" in reply.stdout) == (1, goes_on), code
    done = sandbox.exec("pip install absent", env=nowhere)
    assert (done.exit_code, done.stderr.count("Retrying"), done.notice_codes) == (1, 1, ["no_network"])
    assert sandbox.run("!echo 'pip install' | grep -q other").error is None


def test_pip_in_a_venv_that_hides_the_user_site(serve, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text("/usr/lib/python3/dist-packages\n")
    with serve("--python", venv / "bin/python", config=NO_TEMPLATE).sandbox() as sandbox:
        install(sandbox, "%pip", "fresh")
        assert sandbox.run("import fresh\n!python -c 'import fresh; print(fresh.VERSION)'").stdout == "99\n"


@pytest.fixture(scope="module")
def listed_sandbox():
    config = {"profiles": {"listed": {"allowed_imports": ["importlib", "time", "pandas", "xml.dom"]}}}
    with harness.start_server(config=config | NO_TEMPLATE) as running, running.sandbox(profile="listed") as sandbox:
        yield sandbox


def test_allow_list_refuses_before_anything_runs(listed_sandbox):
    reply = listed_sandbox.run("print('ran')\nimport socket")
    assert (reply.error_name, reply.stdout) == ("ImportError", "")
    assert "line 2" in reply.error["value"] and "'socket'" in reply.error["value"] and "pandas" in reply.error["value"]
    listed_sandbox.put("mine.py", b"import socket")
    for code in ("__import__('socket')", "import importlib; importlib.import_module('socket')", "import mine"):
        assert "'socket'" in listed_sandbox.run(code).error["value"], code


def test_allow_list_spares_libraries_and_guarded_imports(listed_sandbox):
    reply = listed_sandbox.run(
        "import pandas.io.sql, time\nfrom xml import dom\ntime.strptime('2020', '%Y')\n"
        "try: import socket\nexcept ImportError: print('guarded')\npandas.DataFrame({'a': [1]}).to_json()"
    )
    assert (reply.error, reply.stdout) == (None, "guarded\n")
