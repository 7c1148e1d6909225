"""The packaged examples, against Debian's nginx."""

import product
from product import EXAMPLES, Agent

SITE = "sites-available/default"
ROOT = "location / {"


def page(vm, path="/"):
    return vm.sh(f"curl -s -o /dev/null -w '%{{http_code}}' http://127.0.0.1{path}")


def start(vm, name, edit="cat"):
    product.install(vm)
    vm.sh(f"systemctl start nginx; {edit} {EXAMPLES}/{name}.toml >/root/{name}.toml")
    product.grant(vm, f"/root/{name}.toml", user="root")
    agent = Agent(vm, name)
    agent.ok("work_start")
    return agent


def edit(agent, new):
    agent.do("file.edit", path=SITE, old=f"\n\t{ROOT}", new=f"\n\t{new}\n\t{ROOT}")


def nginx_is_edited_validated_reloaded_and_probed(vm):
    agent = start(vm, "nginx")
    assert page(vm, "/tea") == "404"
    edit(agent, "location /tea { retrun 418; }")
    assert not agent.passes("validate")
    assert agent.step("reload")["ran"] is False
    agent.do("file.edit", path=SITE, old="retrun", new="return")
    assert agent.passes("validate")
    agent.do("reload")
    agent.complete()
    assert page(vm, "/tea") == "418"
    assert vm.sh(f"stat -c %U:%a /etc/nginx/{SITE}") == "root:644"


def nginx_rolls_back_when_the_agent_walks_away_from_a_bad_edit(vm):
    agent = start(vm, "nginx", edit="""sed 's/^lease = .*/lease = "60s"/'""")
    before = vm.sh(f"cat /etc/nginx/{SITE}")
    edit(agent, "location = / { return 500; }")
    assert agent.passes("validate")
    agent.do("reload")
    assert not agent.passes("probe") and page(vm) == "500"
    vm.wait_for("curl -sf -o /dev/null http://127.0.0.1/")
    assert vm.sh(f"cat /etc/nginx/{SITE}") == before
    vm.sh("writ grants revoke nginx")


def triage_reads_the_journal_and_restarts_three_times_an_hour(vm):
    agent = start(vm, "service-triage")
    vm.sh("systemctl stop nginx")
    assert "inactive" in agent.do("status")["output"]
    assert "Stopped nginx" in agent.do("journal", lines=20)["output"]
    assert not agent.passes()
    starts = set()
    for key in "123":
        agent.do("restart", key=key)
        starts.add(last := vm.sh("systemctl show -p InvocationID nginx"))
    assert len(starts) == 3
    assert agent.step("restart", key="4")["code"] == "limit_reached"
    vm.sh("systemctl restart writ-broker")
    agent.ok("work_reconcile")
    assert agent.step("restart", key="5")["code"] == "limit_reached"
    assert vm.sh("systemctl show -p InvocationID nginx") == last
    agent.complete()


TESTS = [
    nginx_is_edited_validated_reloaded_and_probed,
    nginx_rolls_back_when_the_agent_walks_away_from_a_bad_edit,
    triage_reads_the_journal_and_restarts_three_times_an_hour,
]
