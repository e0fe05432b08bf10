import json
import re
import subprocess

import pytest

import harness


def help_of(*command):
    done = harness.cellblock(*command, "--help")
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith("usage: cellblock"), command
    return done.stdout


def completions(*words):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _cellblock; printf "%s\\n" "${COMPREPLY[@]}"'
    command = ["bash", "-c", script, harness.ROOT / "deploy/completion/cellblock.bash", harness.BINARY, *words]
    return set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())


@pytest.fixture(scope="module")
def helps():
    """The flags of each command and subcommand, as its --help lists them."""
    commands = re.findall(r"^  ([a-z]+)  ", help_of(), re.M)
    paths = [(name,) for name in commands] + [(name, verb) for name in commands for verb in verbs_of(name)]
    return {path: set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", help_of(*path), re.M)) for path in paths}


def verbs_of(command):
    return re.findall(r"^  ([a-z][a-z-]*)  ", help_of(command), re.M)


def test_the_version_is_printed():
    assert re.fullmatch(r"cellblock \d+\.\d+\.\d+\n", harness.cellblock("--version").stdout)


def test_completion_offers_exactly_what_help_lists(helps):
    assert completions("") == {path[0] for path in helps} >= {"run", "serve", "mcp", "ps", "doctor", "keys"}
    for path, flags in helps.items():
        assert completions(*path, "--") == flags | {"--help"}, path
        assert len(path) == 1 or path[1] in completions(path[0], ""), path


def test_the_man_page_covers_every_command_and_flag(helps):
    page = subprocess.check_output([harness.ROOT / "deploy/man/generate", harness.BINARY], text=True).replace(
        "\\-", "-"
    )
    for path, flags in helps.items():
        assert f"cellblock {' '.join(path)}" in page
        assert {flag for flag in flags if not re.search(f"{flag}(?![a-z-])", page)} == set(), path


@pytest.mark.parametrize(
    "arguments, said",
    [
        ([], "usage:"),
        (["serv"], "did you mean 'serve'"),
        (["run", "--timout", "1"], "did you mean --timeout"),
        (["run", "x.py", "--verbose"], "put -- before"),
        (["run", "-c"], "needs a CODE"),
        (["run", "-c", "1", "--timeout", "soon"], "soon"),
        (["run", "-c", "1", "--json=yes"], "takes no value"),
        (["run", "absent.py"], "absent.py: No such file"),
        (["run", "main.go"], "cellblock job"),
        (["run", "."], "Is a directory"),
        (["run", "-c", "1", "-i", "absent.csv"], "absent.csv"),
        (["run", "-c", "1", "--config", "absent.json"], "absent.json"),
        (["run", "-c", "1", "--python", "/absent/python"], "/absent/python"),
        (["serve", "extra"], "unexpected argument"),
        (["serve", "--listen", "127.0.0.1:99999"], "HOST:PORT"),
    ],
)
def test_a_mistake_exits_with_2_and_names_itself(local, arguments, said):
    done = local(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


def test_a_port_in_use_is_named(local, server):
    done = local("serve", "--listen", server.url.removeprefix("http://"))
    assert done.returncode == 2 and "in use" in done.stderr


def test_ps_finds_a_live_server_and_its_key_by_the_state_folder(local, serve, tmp_path):
    assert "cellblock serve" in local("ps").stderr
    server = serve(env={"CELLBLOCK_API_KEY": None})
    flags = ["--state-dir", server.state_dir]
    assert local("run", *flags, "--context", "python", "-c", "1").returncode == 0
    (listed,) = json.loads(local("ps", *flags, "--json").stdout)["sandboxes"]
    assert listed["sandbox_id"] in local("ps", *flags, env={"http_proxy": server.url + "/no-proxy"}).stdout

    server.process.kill()
    server.process.wait()
    done = local("ps", *flags)
    assert done.returncode == 125 and "no server is running" in done.stderr


def test_ps_shows_hostile_metadata_harmlessly(remote, server):
    with server.sandbox(metadata={"label": "\x1b[2J\x9b\u202e"}) as sandbox:
        table = remote("ps").stdout
    assert sandbox.id in table and table.replace("\n", "").isprintable()


def test_a_wrong_key_is_named(remote):
    done = remote("ps", env={"CELLBLOCK_API_KEY": "e2b_00"})
    assert done.returncode == 2 and "CELLBLOCK_API_KEY" in done.stderr


def test_the_stored_admin_key_goes_only_to_its_own_server(local, serve, server):
    own = serve(env={"CELLBLOCK_API_KEY": None})
    flags = ["--state-dir", own.state_dir]
    assert local("ps", *flags, env={"CELLBLOCK_URL": f"localhost:{own.address[1]}"}).returncode == 0
    done = local("ps", *flags, env={"CELLBLOCK_URL": server.url})
    assert done.returncode == 2 and "set CELLBLOCK_API_KEY to a key of the server" in done.stderr


def test_a_server_whose_key_is_not_stored_is_found_and_the_key_asked_for(local, server):
    assert "started with CELLBLOCK_API_KEY" in local("ps", "--state-dir", server.state_dir).stderr
    assert local("ps", "--state-dir", server.state_dir, env={"CELLBLOCK_API_KEY": server.key}).returncode == 0
