"""What a run and its results can do, beyond holding the broker's fields."""

from __future__ import annotations

import base64
import html
import importlib
import os
import sys
from pathlib import Path
from typing import Any, cast

from ._model import Model

FIELDS_BY_SUFFIX = {".jpg": "jpeg", ".md": "markdown", ".tex": "latex", ".txt": "text"}
BINARY_FIELDS = ("png", "jpeg", "pdf")
TEXT_FIELDS = ("svg", "html", "markdown", "latex", "text")
FRAME_HEAD = (
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; """
    """img-src data:"><style>body { font: 13px sans-serif } table { border-collapse: collapse }"""
    """ td, th { padding: 2px 8px }</style>"""
)


def _framed(markup: str) -> str:
    """Jupyter trusts what its own kernel shows, and a script there can run code as the user."""
    style = "width: 100%; height: 20em; border: 0; resize: vertical; background: white"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(FRAME_HEAD + markup)}"></iframe>'


class ResultBase(Model):
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the form that the file's suffix names, such as `plot.png` or `table.html`."""
        fields, suffix = vars(self), Path(path).suffix.lower()
        forms = [name for name in BINARY_FIELDS + TEXT_FIELDS if name in fields]
        form = FIELDS_BY_SUFFIX.get(suffix, suffix[1:])
        if form not in forms:
            raise ValueError(
                f"this result cannot be saved as {Path(path).name}: it has {', '.join(forms) or 'no form'}"
            )
        Path(path).write_bytes(base64.b64decode(fields[form]) if form in BINARY_FIELDS else fields[form].encode())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        """Markdown and LaTeX stay text, since either can carry markup."""
        fields = vars(self)
        bundle = {f"image/{name}": fields[name] for name in ("png", "jpeg") if name in fields}
        if not bundle and (markup := fields.get("html") or fields.get("svg")):
            bundle["text/html"] = _framed(markup)
        return bundle | {"text/plain": fields.get("markdown") or fields.get("latex") or fields.get("text", "")}


class RunBase(Model):
    @property
    def text(self) -> str | None:
        """The text of the last expression, if it had a value."""
        return next((cast(str, result.text) for result in vars(self)["results"] if result.is_main_result), None)

    def _ipython_display_(self) -> None:
        fields = vars(self)
        sys.stdout.write(fields["stdout"])
        sys.stderr.write(fields["stderr"])
        importlib.import_module("IPython.display").display(*fields["results"])
        if error := fields["error"]:
            print(error.traceback or f"{error.name}: {error.value}", file=sys.stderr)
        for notice in fields["notices"]:
            print(notice, file=sys.stderr)
