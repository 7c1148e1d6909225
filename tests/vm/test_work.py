"""Jobs on the installed instance."""

import json

import product
from product import UNITS, Agent

TEST = """import unittest
from src.calc import add

class Add(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 2), 4)
"""
CALC = {
    "src/calc.py": "def add(a, b):\n    return a - b\n",
    "tests/__init__.py": "",
    "tests/test_calc.py": TEST,
}
FIX = """write = ["src/**"]
pin = ["tests/**"]
checks.suite.run = ["python3", "-m", "unittest"]
"""
NOTES = """write = ["notes/**"]
steps.wait.run = ["sleep", "4321"]
checks.ok.run = ["true"]
"""


def pids(vm):
    return vm.sh(f"systemctl show --value -p MainPID {UNITS}").split()


def last_run(vm):
    events = map(json.loads, vm.sh("writ audit export").splitlines())
    return [event["data"]["ran"] for event in events if event.get("kind") == "receipt"][-1]


def a_whole_job_runs_as_separate_users(vm):
    product.install(vm)
    root, agent = product.workspace(vm, "fix", FIX, CALC), Agent(vm, "fix")
    assert vm.attempt(f"echo >>{root}/src/calc.py", user="agent")[0]
    agent.ok("work_start")
    assert not agent.passes()
    assert agent.step("file.write", path="tests/test_calc.py", content="")["ok"] is False
    assert agent.call("work_finish")["code"] == "proof_missing"
    agent.do("file.edit", path="src/calc.py", old="a - b", new="a + b")
    agent.complete()
    assert vm.sh(f"stat -c %U {root}/src/calc.py") == "ann"
    assert "+    return a + b" in vm.sh("writ diff fix", user="ann")
    walls = last_run(vm)["walls"]
    assert "landlock:2" in walls and any("cgroup" in wall for wall in walls), walls
    return "walls: " + " ".join(walls)


def the_agent_reaches_no_key_journal_or_operator_command(vm):
    product.install(vm)
    for path in ("issuer/signing-key.pem", "broker/journal.db"):
        vm.sh(f"test -s /var/lib/writ/{path}")
        assert "Permission denied" in vm.attempt(f"cat /var/lib/writ/{path}", user="agent")[1]
    vm.sh("writ status", user="ann")
    assert vm.attempt("writ status", user="agent")[0] == 1
    for pid, user in zip(pids(vm), UNITS.split(), strict=True):
        assert vm.sh(f"ps -o user:20= -p {pid}") == user
        vm.sh(f"grep -qx 'CapPrm:.0*' /proc/{pid}/status && grep -qx 'CapBnd:.0*' /proc/{pid}/status")


def a_memory_hog_and_a_fork_bomb_are_contained(vm):
    product.install(vm)
    # Each hog is below the limit alone, so only a limit on the whole step can stop them.
    hog = """import os, time
for _ in range(int(os.sys.argv[1])):
    if not os.fork():
        held = b"x" * (40 << 20)
        time.sleep(15)
        os._exit(0)
os._exit(any([os.wait()[1] for _ in range(int(os.sys.argv[1]))]))
"""
    bomb = "bomb() { bomb & bomb & sleep 600; }; bomb\n"
    job = """limits = { memory = "128MiB", processes = 64 }
steps.hog = { run = ["python3", "-S", "hog.py", "{count}"], params.count = { type = "integer" } }
steps.bomb = { run = ["sh", "bomb.sh"], timeout = "30s" }
checks.ok.run = ["true"]
"""
    product.workspace(vm, "greed", job, {"hog.py": hog, "bomb.sh": bomb})
    agent, before = Agent(vm, "greed"), pids(vm)
    agent.ok("work_start")
    agent.do("hog", count=1)
    hogged = agent.step("hog", count=60)
    assert hogged["outcome"] == "failed" and "memory" in json.dumps(hogged), hogged
    assert "CONSTRAINT_MEMCG" in (kills := vm.sh("dmesg | grep oom-kill:")) and "CONSTRAINT_NONE" not in kills

    assert agent.step("bomb")["outcome"] == "failed"
    assert last_run(vm)["end"] == {"limit": "processes"}
    assert "bomb.sh" not in vm.sh("ps -C sh -o args= || true")
    agent.complete()
    assert pids(vm) == before


