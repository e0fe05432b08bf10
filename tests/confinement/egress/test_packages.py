import pytest

import harness


def test_pip_installs_import_at_once_and_stay_in_the_workspace(server):
    with server.sandbox(profile="online", workspace="python") as sandbox:
        assert sandbox.run("import alpha").error_name == "ModuleNotFoundError"
        installed = sandbox.exec("pip install alpha")
        assert installed.exit_code == 0, installed
        assert "Successfully installed beta" in sandbox.run("%pip install beta").stdout
        reply = sandbox.run("import alpha, beta; alpha.main(); beta.main()")
        assert (reply.stdout, reply.generation) == ("hello from alpha\nhello from beta\n", 1)
    with server.sandbox(workspace="python") as offline:
        assert offline.run("import beta; beta.main()").stdout == "hello from beta\n"
        assert offline.exec("alpha").stdout == "hello from alpha\n"


def test_pip_works_over_tls_within_one_cell_of_run(tls_site, tmp_path):
    code = f"""open('.ca.pem', 'wb').write({tls_site.certificate!r})
!pip install --quiet --cert .ca.pem --index-url {tls_site.url}/simple gamma
import gamma; gamma.main()"""
    done = harness.cellblock("run", "--allow-host", tls_site.entry, "-c", code, cwd=tmp_path)
    assert done.stdout == "hello from gamma\n", done.stderr


def test_pip_says_why_an_unlisted_index_fails(server, unlisted_site):
    with server.sandbox(profile="online") as sandbox:
        reply = sandbox.run(f"%pip install --index-url {unlisted_site.url}/simple alpha")
    assert any(f"do not allow {unlisted_site.entry}" in notice for notice in reply.notices), reply


@pytest.mark.node
def test_npm_installs_locally_and_globally(server):
    install = "PATH=/opt/node/bin:$PATH; npm install --no-audit"
    with server.sandbox(profile="node") as sandbox:
        local = sandbox.exec(f"{install} delta >&2 && node -e 'require(\"delta\")'")
        assert local.stdout == "hello from delta\n", local
        assert sandbox.exec(f"{install} -g delta >&2 && delta").stdout == "hello from delta\n"


def test_git_clones_over_http_and_tls_and_the_clone_stays(server, site, tls_site):
    with server.sandbox(profile="online", workspace="clones") as sandbox:
        sandbox.put("ca.pem", tls_site.certificate)
        plain = sandbox.exec(f"git clone {site.url}/project.git plain")
        secure = sandbox.exec(f"GIT_SSL_CAINFO=$PWD/ca.pem git clone {tls_site.url}/project.git secure")
        assert (plain.exit_code, secure.exit_code) == (0, 0), (plain, secure)
    with server.sandbox(workspace="clones") as sandbox:
        assert (
            sandbox.exec("git -C plain status --short && git -C secure show HEAD:README").stdout == "hello from git\n"
        )
