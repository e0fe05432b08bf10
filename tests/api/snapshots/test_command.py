"""`cellblock snapshots`."""

import json

from harness import cellblock


def test_the_command_makes_moves_restores_and_deletes(server, sandbox, tmp_path):
    def snapshots(*arguments, code=0):
        done = cellblock("snapshots", *arguments, env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key})
        assert done.returncode == code, done.stderr
        return done

    tar = tmp_path / "work.tar"
    sandbox.run("rows = [1]; stream = (i for i in rows)")
    made = snapshots("create", sandbox.id, "--name", "by-command")
    assert "not saved: stream" in made.stderr
    snapshots("export", "by-command", tar)
    snapshots("delete", made.stdout.strip())
    assert "no snapshot" in snapshots("export", "by-command", tar, code=2).stderr
    assert list(tmp_path.iterdir()) == [tar]
    imported = snapshots("import", tar, "--name", "back").stdout.strip()
    names = {each["snapshot_id"]: each["name"] for each in json.loads(snapshots("list", "--json").stdout)}
    assert names[imported] == "back" and "by-command" not in names.values()
    assert imported in snapshots().stdout
    sandbox.run("rows.append(2)")
    snapshots("restore", sandbox.id, "back")
    assert sandbox.run("rows").text == "[1]"
