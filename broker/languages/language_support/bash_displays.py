"""The rich results that the commands in bash_displays.sh announce on the terminal."""

from __future__ import annotations

import binascii
import os
import re
from typing import Any

ANNOUNCEMENT = re.compile(r"cellblock-display (image|text/html|text/javascript) (\S+) (.*)")
IMAGE_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}


def image_bundle(data: bytes) -> dict[str, str]:
    for name, signature in IMAGE_SIGNATURES.items():
        if re.match(signature, data):
            return {f"image/{name}": binascii.b2a_base64(data, newline=False).decode()}
    raise ValueError("its input is not a PNG, JPEG, GIF or WebP image")


def take_display(line: bytes) -> dict[str, Any] | None:
    """The content of a `display_data`. Any other line is one of the shell's notes on jobs."""
    if not (announced := ANNOUNCEMENT.fullmatch(line.decode(errors="replace"))):
        return None
    kind, path, display_id = announced.groups()
    with open(path, "rb") as file:
        data = file.read()
    os.unlink(path)
    bundle = image_bundle(data) if kind == "image" else {kind: data.decode(errors="replace")}
    return {"data": bundle, "metadata": {}, "transient": {"display_id": display_id} if display_id else {}}
