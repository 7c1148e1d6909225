"""Runs a job's step `advance` for N, N+1, ..., and prints each answer the moment that it comes."""

import itertools
import json
import sys

from mcp import Client

client = Client()
for number in itertools.count(int(sys.argv[2])):
    result = client.call("work_step", job=sys.argv[1], step="advance", params={"to": number}, wait=240)
    print(json.dumps({"number": number, **result}), flush=True)
    if not result["ok"]:
        break
