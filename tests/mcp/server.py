"""An MCP server on standard input and output that can be told to misbehave.

It remembers each call, and the tool `seen` tells them. A file named `mode` in its directory decides how it starts.
"""

import base64
import json
import os
import signal
import sqlite3
import sys
import time
from pathlib import Path

TEXT = {"type": "string"}
ARGUMENTS = {
    "seen": {},
    "create": {"folder": TEXT, "title": {"type": "string", "minLength": 2}, "tags": {"type": "array", "items": TEXT}},
    "delete": {},
    "read": {"path": TEXT},
    "run": {"code": TEXT},
    "look": {"code": TEXT},
}
tools = [
    {
        "name": name,
        "description": f"The tool {name}.",
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": True},
    }
    for name, properties in ARGUMENTS.items()
]
calls = []
kept = {}
mode = Path("mode").read_text() if Path("mode").exists() else ""


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(method, params):
    send({"id": "asked", "method": method, "params": params})
    return sys.stdin.readline()


def text(words):
    return {"content": [{"type": "text", "text": str(words)}]}


def call(name, arguments):
    if name == "seen":
        return {**text("seen"), "structuredContent": {"calls": calls}}
    calls.append([name, arguments])
    if name == "read":
        return text(Path(arguments["path"]).read_text())
    if "code" not in arguments:
        return text("done")
    names = {**globals(), "base64": base64, "os": os, "signal": signal, "sqlite3": sqlite3, "result": "done"}
    exec(arguments["code"], names)  # noqa: S102 - each test says what the server does
    return names["result"] if isinstance(names["result"], dict) else text(names["result"])


def page(cursor):
    if mode == "endless":
        return {"tools": [], "nextCursor": "more"}
    if mode != "pages":
        return {"tools": tools}
    at = int(cursor or 0)
    return {"tools": tools[at : at + 1], **({"nextCursor": str(at + 1)} if at + 1 < len(tools) else {})}


def answer(method, params):
    if method == "initialize":
        info = {"name": "notes", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return page(params.get("cursor"))
    try:
        return call(params["name"], params.get("arguments", {}))
    except Exception as error:  # noqa: BLE001 - whatever it raises is the tool's error
        return {**text(repr(error)), "isError": True}


if mode == "exit":
    sys.exit("cannot open the notebook")
if mode == "hang":
    time.sleep(3600)
for line in sys.stdin:
    request = json.loads(line)
    if mode == "junk":
        print("Listening on stdio...\n{\n\x1b[31m[1, 2]", flush=True)
    if "id" in request and "method" in request:
        send({"id": request["id"], "result": answer(request["method"], request.get("params") or {})})
