"""Shows the images that a cell saves to a path with Pillow, as E2B does."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any

MAX_SHOWN = 20

# Figures that matplotlib has saved. One that is also shown must not come twice, so these wait for the cell's end.
_saved_figures: list[Any] = []


def note_figure_shown() -> None:
    _saved_figures.clear()


@contextlib.contextmanager
def showing_saved_images(wanted: Collection[str]) -> Iterator[None]:
    """Wrap a cell, and the showing of its figures."""
    image_class = _pillow_image_class() if "saved_images" in wanted else None
    if image_class is None:
        yield
        return
    original = image_class.save
    room = MAX_SHOWN

    @functools.wraps(original)
    def save(image: Any, fp: object, *args: Any, **kwargs: Any) -> None:
        nonlocal room
        original(image, fp, *args, **kwargs)
        if not isinstance(fp, (str, os.PathLike)) or room == 0:
            return
        room -= 1
        if sys._getframe(1).f_globals.get("__name__", "").startswith("matplotlib."):
            _saved_figures.append(image.copy())  # It shares its pixels with the canvas.
        else:
            _show(image)

    image_class.save = save
    try:
        yield
    finally:
        room = 0
        if image_class.save is save:
            image_class.save = original
        while _saved_figures:
            _show(_saved_figures.pop(0))


def _pillow_image_class() -> Any:
    try:
        return importlib.import_module("PIL.Image").Image
    except ImportError:
        return None


def _show(image: Any) -> None:
    importlib.import_module("IPython.display").display(image)
