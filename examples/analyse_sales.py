"""Starts a broker, and analyses sales.csv over several REST calls to one context.

Usage: analyse_sales.py CELLBLOCK PLOT.png
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CELLS = [
    "import pandas as pd\nsales = pd.read_csv('sales.csv')\nlen(sales)",
    "sales['revenue'] = sales.units * sales.unit_price",
    "table = sales.pivot(index='month', columns='region', values='revenue')\ntable",
    "table.plot.bar(title='Revenue by region', rot=0);",
]
KEY = "e2b_" + secrets.token_hex(20)
# The broker is on this machine, whatever proxy the environment names.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def broker(executable: str) -> Iterator[str]:
    """Yields the address of a broker that lasts for the block."""
    with tempfile.TemporaryDirectory() as state:
        command = [executable, "serve", "--listen", "127.0.0.1:0", "--state-dir", state]
        environment = {**os.environ, "CELLBLOCK_API_KEY": KEY}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            try:
                for line in process.stderr:
                    if line.startswith("listening on "):
                        yield line.split()[-1]
                        return
                    print(line, end="", file=sys.stderr)
                sys.exit(f"The broker did not start. `{executable} doctor` says why, and what to do.")
            finally:
                process.terminate()


def call(method: str, url: str, body: bytes | dict[str, Any]) -> Any:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
    request = urllib.request.Request(url, data, {"Authorization": f"Bearer {KEY}", "Content-Type": kind}, method=method)
    try:
        with OPENER.open(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        sys.exit(f"{method} {url}: {json.load(refusal)['error']['message']}")


def main(executable: str, plot_path: str) -> None:
    with broker(executable) as url:
        sandbox = call("POST", f"{url}/v1/sandboxes", {})
        print(f"Sandbox {sandbox['sandbox_id']}, with limits {sandbox['limits']}")
        sandbox_url = f"{url}/v1/sandboxes/{sandbox['sandbox_id']}"
        call("PUT", f"{sandbox_url}/files/sales.csv", Path(__file__).with_name("sales.csv").read_bytes())
        for code in CELLS:
            print("\n>>> " + code.replace("\n", "\n>>> "))
            reply = call("POST", f"{sandbox_url}/run", {"code": code})
            if reply["error"]:
                sys.exit(reply["error"]["traceback"] or reply["error"]["value"])
            for result in reply["results"]:
                if "png" in result:
                    Path(plot_path).write_bytes(base64.b64decode(result["png"]))
                    print(f"Saved the plot to {plot_path}")
                else:
                    print(result["text"])


if __name__ == "__main__":
    main(*sys.argv[1:])
