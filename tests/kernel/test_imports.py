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


def install(box, command, name):
    file, data = wheel(name, "VERSION = 99")
    box.put(file, data)
    reply = box.run(f"{command} install --no-index {file}")
    assert f"Successfully installed {name}-99" in reply.stdout, reply
    return reply


def test_files_written_a_moment_ago(box):
    code = "for n in range(50):\n    open(f'm{n}.py', 'w').write(f'n = {n}')\n    assert __import__(f'm{n}').n == n"
    assert box.run(code).error is None


def test_a_folder_that_appears_on_the_path_later(box):
    assert box.run("import sys; sys.path.append('/workspace/lib'); import late").error_name == "ModuleNotFoundError"
    box.put("lib/late.py", b"v = 1")
    assert box.run("import late; late.v").text == "1"


def test_a_changed_module_and_its_importers_are_read_again(box):
    box.put("top.py", b"from pack import VALUE")
    box.put("pack/__init__.py", b"from .inner import VALUE")
    box.put("other.py", b"print('loading other')")
    for value in "123":
        box.put("pack/inner.py", f"VALUE = {value}".encode())
        reply = box.run("import other, top; top.VALUE")
        assert (reply.text, reply.stdout) == (value, "loading other\n" if value == "1" else "")


@pytest.mark.parametrize("server", ["system"], indirect=True)
def test_test_runners_see_changed_tests_and_modules(box):
    box.run("import pytest, unittest")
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
            box.put(name, text.encode())
            assert passes is None or box.run(runner).text == passes, (runner, text)


def test_a_changed_module_is_read_again_without_an_import_statement_in_the_cell(box):
    box.put("script.py", b"from m import v")
    box.run("import importlib, runpy\ndef get():\n    import m\n    return m.v")
    for value, code in enumerate(
        ["get()", "get()", "importlib.import_module('m').v", "runpy.run_path('script.py')['v']"]
    ):
        box.put("m.py", f"v = {value}".encode())
        assert box.run(code).text == str(value), code


def test_reload_still_works_on_a_changed_module(box):
    box.put("m.py", b"v = 1")
    box.run("import m")
    box.put("m.py", b"v = 2")
    assert box.run("import importlib; importlib.reload(m); m.v").text == "2"


def test_a_file_named_like_a_module_that_the_kernel_uses(box):
    box.put("json.py", b"mine = True")
    assert box.run("import json; json.mine").text == "True"
    assert box.run("import os; os.remove('json.py')\nimport json; json.dumps(1)").text == "'1'"


def test_an_installed_package_imports_without_a_restart(box):
    assert box.run("import fresh").error_name == "ModuleNotFoundError"
    install(box, "!pip", "fresh")
    assert box.run("import fresh; fresh.VERSION").text == "99"


def test_an_upgrade_of_a_preloaded_package_takes_a_restart_and_says_so(box):
    assert "Restart the context" in " ".join(install(box, "%pip", "pandas").notices)
    box.post("contexts/python/restart")
    assert box.run("import pandas; pandas.VERSION").text == "99"


def test_pip_in_a_venv_that_hides_the_user_site(serve, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text("/usr/lib/python3/dist-packages\n")
    with serve("--python", venv / "bin/python", config=NO_TEMPLATE).sandbox() as box:
        install(box, "%pip", "fresh")
        assert box.run("import fresh\n!python -c 'import fresh; print(fresh.VERSION)'").stdout == "99\n"


@pytest.fixture(scope="module")
def listed_box():
    config = {"profiles": {"listed": {"allowed_imports": ["importlib", "time", "pandas", "xml.dom"]}}}
    with harness.start_server(config=config | NO_TEMPLATE) as running, running.sandbox(profile="listed") as box:
        yield box


def test_allow_list_refuses_before_anything_runs(listed_box):
    reply = listed_box.run("print('ran')\nimport socket")
    assert (reply.error_name, reply.stdout) == ("ImportError", "")
    assert "line 2" in reply.error["value"] and "'socket'" in reply.error["value"] and "pandas" in reply.error["value"]
    listed_box.put("mine.py", b"import socket")
    for code in ("__import__('socket')", "import importlib; importlib.import_module('socket')", "import mine"):
        assert "'socket'" in listed_box.run(code).error["value"], code


def test_allow_list_spares_libraries_and_guarded_imports(listed_box):
    reply = listed_box.run(
        "import pandas.io.sql, time\nfrom xml import dom\ntime.strptime('2020', '%Y')\n"
        "try: import socket\nexcept ImportError: print('guarded')\npandas.DataFrame({'a': [1]}).to_json()"
    )
    assert (reply.error, reply.stdout) == (None, "guarded\n")
