"""Traits are a fifth of a short cell's time. Those that nobody sets up or watches become attributes."""

from __future__ import annotations

import inspect
from typing import Any

from .kernel import Kernel


def install(kernel: Kernel) -> None:
    shell = kernel.shell
    parts = [shell.displayhook, shell.display_pub, shell.display_formatter, shell.display_trap, shell.history_manager]
    for owner in (kernel, shell, shell.payload_manager, *parts):
        _make_plain(owner)


def _make_plain(owner: Any) -> None:
    watched = {"config", "parent", *owner._trait_notifiers, *owner._trait_validators}
    kind = type(owner)
    traits = {
        name: trait
        for name, trait in owner.traits(config=None).items()
        if name in owner._trait_values and name not in watched and inspect.getattr_static(kind, name) is trait
    }
    if not kind.__module__.startswith(__package__):  # The code may make other instances.
        owner.__class__ = kind = type(kind.__name__, (kind,), {"__module__": kind.__module__})
    for name in traits:
        setattr(kind, name, None)
        vars(owner)[name] = owner._trait_values.pop(name)

    def add_observer(*arguments: Any, **options: Any) -> None:
        """It would never hear of a plain attribute's changes, so they all become traits again."""
        del owner._add_notifiers
        for name, trait in traits.items():
            setattr(kind, name, trait)
            if name in vars(owner):
                owner._trait_values[name] = vars(owner).pop(name)
        owner._add_notifiers(*arguments, **options)

    owner._add_notifiers = add_observer
