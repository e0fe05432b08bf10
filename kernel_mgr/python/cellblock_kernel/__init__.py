"""What runs inside a cellblock Python kernel. startup.py is the place to begin."""

from typing import Any


def __getattr__(name: str) -> Any:
    """What a cell may import. It loads late, so that start-up controls the order of imports."""
    if name not in ("tools", "ToolError"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import toolbox

    return getattr(toolbox, name)
