"""A small MCP client for `writ mcp`. As a program: mcp.py TOOL JSON."""

import itertools
import json
import subprocess
import sys


class Client:
    def __init__(self):
        self.server = subprocess.Popen(
            ["writ", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.ids = itertools.count(1)
        client = {"name": "lane", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.server.stdin, flush=True)

    def request(self, method, **params):
        number = next(self.ids)
        self.send(id=number, method=method, params=params)
        return next(reply for reply in map(json.loads, self.server.stdout) if reply.get("id") == number)[
            "result"
        ]

    def call(self, tool, **arguments):
        return json.loads(self.request("tools/call", name=tool, arguments=arguments)["content"][0]["text"])


if __name__ == "__main__":
    print(json.dumps(Client().call(sys.argv[1], **json.loads(sys.argv[2]))))
