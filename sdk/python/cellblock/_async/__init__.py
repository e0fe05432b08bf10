"""One form of the library. Its blocking form is generated from its asyncio form, but for `concurrency`."""
