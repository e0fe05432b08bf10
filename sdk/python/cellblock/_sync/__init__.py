# scripts/update-sdk writes this file from ../_async/__init__.py.
# fmt: off
# ruff: noqa
"""One form of the library. Its blocking form is generated from its asyncio form, but for `concurrency`."""
