"""Usage: python3 -m sdk.generator [--check] <openapi.json   With --check, it only names the files that are stale."""

import json
import sys
from pathlib import Path

from . import python, typescript
from .api import read_api

SDK = Path(__file__).resolve().parents[1]


def main() -> int:
    api = read_api(json.load(sys.stdin.buffer))
    files = {SDK / "typescript/src/generated.ts": typescript.render(api)}
    files |= python.render(api, SDK / "python/cellblock")
    stale = {path: text for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text}
    if "--check" in sys.argv:
        for path in stale:
            print(f"{path.relative_to(SDK.parent)} is out of date: run scripts/update-docs")
        return 1 if stale else 0
    for path, text in stale.items():
        path.write_text(text, "utf-8")
    return 0


sys.exit(main())
