import codecs

import pytest

from harness import cellblock

SETTINGS = '{\r\n  "limits": {"memory_mb": 777},\r\n  "node": "east-1",\r\n  "sandboxes": {"pool": 0}\r\n}\r\n'


@pytest.mark.parametrize(
    "text, named",
    [
        ('{\n"sandboxes": {\n"max": 3,\n"pol": 1}}', ["line 4", "sandboxes.pol", "pool"]),
        (
            '{"profiles": {"a": {"env": {"mounts": "}"}},\n"b": {"mounts": [\n'
            '{"host": "/usr/lib", "inside": "/data"},\n{"host": "/no/such"}]}}}',
            ["line 4", "profiles.b.mounts[1].host", "/no/such"],
        ),
        ('{"node": "a",\n\n"limits": {"cpus": "two"}}', ["line 3", "limits.cpus", "a number"]),
        ('{"node": "Not A Label"}', ["line 1", "node"]),
        ('{"drain_s": 1,\n"drain_s": 2}', ["line 2", "drain_s"]),
        ('{\n"drain_s": 1,\n}', ["line 3"]),
        ("[]", ["object"]),
    ],
)
def test_a_fault_is_given_with_its_line_and_key(tmp_path, text, named):
    (tmp_path / "bad.json").write_text(text)
    done = cellblock(
        "serve", "--listen", "127.0.0.1:0", "--state-dir", tmp_path / "state", "--config", tmp_path / "bad.json"
    )
    assert done.returncode == 2
    for word in ["bad.json", *named]:
        assert word in done.stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    "saved", [codecs.BOM_UTF8 + SETTINGS.encode(), SETTINGS.encode("utf-16")], ids=["bom", "utf-16"]
)
def test_a_file_as_windows_saves_it_works(serve, tmp_path, saved):
    (tmp_path / "設定.json").write_bytes(saved)
    made = serve("--config", tmp_path / "設定.json").create()
    assert made.id.startswith("east-1-") and made.description.limits["memory_mb"] == 777
