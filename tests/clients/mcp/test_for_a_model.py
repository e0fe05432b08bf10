import io
import json
import re

import pytest
from PIL import Image

DEFAULT_TOOLS = "run_code exec_command get_task kill_task write_file read_file list_files restart_context".split()
DEFAULT_TOOLS += ["expose_port"]
NOISE = """\
import numpy as np
from PIL import Image
noise = lambda w, h: Image.fromarray(np.random.randint(0, 255, (h, w, 3), 'uint8'))
"""


def checked_sizes(result):
    sizes = []
    for media_type, data in result.images:
        image = Image.open(io.BytesIO(data))
        image.load()
        assert Image.MIME[image.format] == media_type and max(image.size) <= 1568
        sizes.append(image.size)
    return sizes


def test_the_default_tools_fit_in_6_kb_and_say_what_a_model_needs(start_mcp):
    client = start_mcp()
    tools = {tool["name"]: tool for tool in client.ask("tools/list")["result"]["tools"]}
    assert sorted(tools) == sorted(DEFAULT_TOOLS)
    assert len(client.last_line) < 6000
    assert all(word in tools["run_code"]["description"] for word in ("persist", "limits", "timeout"))
    for tool in tools.values():
        assert len(tool["annotations"]) == 4 and "outputSchema" not in tool
        assert "sandbox_id" not in tool["inputSchema"].get("required", [])
    assert tools["write_file"]["inputSchema"]["required"] == ["path", "content"]
    assert "--tools" in client.ask("tools/call", name="fork_context")["error"]["message"]


def test_the_model_is_told_of_mounts_and_allowed_hosts(start_mcp, tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "note").write_text("shown")
    client = start_mcp("--mount", tmp_path, "--mount", f"{tmp_path}:/data", "--allow-host", "packages.example")
    description = client.ask("tools/list")["result"]["tools"][0]["description"]
    assert all(said in description for said in (f"read at {tmp_path}, /data.", "only to packages.example"))
    assert client.tool("exec_command", command=f"cat {tmp_path}/note /data/note").text == "shownshown"


def test_the_limits_are_settings(start_mcp, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"mcp": {"text_bytes": 5000, "image_side": 64, "image_count": 1}}))
    client = start_mcp("--config", tmp_path / "config.json")
    result = client.run("from PIL import Image; print('x' * 9999); display(*[Image.new('L', (128, 32))] * 2)")
    assert 4000 < len(result.text) <= 5000 and checked_sizes(result) == [(64, 16)]
    assert "offset: 3000" in client.tool("read_file", path=re.search(r"/tmp/\S+\.txt", result.text)[0]).text


def test_a_plain_value_is_just_its_text(mcp):
    assert mcp.run("6 * 7") == {"content": [{"type": "text", "text": "42"}], "isError": False}
    assert mcp.run("pass").text == "(no output)"


def test_colours_go_and_a_progress_bar_keeps_its_last_state(mcp):
    result = mcp.run("print('\\x1b[31mred\\x1b[0m')\nfor n in range(5000): print(f'\\r{n + 1}/5000', end='')")
    assert result.text == "red\n5000/5000"


def test_long_output_keeps_both_ends_and_the_rest_can_be_read(mcp):
    result = mcp.run("for n in range(20000): print(f'ligne é {n}')\n'the value'")
    assert len(result.text.encode()) <= 16_000
    assert all(kept in result.text for kept in ("ligne é 0\n", "ligne é 19999\n", "the value"))
    assert "ligne é 10000\n" not in result.text

    path, offset, whole = re.search(r"/tmp/\S+\.txt", result.text)[0], 0, ""
    while offset is not None:
        page = mcp.tool("read_file", path=path, offset=offset, max_bytes=10**5).text
        assert len(page.encode()) <= 16_000
        more = re.search(r"\n?\[note\].*offset: (\d+)", page)
        offset = more and int(more[1])
        whole += page[: more.start()] if more else page
    assert whole.replace("\n", "").count("ligne é ") == 20000 and "é 10000" in whole


def test_no_flood_crowds_out_the_error(mcp):
    result = mcp.run("import sys; print('o' * 99999); print('e' * 99999, file=sys.stderr); raise KeyError('v' * 99999)")
    assert result["isError"] and len(result.text) <= 10_500
    assert all(kept in result.text for kept in ("ooo", "eee", "KeyError", "read_file"))


def test_a_traceback_shows_the_users_frames(mcp):
    result = mcp.run("def ratio(n):\n    return n / 0\nratio(1)")
    assert result["isError"] and "return n / 0" in result.text and "ZeroDivisionError" in result.text
    assert "\x1b" not in result.text and "interactiveshell" not in result.text


def test_a_timeout_says_that_variables_were_kept_and_a_crash_that_they_were_not(mcp):
    mcp.run("kept = 1", context_id="mortal")
    slow = mcp.run("import time; print('so far'); time.sleep(3600)", context_id="mortal", timeout_s=1)
    assert slow["isError"] and all(said in slow.text for said in ("so far", "TimeoutError", "kept", "background"))
    crash = mcp.run("import os; os.abort()", context_id="mortal")
    assert crash["isError"] and "SIGABRT" in crash.text and "Variables are lost" in crash.text


