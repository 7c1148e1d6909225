"""The ordinary test executables, on Debian 12's kernel."""


def suite(name):
    def test(vm):
        # A suite takes minutes under emulation, so each result is shown as it comes.
        for line in vm.stream(f"WRIT_EXE=/lane/suites/writ /lane/suites/{name} --color=never", timeout=3600):
            print(f"         {line}", end="", flush=True)
        assert vm.status == 0, f"{name} exited {vm.status}"

    test.__name__ = name
    return test


TESTS = [suite(name) for name in ("sandbox", "separation", "files", "drafts")]
