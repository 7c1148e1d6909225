"""Installing, upgrading and removing."""

import json
import re

import product
from product import UNITS, Agent

JOB = 'write = ["*.txt"]\nchecks.ok.run = ["true"]\n'
PIDS = f"systemctl show --value -p MainPID {UNITS}"
IDENTITY = "writ keys show; cat /var/lib/writ/instance.json"
TRACES = """find /etc/systemd /usr/local /usr/bin /var/lib -name '*writ' -o -name 'writ[-.]*'
grep -h writ- /etc/passwd /etc/group || true"""


def doctor_works_before_anything_is_installed(vm):
    product.add_users(vm)
    for user in ("root", "ann"):
        report = vm.sh("/lane/writ doctor --agent agent", user=user)
        assert "ABI 2" in report and "sudo writ install" in report, report
    status, output = vm.attempt("/lane/writ install --agent agent", user="ann")
    assert status == 1 and "sudo" in output, output
    assert vm.attempt("/lane/writ install")[0] == 2
    assert vm.sh(TRACES) == ""


def a_loose_executable_installs_upgrades_and_purges_without_trace(vm):
    product.add_users(vm)
    vm.sh("install -D /lane/writ .cargo/bin/writ", user="ann")
    vm.sh(
        "echo ann:2013265000:1000 >>/etc/subuid; umask 077; /home/ann/.cargo/bin/writ install --agent agent"
    )
    vm.sh("sed -i '$d' /etc/subuid")
    users = json.loads(vm.sh("cat /var/lib/writ/instance.json"))["users"]["separate"]
    assert users["first_worker"] >= 2013266000, users
    assert vm.sh("stat -c %U:%a /usr/local/bin/writ; man -w writ-doctor").split()[0] == "root:755"

    identity, pids = vm.sh(IDENTITY), vm.sh(PIDS)
    assert product.data(vm, "install")["restarted"] is False
    vm.sh("echo newer >>/home/ann/.cargo/bin/writ; /home/ann/.cargo/bin/writ install")
    vm.sh("cmp /home/ann/.cargo/bin/writ /proc/$(systemctl show --value -p MainPID writ-broker)/exe")
    assert vm.sh(IDENTITY) == identity and vm.sh(PIDS) != pids
    vm.sh("writ uninstall --purge")
    assert vm.sh(TRACES) == ""


def the_package_takes_over_from_a_copy(vm):
    product.add_users(vm)
    vm.sh("/lane/writ install --agent agent --operator ann")
    identity = vm.sh(IDENTITY)
    assert "sudo /usr/bin/writ install" in vm.sh("dpkg -i /lane/writ.deb")
    vm.sh("/usr/bin/writ install")
    assert vm.sh("find /usr/local -name '*writ*'") == "" and vm.sh(IDENTITY) == identity
    vm.sh("writ doctor; dpkg --purge writ")
    assert vm.attempt("test -e /var/lib/writ || systemctl is-active writ-broker")[0]


def the_released_package_is_upgraded(vm):
    product.add_users(vm)
    vm.sh("dpkg -i /lane/released.deb && writ install --agent agent --operator ann")
    assert vm.attempt("writ web --help")[0] == 2
    root, agent = product.workspace(vm, "older", JOB), Agent(vm, "older")
    agent.ok("work_start")
    first = agent.do("file.write", key="first", path="a.txt", content="a")
    vm.sh("echo the-old-secret | writ secret set old --for https://example.com; writ audit export >/root/export")
    key = vm.sh("writ keys show")

    vm.sh("dpkg -i /lane/writ.deb; writ doctor")
    vm.sh("cmp /usr/bin/writ /proc/$(systemctl show --value -p MainPID writ-broker)/exe")
    assert vm.sh("writ keys show") == key and "old" in vm.sh("writ secret list")
    assert agent.ok("work_reconcile")["state"] == "running"
    again = agent.do("file.write", key="first", path="a.txt", content="a")
    assert again["replayed"] and again["execution"] == first["execution"], again
    agent.do("file.write", path="b.txt", content="b")
    agent.complete()
    vm.sh(f"writ undo {first['execution']}; test ! -e {root}/a.txt; test -e {root}/b.txt")
    vm.sh("writ audit verify; writ audit keys >/root/keys; writ audit verify /root/export --key /root/keys")
    # The page's user and units are new in this package.
    vm.sh("writ web enable --origin http://localhost:8877; curl -sS http://localhost:8877/")
    vm.sh("dpkg --purge writ")
    assert vm.attempt("curl -sS http://localhost:8877/")[0]


def installing_twice_disturbs_nothing(vm):
    product.install(vm)
    before = vm.sh(f"{IDENTITY}; {PIDS}")
    assert product.data(vm, "install --agent agent --operator ann")["restarted"] is False
    assert vm.sh(f"{IDENTITY}; {PIDS}") == before
    assert product.data(vm, "status")["jobs"] == []


def an_upgrade_and_an_uninstall_keep_keys_and_grants(vm):
    product.install(vm)
    product.workspace(vm, "kept", JOB)
    identity, pids = vm.sh(IDENTITY), vm.sh(PIDS)
    vm.sh("dpkg -i /lane/writ.deb; writ doctor")
    assert vm.sh(PIDS) != pids
    vm.sh("writ uninstall")
    assert vm.sh(PIDS).split() == ["0", "0"]
    vm.sh("writ install")
    assert vm.sh(IDENTITY) == identity
    agent = Agent(vm, "kept")
    agent.ok("work_start")
    agent.do("file.write", path="a.txt", content="a")
    agent.complete()


def data_from_another_machine_is_handed_to_the_new_accounts(vm):
    product.install(vm)
    key = vm.sh("writ keys show")
    vm.sh("writ uninstall; userdel writ-issuer; userdel writ-broker; useradd -r other; writ install")
    assert vm.sh("writ keys show") == key
    assert vm.sh("find /var/lib/writ -user other") == ""


def an_agent_on_ones_own_login_is_told_to_approve_with_sudo(vm):
    product.install(vm)
    said = vm.sh("SUDO_UID=$(id -u agent) writ install --agent agent")
    assert "your own login" in said and "sudo -k writ authorize" in said, said
    status, output = vm.attempt("writ install --operator agent")
    assert status == 1 and "both an agent and an operator" in output, output


def the_units_keep_their_exposure_scores(vm):
    product.install(vm)
    scores = {}
    for unit, limit in (("writ-issuer", 1.0), ("writ-broker", 6.5)):
        report = vm.sh(f"systemd-analyze security {unit}")
        scores[unit] = float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1])
        assert scores[unit] <= limit, report
    return f"systemd-analyze security: {scores}"


TESTS = [
    doctor_works_before_anything_is_installed,
    a_loose_executable_installs_upgrades_and_purges_without_trace,
    the_package_takes_over_from_a_copy,
    the_released_package_is_upgraded,
    installing_twice_disturbs_nothing,
    an_upgrade_and_an_uninstall_keep_keys_and_grants,
    data_from_another_machine_is_handed_to_the_new_accounts,
    an_agent_on_ones_own_login_is_told_to_approve_with_sudo,
    the_units_keep_their_exposure_scores,
]