@pytest.mark.parametrize(
    "name, arguments, cause",
    [
        ("run_code", {"cod": "1"}, "code"),
        ("run_code", {"code": "1", "sandbox_id": "absent"}, "absent"),
        ("read_file", {"path": "absent.txt"}, "absent.txt"),
        ("exec_command", {"command": "echo why >&2; exit 3"}, "[stderr]\nwhy\n[note] Exit code 3."),
        ("exec_command", {"command": "kill -9 $$"}, "SIGKILL"),
        ("run_job", {"language": "python", "code": "raise SystemExit(4)"}, "Exit code 4"),
    ],
)
def test_what_the_model_can_mend_is_an_error_result(mcp, name, arguments, cause):
    result = mcp.tool(name, **arguments)
    assert result["isError"] and cause in result.text


def test_new_files_are_listed_and_can_be_read(mcp):
    assert "notes/a.txt" in mcp.tool("write_file", path="notes/a.txt", content="één\n").text
    assert "notes/b.txt" in mcp.run("import shutil; _ = shutil.copy('notes/a.txt', 'notes/b.txt')").text
    assert mcp.tool("read_file", path="notes/b.txt").text == "één\n"
    assert "b.txt (6 bytes)" in mcp.tool("list_files", path="notes").text


def test_rich_text_is_shown_in_place_of_an_objects_name(mcp):
    result = mcp.run("from IPython.display import *; display(Markdown('# Title'), JSON({'a': 1}), SVG('<svg/>'))")
    assert all(said in result.text for said in ("# Title", '{"a":1}', "SVG image cannot"))


def test_a_small_image_passes_byte_for_byte(mcp):
    result = mcp.run(NOISE + "noise(40, 30).save('small.png')\nimport IPython; IPython.display.Image('small.png')")
    assert checked_sizes(result) == [(40, 30)]
    assert mcp.tool("read_file", path="small.png").images == result.images


def test_large_images_are_scaled_to_fit_together(mcp):
    result = mcp.run(NOISE + "display(noise(2000, 500), noise(700, 700), Image.new('RGB', (100, 4000)))")
    wide, square, tall = checked_sizes(result)
    assert len(mcp.last_line) < 1_000_000
    assert wide[0] / wide[1] == pytest.approx(4, 0.02) and square[0] == square[1] and tall[1] > tall[0]


@pytest.mark.parametrize("name", ["photo.jpg", "clip.gif"])
def test_an_image_file_is_read_as_an_image(mcp, name):
    mcp.run(f"from PIL import Image; Image.new('RGB', (3136, 400), 'red').save({name!r})")
    result = mcp.tool("read_file", path=name)
    assert checked_sizes(result) == [(1568, 200)] and "image 1 from 3136x400 to 1568x200" in result.text


def test_only_the_images_that_were_scaled_are_said_to_be(mcp):
    result = mcp.run("from PIL import Image; display(Image.new('L', (8, 8)), Image.new('L', (100, 3136)))")
    assert "Scaled down to fit: image 2 from 100x3136 to 50x1568." in result.text


def test_a_damaged_image_is_left_out_with_a_note_and_the_others_stay(mcp):
    result = mcp.run(NOISE + "display({'image/png': 'bm90IGEgcG5n'}, raw=True); display(noise(8, 8))")
    assert checked_sizes(result) == [(8, 8)] and "1 of 2 images" in result.text


def test_a_crowd_of_images_is_capped(mcp):
    result = mcp.run(NOISE + "for _ in range(25): display(noise(4, 4))")
    assert len(result.images) == 20 and "The last 5 of 25 images" in result.text and "damaged" not in result.text


def test_a_background_task_is_polled_by_offset_and_killed(mcp):
    started = mcp.tool("exec_command", command="echo first; sleep 3600", background=True)
    task_id = re.search(r"task_id: (\S+)", started.text)[1]
    polled = mcp.tool("get_task", task_id=task_id, wait_s=90).text
    assert polled.startswith("first\n") and "running" in polled and "stdout_offset: 6" in polled
    killed = mcp.tool("kill_task", task_id=task_id)
    assert not killed["isError"] and "killed" in killed.text


def test_a_call_behind_a_background_run_is_told_what_to_do(mcp):
    started = mcp.run("import time; time.sleep(3600)", context_id="taken", background=True)
    blocked = mcp.run("1", context_id="taken", timeout_s=0.5)
    assert blocked["isError"] and all(said in blocked.text for said in ("nothing ran", "get_task", "kill_task"))
    mcp.tool("kill_task", task_id=re.search(r"task_id: (\S+)", started.text)[1])


def test_variables_are_listed_and_a_checkpoint_restores_them(mcp):
    mcp.run("table = [1, 2, 3]", context_id="undo")
    assert "table" in mcp.tool("list_variables", context_id="undo").text
    checkpoint_id = json.loads(mcp.tool("checkpoint", context_id="undo").text)["checkpoint_id"]
    mcp.run("del table", context_id="undo")
    assert not mcp.tool("rollback", context_id="undo", checkpoint_id=checkpoint_id)["isError"]
    assert "[1, 2, 3]" in mcp.run("table", context_id="undo").text
