"""`writ up` on a machine with systemd: where it gets a cgroup, and what the review then says."""

import json
import shlex

import product

JOB = """id = "hog"
title = "hog"
workspace = "."
limits.memory = "128MiB"
steps.hog.run = ["python3", "-S", "hog.py"]
checks.ok.run = ["true"]
"""
# Each child is below the limit alone, and all hold their memory at once.
HOG = """import os
ready, release = os.pipe(), os.pipe()
for _ in range(16):
    if not os.fork():
        held = b"x" * (30 << 20)
        os.write(ready[1], b".")
        os.read(release[0], 1)
        os._exit(0)
for _ in range(16):
    os.read(ready[0], 1)
"""


def try_the_hog(vm, name, user, starter="setsid --fork"):
    """Starts an instance, and returns the review's memory row, the hog's result and the broker's cgroup."""
    product.add_users(vm)
    top = f"/srv/{name}"
    vm.sh(f"install -d -o {user} {top}")

    def sh(script):
        return vm.sh(f"cd {top}; export WRIT_DIR={top}/instance PATH=/lane:$PATH; {script}", user=user)

    def call(tool, **arguments):
        arguments = shlex.quote(json.dumps({"job": "hog", **arguments}))
        return json.loads(sh(f"python3 /lane/mcp.py {tool} {arguments}"))

    vm.write(f"{top}/work/writ.toml", JOB, user=user)
    vm.write(f"{top}/work/hog.py", HOG, user=user)
    vm.write(f"{top}/start", f"echo $$ >{top}/pid; exec /lane/writ up --dir {top}/instance >{top}/log 2>&1")
    sh(f"{starter} sh {top}/start </dev/null")
    vm.wait_for(f"grep -qs ^ready {top}/log")
    up = vm.sh(f"cat {top}/pid")
    try:
        row = sh("writ prepare work/writ.toml --out preview | grep '128 MiB memory'")
        digest = json.loads(sh("writ --json prepare work/writ.toml --out preview"))["digest"]
        sh(f"writ authorize --preview preview --digest {digest}")
        assert call("work_start")["ok"]
        cgroup = vm.sh(f"cut -d: -f3 /proc/$(pgrep -P {up} -x writ-broker)/cgroup")
        result = call("work_step", step="hog", wait=240)
        # Each job has a cgroup beside the broker's. Only with the cpu controller does it have a weight.
        result["weights"] = vm.attempt(f"cat /sys/fs/cgroup{cgroup}/../s-*/cpu.weight")[1].split()
        return row, result, cgroup
    finally:
        vm.sh(f"kill {up}")
        vm.wait_for(f"! test -e /proc/{up}")


def assert_limited_as_a_whole(row, result):
    assert row.startswith("each step"), row
    assert result.get("code") == "limit_reached" and "limits.memory" in result["next"], result


def assert_limited_by_process(row, result):
    assert row.startswith("each process"), row
    assert result["outcome"] == "succeeded", result


def root_gets_a_scope_that_goes_with_the_instance(vm):
    row, result, cgroup = try_the_hog(vm, "root", "root")
    assert_limited_as_a_whole(row, result)
    assert "/writ-up-" in cgroup, cgroup
    assert result["weights"] == ["100"], result
    vm.wait_for(f"! test -e /sys/fs/cgroup{cgroup}")


def a_user_gets_a_scope_only_from_a_systemd_of_their_own(vm):
    assert_limited_by_process(*try_the_hog(vm, "alone", "ann")[:2])
    vm.sh("systemctl start user@$(id -u ann)")
    row, result, cgroup = try_the_hog(vm, "managed", "ann")
    vm.sh("systemctl stop user@$(id -u ann)")
    assert_limited_as_a_whole(row, result)
    assert "/user@" in cgroup, cgroup


def a_service_stays_in_its_unit_and_divides_it_only_if_delegated(vm):
    row, result, cgroup = try_the_hog(vm, "plain", "root", "systemd-run --quiet --unit plain")
    assert_limited_by_process(row, result)
    assert cgroup.endswith("/plain.service"), cgroup
    starter = "systemd-run --quiet --unit given --property Delegate=yes"
    row, result, cgroup = try_the_hog(vm, "given", "root", starter)
    assert_limited_as_a_whole(row, result)
    assert "/given.service/" in cgroup, cgroup


TESTS = [
    root_gets_a_scope_that_goes_with_the_instance,
    a_user_gets_a_scope_only_from_a_systemd_of_their_own,
    a_service_stays_in_its_unit_and_divides_it_only_if_delegated,
]
