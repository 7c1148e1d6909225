"""Killing QEMU loses all that the guest had not flushed to its disk, as a power cut does."""

import json
import random
import time

import product

CUTS = 6
DRAFT_CUTS = 4
FILES = 120
# Each change set rewrites every file, adds one and removes one.
ADVANCE = f"""import glob, os, sys
for old in glob.glob("data/only-*"):
    os.remove(old)
for name in [*range({FILES}), "only-" + sys.argv[1]]:
    with open(f"data/{{name}}", "w") as file:
        file.write((sys.argv[1] + "\\n") * 500)
"""
JOB = """write = ["data/**"]
limits.actions = 5000
limits.attempts = 100
steps.advance = { run = ["python3", "-S", "advance.py", "{to}"], params.to = { type = "integer" } }
checks.ok.run = ["true"]
"""


def work_until_cut(vm, root, first, random_moment):
    """The answers that the agent got. The cut comes in the second commit, or at any time after the first."""
    script = f"python3 /lane/watch_commit.py {root}/data & "
    script += f"runuser -u agent -- python3 /lane/commit_forever.py power {first}; kill $!"
    replies, started = [], time.monotonic()
    for line in vm.stream(script):
        replies.append(json.loads(line))
        if random_moment is not None and replies[-1]:
            time.sleep(random_moment * (time.monotonic() - started))
            break
        if not replies[-1] and any(replies):
            break
    answers = [reply for reply in replies + list(map(json.loads, vm.cut_power())) if reply]
    assert answers and all(answer.get("outcome") == "succeeded" for answer in answers), answers
    return answers


def generation(vm, root):
    """The one change set that the files show."""
    counts = vm.sh(f"cat {root}/data/* | sort | uniq -c").split()
    assert len(counts) == 2 and int(counts[0]) == (FILES + 1) * 500, f"torn: {counts}"
    names = set(vm.sh(f"ls -A {root}/data").split())
    assert names == {*map(str, range(FILES)), f"only-{counts[1]}"}, f"torn: {names}"
    assert vm.sh(f"ls -A {root}").split() == ["advance.py", "data", "writ.toml"]
    return int(counts[1])


def a_power_cut_loses_no_answered_step_and_tears_no_change_set(vm):
    product.install(vm)
    root = product.workspace(vm, "power", JOB, {"advance.py": ADVANCE, "data/0": ""})
    agent, chance = product.Agent(vm, "power"), random.Random(1)
    vm.sh("sync")
    agent.ok("work_start")
    now, answered, finished = 0, [], 0
    for cut in range(CUTS):
        answered += work_until_cut(vm, root, now + 1, chance.random() if cut % 3 == 2 else None)
        vm.boot()
        assert agent.ok("work_reconcile")["state"] == "running"
        now, last = generation(vm, root), answered[-1]["number"]
        assert now in (last, last + 1), f"step {last} was answered, and the files show {now}"
        finished += now > last
        events = map(json.loads, vm.sh("writ audit export").splitlines())
        receipts = [event["data"] for event in events if event.get("kind") == "receipt"]
        committed = {it["execution"]: it["params"].get("to") for it in receipts if it["committed"]}
        assert all(committed.get(answer["execution"]) == answer["number"] for answer in answered)
        assert max(filter(None, committed.values())) == now, "the journal and the files disagree"
    vm.sh("writ audit verify")
    agent.complete()
    assert finished, "no cut fell inside a commit"
    return f"{CUTS} cuts; {len(answered)} answered steps kept; {finished} unanswered commits found whole"


def a_power_cut_loses_no_answered_command_and_tears_no_landing(vm):
    product.install(vm)
    root = product.workspace(vm, "drafted", JOB + "[shell]\n", {"advance.py": ADVANCE, "data/0": ""})
    agent, landed, whole = product.Agent(vm, "drafted"), 1, 0
    agent.ok("work_start")
    agent.do("shell", command="python3 -S advance.py 1")
    agent.complete()
    vm.sh("sync")
    for number in range(2, 2 + DRAFT_CUTS):
        agent.ok("work_start")
        agent.do("shell", command=f"python3 -S advance.py {number}")
        if number % 2:
            assert agent.passes()
            finish = """runuser -u agent -- python3 /lane/mcp.py work_finish '{"job": "drafted"}'"""
            next(vm.stream(f"python3 /lane/watch_commit.py {root}/data & sleep 2; {finish}; kill $!"))
        vm.cut_power()
        vm.boot()
        if agent.ok("work_reconcile")["state"] == "completed":
            whole += 1
        else:
            assert generation(vm, root) == landed, "a draft has landed, and its attempt is not completed"
            assert agent.do("shell", command="cat data/* | uniq")["output"] == f"{number}\n"
            agent.complete()
        landed = generation(vm, root)
        assert landed == number, f"command {number} was answered, and the files show {landed}"
    vm.sh("writ audit verify")
    assert whole, "no cut fell inside a landing"
    return f"{DRAFT_CUTS} cuts; {whole} unanswered landings found whole"


def stopping_the_service_lets_a_commit_finish(vm):
    product.install(vm)
    root = product.workspace(vm, "stopped", JOB, {"advance.py": ADVANCE, "data/0": ""})
    agent = product.Agent(vm, "stopped")
    agent.ok("work_start")
    agent.do("advance", to=1)
    # systemctl is slow to start, so the commit is held still until the stop has begun.
    vm.sh(f"""
        exec 3< <(python3 /lane/watch_commit.py {root}/data 2>/dev/null); watcher=$!
        runuser -u agent -- python3 /lane/commit_forever.py stopped 2 >/dev/null 2>&1 &
        launchers=$(pgrep -x writ-launcher); broker=$(pgrep -x writ-broker)
        read -r <&3; kill -STOP $launchers $watcher || true
        systemctl stop writ-broker & stop=$!
        while test -e /proc/$broker; do sleep 0.2; done
        sleep 2; kill -CONT $launchers || true
        wait $stop; kill -KILL $watcher
    """)
    try:
        assert generation(vm, root) >= 2
    finally:
        vm.sh("systemctl start writ-broker")


TESTS = [
    a_power_cut_loses_no_answered_step_and_tears_no_change_set,
    a_power_cut_loses_no_answered_command_and_tears_no_landing,
    stopping_the_service_lets_a_commit_finish,
]
