"""Each fault is made for real, found, and mended."""

import json

import product


def problems(vm, user="root"):
    status, output = vm.attempt("writ doctor --json", user=user)
    found = [it for it in json.loads(output)["findings"] if it["level"] == "problem"]
    assert status == bool(found) and all(it["remedy"] for it in found), output
    return found


def a_fresh_installation_needs_no_attention(vm):
    product.install(vm)
    for user in ("root", "ann", "agent"):
        assert problems(vm, user) == []


def finds(name, subject, harm, mend, users=("root", "agent")):
    def test(vm):
        product.install(vm)
        vm.sh(harm)
        try:
            for user in users:
                found = problems(vm, user)
                assert [it["subject"] for it in found] == [subject], found
        finally:
            vm.sh(mend)
        assert problems(vm) == []

    test.__name__ = f"{name}_is_found"
    return test


RULE = "/etc/sudoers.d/agent"
TESTS = [
    a_fresh_installation_needs_no_attention,
    finds("passwordless_sudo", "sudo", f"echo 'agent ALL=(ALL) NOPASSWD: ALL' >{RULE}", f"rm {RULE}"),
    finds("the_docker_group", "groups", "groupadd docker -U agent", "groupdel docker"),
    finds(
        "a_writable_executable",
        "executable",
        "setfacl -m u:agent:rwx /usr/bin/writ",
        "setfacl -b /usr/bin/writ",
    ),
    finds(
        "a_writable_search_path", "executable", "chown agent /usr/local/sbin", "chown root /usr/local/sbin"
    ),
    finds(
        "an_open_key_directory",
        "state",
        "chmod 755 /var/lib/writ/issuer",
        "systemd-tmpfiles --create writ.conf",
    ),
    finds("a_stopped_issuer", "services", "systemctl stop writ-issuer", "writ install"),
    finds("an_account_among_the_workers", "workers", "groupadd -g 2013265921 odd", "groupdel odd"),
]