def systemd_restarts_a_killed_broker_and_no_step_survives(vm):
    product.install(vm)
    product.workspace(vm, "killed", NOTES)
    agent = Agent(vm, "killed")
    agent.ok("work_start")
    assert agent.call("work_step", step="wait", wait=0)["outcome"] == "running"
    vm.wait_for("ps -C sleep -o args= | grep -q 4321")
    old = pids(vm)[1]
    vm.sh(f"kill -KILL {old}")
    vm.wait_for(f"! test -e /proc/{old} && writ status >/dev/null 2>&1")
    assert "4321" not in vm.sh("ps -eo args | grep ^sleep || true")
    assert agent.ok("work_reconcile")["state"] == "running"
    agent.complete()


def a_job_goes_on_after_a_reboot(vm):
    product.install(vm)
    root, agent = product.workspace(vm, "rebooted", NOTES), Agent(vm, "rebooted")
    agent.ok("work_start")
    agent.do("file.write", path="notes/before", content="1")
    assert agent.call("work_step", step="wait", wait=0)["outcome"] == "running"
    vm.reboot()
    assert vm.sh(f"systemctl is-active {UNITS}").split() == ["active", "active"]
    assert agent.step("file.write", path="notes/after", content="2")["code"] == "reconciliation_required"
    agent.ok("work_reconcile")
    agent.do("file.write", path="notes/after", content="2")
    agent.complete()
    assert vm.sh(f"cat {root}/notes/before {root}/notes/after") == "12"
    vm.sh("writ audit verify")


def the_demo_runs_from_the_package(vm):
    product.install(vm)
    for user in ("root", "ann"):
        assert "completed" in vm.sh("writ demo", user=user)


def a_shell_job_runs_from_the_package(vm):
    product.install(vm)
    for path, text in CALC.items():
        vm.write(f"/home/ann/calc/{path}", text, user="ann")
    vm.sh("cd calc; touch pyproject.toml; writ init --shell", user="ann")
    agent = Agent(vm, product.grant(vm, "/home/ann/calc/writ.toml")["job"])
    vm.sh(f"writ sh {agent.job} -c \"sed -i 's/a - b/a + b/' src/calc.py\"", user="agent")
    assert "a - b" in vm.sh("cat /home/ann/calc/src/calc.py")
    assert agent.passes()
    if (finished := agent.ok("work_finish"))["state"] == "needs_review":
        vm.sh(f"writ approve {finished['attempt']}", user="ann")
    assert "a + b" in vm.sh("cat /home/ann/calc/src/calc.py")


def an_mcp_server_is_kept_follows_the_files_and_meets_its_memory_limit(vm):
    product.install(vm)
    job = """write = ["*.txt"]
limits.memory = "128MiB"
[mcp.notes]
run = ["python3", "/home/ann/notes/server.py"]
tools = { run = {}, look.read_only = true }
"""
    files = {"server.py": vm.sh("cat /lane/server.py"), "a.txt": "old"}
    root, agent = product.workspace(vm, "notes", job, files), Agent(vm, "notes")
    agent.ok("work_start")
    agent.do("notes.run", code="Path('b.txt').write_text(Path('a.txt').read_text())")
    vm.sh(f"printf new >{root}/new; mv {root}/new {root}/a.txt", user="ann")
    seen = agent.do("notes.look", code="result = Path('a.txt').read_text() + str(len(calls))")
    assert (seen["output"], vm.sh(f"cat {root}/b.txt")) == ("new2", "old"), seen
    hogged = agent.step("notes.look", code="kept[1] = b'x' * (400 << 20)")
    assert hogged["code"] == "limit_reached" and "memory" in hogged["message"], hogged
    agent.do("notes.look", code="pass")
    vm.sh("writ grants revoke notes")
    vm.wait_for("! ps -eo args | grep -q '[s]erver.py$'")


TESTS = [
    a_whole_job_runs_as_separate_users,
    the_agent_reaches_no_key_journal_or_operator_command,
    a_memory_hog_and_a_fork_bomb_are_contained,
    systemd_restarts_a_killed_broker_and_no_step_survives,
    a_job_goes_on_after_a_reboot,
    the_demo_runs_from_the_package,
    a_shell_job_runs_from_the_package,
    an_mcp_server_is_kept_follows_the_files_and_meets_its_memory_limit,
]
