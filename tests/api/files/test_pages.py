"""The JSON form of read_file, which is what a model's tool call gets."""

import base64
import io

import pytest
from PIL import Image

TEXT = "id,名前,naïve 😀\r\n" * 40


def read(sandbox, name, **query):
    query = "&".join(f"{key}={value}" for key, value in ({"encoding": "utf8"} | query).items())
    return sandbox.server.call("GET", f"{sandbox.path}/files/{name}?{query}")


def pages(sandbox, name, **query):
    offset = 0
    while offset is not None:
        page = read(sandbox, name, offset=offset, **query)
        yield page
        offset = page.next_offset


@pytest.mark.parametrize(
    "saved",
    [TEXT.encode(), TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), b"\xfe\xff" + TEXT.encode("utf-16-be")],
    ids=["utf8", "bom", "utf16", "utf16be"],
)
def test_pages_join_into_the_text_however_it_was_saved(sandbox, saved):
    sandbox.put("table.csv", saved)
    contents = [page.content for page in pages(sandbox, "table.csv", max_bytes=37)]
    assert "".join(contents) == TEXT
    assert max(len(content.encode()) for content in contents) <= 37


def test_a_page_fits_a_model_and_an_offset_inside_a_character_moves_on(sandbox):
    sandbox.put("long", "語".encode() * 10000)
    first = read(sandbox, "long")
    assert (first.kind, first.size, first.next_offset) == ("text", 30000, 13998)
    assert read(sandbox, "long", offset=29995).content == "語"
    assert "past the end" in read(sandbox, "long", offset=40000).notices[0]


def test_text_in_another_encoding_is_shown_with_a_notice(sandbox):
    sandbox.put("latin1", "café au lait".encode("latin-1"))
    page = read(sandbox, "latin1")
    assert page.content == "caf\ufffd au lait" and "not UTF-8" in page.notices[0]


def test_a_binary_file_is_named_as_such_and_can_be_paged_in_base64(sandbox):
    data = bytes(range(256)) * 4
    sandbox.put("blob", data)
    described = read(sandbox, "blob")
    assert described.kind == "binary" and "content" not in described
    assert (
        b"".join(base64.b64decode(p.content) for p in pages(sandbox, "blob", encoding="base64", max_bytes=400)) == data
    )


@pytest.mark.parametrize("form", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_known_by_its_content(sandbox, form):
    Image.new("RGB", (8, 8), "red").save(saved := io.BytesIO(), form)
    sandbox.put("picture", saved.getvalue())
    page = read(sandbox, "picture")
    assert (page.kind, page.mime_type) == ("image", f"image/{form}")
    assert base64.b64decode(page.content) == saved.getvalue()


def test_pages_of_a_folder_join_up_though_it_changes_between_them(sandbox):
    sandbox.exec("mkdir -p d/{5,5.x}; touch d/{1000..1599} d/5/{100..699}; sleep 0.02")
    seen, cursor = [], ""
    while cursor is not None:
        page = sandbox.server.call("GET", f"{sandbox.path}/folders/d?depth=2&limit=150{cursor and '&cursor=' + cursor}")
        seen += [entry["path"] for entry in page.entries]
        cursor = page.next_cursor
        if len(seen) in (300, 750):
            sandbox.exec(f"rm {seen[-1]} {seen[-1][:-3]}{int(seen[-1][-3:]) + 1}; touch {seen[-1]}-late; sleep 0.02")
    changed = {"d/1300": "d/1299-late", "d/5/249": "d/5/248-late"}
    before = [f"d/{n}" for n in range(1000, 1600)] + ["d/5"] + [f"d/5/{n}" for n in range(100, 700)] + ["d/5.x"]
    assert seen == [changed.get(path, path) for path in before]
