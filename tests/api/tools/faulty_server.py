"""An MCP server on stdio that lists its tools in pages, and can die or hang."""

import json
import os
import sys
import time

NAMES = ["pid", "die", "hang", "ignore", "fail", "secret-is-set"]

print("A banner, which is not JSON.", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    params, result = message.get("params", {}), {}
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18"}
    elif message["method"] == "tools/list":
        page = int(params.get("cursor", 0))
        result = {"tools": [{"name": NAMES[page], "inputSchema": {"type": "object"}}]}
        result |= {"nextCursor": str(page + 1)} if page + 1 < len(NAMES) else {}
    elif message["method"] == "tools/call":
        name = params["name"]
        if name == "die":
            sys.exit(3)
        if name == "hang":
            time.sleep(600)
        if name == "ignore":
            continue
        facts = [os.environ.get("TOKEN") == "s3cret-token", "CELLBLOCK_API_KEY" in os.environ]
        text = {"pid": str(os.getpid()), "fail": "no such row", "secret-is-set": str(facts)}[name]
        result = {"content": [{"type": "text", "text": text}], "isError": name == "fail"}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
