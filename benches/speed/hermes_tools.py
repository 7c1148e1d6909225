"""For each line of its input, which names one of Hermes's tools, calls that tool and prints the nanoseconds."""

import json
import sys
import time

from model_tools import handle_function_call


def main() -> None:
    # Hermes does not read the same part of a file twice.
    for number, line in enumerate(sys.stdin):
        tool = line.strip()
        arguments = {"command": "true"} if tool == "terminal" else {"path": "file.txt", "limit": 100 + number}
        started = time.perf_counter_ns()
        result = json.loads(handle_function_call(tool, arguments, task_id="benchmark"))
        took = time.perf_counter_ns() - started
        if result.get("error") or not (result.get("exit_code") == 0 or result.get("content")):
            sys.exit(f"{tool} failed: {result}")
        print(took, flush=True)


main()
