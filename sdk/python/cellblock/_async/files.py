from __future__ import annotations

import io
import os
import secrets
from pathlib import Path

from typing_extensions import Unpack

from .. import _arguments as args
from .. import api
from .client import AsyncClient


class AsyncFiles:
    """A sandbox's files. A path is relative to the workspace, or absolute."""

    def __init__(self, client: AsyncClient, sandbox_id: str) -> None:
        self._client, self._sandbox_id = client, sandbox_id

    async def write(self, path: str, content: str | bytes) -> api.WrittenFile:
        """Makes any folders that are missing. Text is written as UTF-8."""
        return await self._client.write_file(self._sandbox_id, path, content)

    async def upload(self, source: str | os.PathLike[str], path: str | None = None) -> api.WrittenFile:
        """Copies a local file, without holding it in memory. By default it keeps its name."""
        return await self._client.write_file(self._sandbox_id, path or Path(source).name, Path(source))

    async def download(self, path: str, target: str | os.PathLike[str]) -> None:
        """Copies to a local file, which is replaced only once all has arrived."""
        draft = Path(target).parent / f".download-{secrets.token_hex(8)}"
        try:
            with draft.open("xb") as file:
                await self._client.download("read_file", {"sandbox_id": self._sandbox_id, "path": path}, file)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    async def read_bytes(self, path: str) -> bytes:
        content = io.BytesIO()
        await self._client.download("read_file", {"sandbox_id": self._sandbox_id, "path": path}, content)
        return content.getvalue()

    async def read_text(self, path: str, encoding: str = "utf-8-sig") -> str:
        content = await self.read_bytes(path)
        return content.decode(encoding)

    async def list(self, path: str = "", *, depth: int = 1) -> list[api.FileEntry]:
        pages = self._client.pages("list_files", {"sandbox_id": self._sandbox_id, "path": path, "depth": depth})
        return [entry async for page in pages for entry in page.entries]

    async def link(self, path: str, **options: Unpack[args.CreateLink]) -> api.DownloadLink:
        """A URL that downloads the file, or the folder as an archive, with no key."""
        return await self._client.create_link(self._sandbox_id, path, **options)

    async def stat(self, path: str) -> api.FileEntry:
        return await self._client.stat_file(self._sandbox_id, path)

    async def make_folder(self, path: str) -> api.FileEntry:
        return await self._client.make_folder(self._sandbox_id, path)

    async def move(self, path: str, destination: str) -> api.FileEntry:
        return await self._client.move_file(self._sandbox_id, path, destination)

    async def delete(self, path: str) -> None:
        await self._client.delete_file(self._sandbox_id, path)
