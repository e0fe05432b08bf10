"""The JSON form of read_file, which is what a model's tool call gets."""

import base64
import io

import pytest
from PIL import Image

TEXT = "id,名前,naïve 😀\r\n" * 40


def read(box, name, **query):
    query = "&".join(f"{key}={value}" for key, value in ({"encoding": "utf8"} | query).items())
    return box.server.call("GET", f"{box.path}/files/{name}?{query}")


def pages(box, name, **query):
    offset = 0
    while offset is not None:
        page = read(box, name, offset=offset, **query)
        yield page
        offset = page.next_offset


@pytest.mark.parametrize(
    "saved",
    [TEXT.encode(), TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), b"\xfe\xff" + TEXT.encode("utf-16-be")],
    ids=["utf8", "bom", "utf16", "utf16be"],
)
def test_pages_join_into_the_text_however_it_was_saved(box, saved):
    box.put("table.csv", saved)
    contents = [page.content for page in pages(box, "table.csv", max_bytes=37)]
    assert "".join(contents) == TEXT
    assert max(len(content.encode()) for content in contents) <= 37


def test_a_page_fits_a_model_and_an_offset_inside_a_character_moves_on(box):
    box.put("long", "語".encode() * 10000)
    first = read(box, "long")
    assert (first.kind, first.size, first.next_offset) == ("text", 30000, 13998)
    assert read(box, "long", offset=29995).content == "語"
    assert "past the end" in read(box, "long", offset=40000).notices[0]


def test_text_in_another_encoding_is_shown_with_a_notice(box):
    box.put("latin1", "café au lait".encode("latin-1"))
    page = read(box, "latin1")
    assert page.content == "caf\ufffd au lait" and "not UTF-8" in page.notices[0]


def test_a_binary_file_is_named_as_such_and_can_be_paged_in_base64(box):
    data = bytes(range(256)) * 4
    box.put("blob", data)
    described = read(box, "blob")
    assert described.kind == "binary" and "content" not in described
    assert b"".join(base64.b64decode(p.content) for p in pages(box, "blob", encoding="base64", max_bytes=400)) == data


@pytest.mark.parametrize("form", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_known_by_its_content(box, form):
    Image.new("RGB", (8, 8), "red").save(saved := io.BytesIO(), form)
    box.put("picture", saved.getvalue())
    page = read(box, "picture")
    assert (page.kind, page.mime_type) == ("image", f"image/{form}")
    assert base64.b64decode(page.content) == saved.getvalue()
