"""Saves a kernel's variables, and loads them into another.

docs/reference/saving.md says what comes back and what does not.

A save names the functions here that rebuild its objects, so their modules, names and arguments are part of its format.
"""

from .requests import Saves

__all__ = ["Saves"]
