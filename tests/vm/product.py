"""writ in the machine, as its users meet it: `ann` operates, and `agent` works."""

import json
import shlex

EXAMPLES = "/usr/share/doc/writ/examples"
UNITS = "writ-issuer writ-broker"


def add_users(vm):
    vm.sh(
        "for user in ann agent; do id $user >/dev/null 2>&1 || useradd --create-home -s /bin/bash $user; done"
    )


def install(vm):
    """Unless it is installed already."""
    if vm.attempt("test -e /usr/bin/writ && systemctl --quiet is-active writ-broker")[0]:
        add_users(vm)
        vm.sh("dpkg -i /lane/writ.deb && writ install --agent agent --operator ann")


def data(vm, arguments, user="root"):
    return json.loads(vm.sh(f"writ --json {arguments}", user=user))


def grant(vm, file, user="ann"):
    digest = data(vm, f"prepare {file} --out ~/preview", user)["digest"]
    return data(vm, f"authorize --preview ~/preview --digest {digest} --complete", user)


def workspace(vm, name, job, files=None):
    """A directory of ann's with a granted job."""
    root = f"/home/ann/{name}"
    for path, text in (files or {}).items():
        vm.write(f"{root}/{path}", text, user="ann")
    vm.write(f"{root}/writ.toml", f'id = "{name}"\ntitle = "{name}"\nworkspace = "."\n{job}', user="ann")
    grant(vm, f"{root}/writ.toml")
    return root


class Agent:
    """Calls over MCP, as the agent's user."""

    def __init__(self, vm, job):
        self.vm, self.job = vm, job

    def call(self, tool, **arguments):
        arguments = shlex.quote(json.dumps({"job": self.job, **arguments}))
        return json.loads(self.vm.sh(f"python3 /lane/mcp.py {tool} {arguments}", user="agent"))

    def ok(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result["ok"], result
        return result

    def step(self, step, key=None, **params):
        return self.call("work_step", step=step, params=params, key=key, wait=240)

    def do(self, step, key=None, **params):
        result = self.step(step, key, **params)
        assert result.get("outcome") == "succeeded", result
        return result

    def passes(self, check=None):
        return self.ok("work_verify", check=check, wait=240)["passed"]

    def complete(self):
        result = self.ok("work_verify", wait=240)
        assert result["passed"], result
        assert self.ok("work_finish")["state"] == "completed"
