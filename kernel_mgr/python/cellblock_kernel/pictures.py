"""Scales and recompresses images for a model. It happens here because the broker decodes no image."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Iterator
from typing import Any

from PIL import Image, ImageOps

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 256 * 2**20
SMALLEST_SIDE = 16
_JPEG_QUALITIES = (85, 65)
_EXIF_ORIENTATION = 0x0112


def fit_all(sources: list[dict[str, str]], max_side: int, max_total_bytes: int) -> list[dict[str, Any]]:
    """`max_total_bytes` counts base64. The smallest go first, and leave what they do not need to the others."""
    fitted: list[dict[str, Any]] = [{} for _ in sources]
    order = sorted(range(len(sources)), key=lambda index: len(sources[index].get("data", "")))
    remaining = max_total_bytes
    for done, index in enumerate(order):
        share = remaining // (len(sources) - done)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                fitted[index] = _fit(_read(sources[index]), max_side, share // 4 * 3)
            remaining -= len(fitted[index]["data"])
        except Image.UnidentifiedImageError:
            fitted[index] = {"error": "it is not an image in a known format"}
        except Exception as error:
            fitted[index] = {"error": str(error) or type(error).__name__}
    return fitted


def _read(source: dict[str, str]) -> bytes:
    if "data" in source:
        return base64.b64decode(source["data"])
    if not os.path.isfile(source["path"]) or os.path.getsize(source["path"]) > MAX_FILE_BYTES:
        raise ValueError(f"it is not a regular file of at most {MAX_FILE_BYTES} bytes")
    with open(source["path"], "rb") as file:
        return file.read()


def _entry(kind: str, data: bytes, image: Any, full_size: tuple[int, int]) -> dict[str, Any]:
    entry = {"format": kind, "data": base64.b64encode(data).decode(), "width": image.width, "height": image.height}
    return entry if image.size == full_size else {**entry, "scaled_from": full_size}


def _fit(original: bytes, max_side: int, max_bytes: int) -> dict[str, Any]:
    image: Any = Image.open(io.BytesIO(original))
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width}x{image.height} pixels are too many to decode")
    kind, full_size = image.format.lower(), image.size
    if kind in ("png", "jpeg") and max(image.size) <= max_side and len(original) <= max_bytes:
        image.load()  # A damaged image would make the model's whole request fail.
        if image.mode != "CMYK" and image.getexif().get(_EXIF_ORIENTATION, 1) == 1:
            return _entry(kind, original, image, full_size)
    image.draft("RGB", (max_side, max_side))
    stored_size = image.size
    image = _on_white(ImageOps.exif_transpose(image))
    if image.size != stored_size:  # Turned on its side.
        full_size = full_size[::-1]
    side = min(max_side, max(image.size))
    while True:
        image.thumbnail((side, side), Image.LANCZOS)
        for candidate, data in _encodings(image, lossless_first=kind != "jpeg"):
            if len(data) <= max_bytes:
                return _entry(candidate, data, image, full_size)
        if side <= SMALLEST_SIDE:
            raise ValueError("there is no room left for it")
        side = int(side * min(0.85, max(0.3, (max_bytes / len(data)) ** 0.5)))


def _on_white(image: Any) -> Any:
    if image.mode.startswith(("I", "F")):
        image = image.convert("F")
        low, high = image.getextrema()
        scale = 255 / ((high - low) or 1)
        image = image.point(lambda level: level * scale - low * scale).convert("L")
    if image.mode in ("RGB", "L"):
        return image
    rgba = image.convert("RGBA")
    background = Image.new("RGB", image.size, "white")
    background.paste(rgba, mask=rgba)
    return background


def _encodings(image: Any, lossless_first: bool) -> Iterator[tuple[str, bytes]]:
    attempts: list[tuple[str, dict[str, int]]] = [("png", {})] if lossless_first else []
    attempts += [("jpeg", {"quality": quality}) for quality in _JPEG_QUALITIES]
    for kind, options in attempts:
        encoded = io.BytesIO()
        image.save(encoded, kind, **options)
        yield kind, encoded.getvalue()
