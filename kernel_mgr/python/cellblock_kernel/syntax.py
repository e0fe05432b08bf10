"""Holds IPython's rewriting of a cell to what is meant as its own syntax, so that no text in a string is changed."""

from __future__ import annotations

import re
from typing import Any

from IPython.core import inputtransformer2 as stock
from IPython.core.error import UsageError

_IPYTHON_SYNTAX = re.compile(r"[%!?]|>>>|In \[|\A\s|\A[,;/]")
_AFTER_NAME = re.compile(r"[^\w.]")
_CLASSIC_PROMPT = re.compile(r"\s*>>>(\s|$)")
_IPYTHON_PROMPT = re.compile(r"\s*(\[(nav|ins)\] )?In \[\d+\]: ")
_LATE_CELL_MAGIC = re.compile(r"^\s*get_ipython\(\)\.run_line_magic\('%(\w+)", re.MULTILINE)


def install(shell: Any) -> None:
    shell.input_transformer_manager.cleanup_transforms[:] = [_clean_up]


def is_plain(cell: str) -> bool:
    """Whether IPython has nothing to rewrite."""
    return not _IPYTHON_SYNTAX.search(cell)


def first_name(cell: str) -> str:
    return _AFTER_NAME.split(cell, 1)[0]


def _from_first_statement(lines: list[str]) -> list[str]:
    start = next((number for number, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), 0)
    return lines[start:]


def _clean_up(lines: list[str]) -> list[str]:
    """Only a cell that starts with a prompt has its prompts removed. Ordinary code keeps its line numbers."""
    code = _from_first_statement(lines)
    first = code[0] if code else ""
    if first.startswith((" ", "\t")):
        code = stock.leading_indent(code)
    if _CLASSIC_PROMPT.match(first):
        return stock.classic_prompt(code)
    if _IPYTHON_PROMPT.match(first):
        return stock.ipython_prompt(code)
    return code if first.lstrip().startswith("%%") else lines[: len(lines) - len(code)] + code


def refuse_late_cell_magic(rewritten: str) -> None:
    """IPython would run the lines above it, and then look for a line magic of that name."""
    if late := _LATE_CELL_MAGIC.search(rewritten):
        raise UsageError(f"%%{late[1]} must be the first line of its cell, comments apart. Nothing was run.")
