"""For each line of its input, runs /bin/true in Sandlock over a copy-on-write directory, and prints the nanoseconds."""

import sys
import time

from sandlock import Sandbox


def main(directory: str) -> None:
    for _ in sys.stdin:
        started = time.perf_counter_ns()
        sandbox = Sandbox(fs_readable=["/usr", "/bin", "/lib", "/etc"], fs_writable=[directory], workdir=directory)
        result = sandbox.run(["/bin/true"])
        took = time.perf_counter_ns() - started
        if not result.success:
            sys.exit(f"Sandlock failed: {result}")
        print(took, flush=True)


main(sys.argv[1])
