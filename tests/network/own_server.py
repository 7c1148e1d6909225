"""Starts a server, calls it as a client that obeys `http_proxy` would, and prints what came back.

Usage: own_server.py BIND_ADDRESS HOST PORT SCHEME PROTOCOL
"""

import os
import socket
import sys
import threading
import urllib.parse

bind, host, port, scheme, protocol = sys.argv[1:]


def read_head(stream):
    return list(iter(lambda: stream.readline().decode().strip(), ""))


def serve(listener):
    stream = listener.accept()[0].makefile("rwb", 0)
    head = read_head(stream)
    wanted = [f"Upgrade: {protocol}", "Connection: Upgrade", "Sec-WebSocket-Key: k", "Host: app.test"]
    if not set(wanted) <= set(head):
        stream.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
        return
    stream.write(f"HTTP/1.1 101 OK\r\nUpgrade: {protocol}\r\nConnection: Upgrade\r\n\r\nfirst\n".encode())
    stream.write(stream.readline().upper())


family = socket.AF_INET6 if ":" in bind else socket.AF_INET
server = socket.create_server((bind, int(port)), family=family)
threading.Thread(target=serve, args=[server], daemon=True).start()

proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
client = socket.create_connection((proxy.hostname, proxy.port)).makefile("rwb", 0)
client.write(
    f"GET {scheme}://{host}:{port}/chat HTTP/1.1\r\nHost: app.test\r\nUpgrade: {protocol}\r\n"
    "Connection: Upgrade\r\nSec-WebSocket-Key: k\r\n\r\n".encode()
)
reply = read_head(client)
if f"Upgrade: {protocol}" not in reply:
    sys.exit(f"no upgrade: {reply}")
client.write(b"second\n")
print(client.readline().decode() + client.readline().decode(), end="")
