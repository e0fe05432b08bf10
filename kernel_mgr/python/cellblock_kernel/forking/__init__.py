"""Copies a live kernel. docs/guides/forking.md lists what is cured, what is warned of and what is refused."""

from .fork import Fork
from .orphan import Deadline
from .refused import Refused

__all__ = ["Deadline", "Fork", "Refused"]
