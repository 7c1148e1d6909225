"""The ordinary test executables, on Debian 12's kernel."""


def suite(name):
    def test(vm):
        status, output = vm.attempt(
            f"WRIT_EXE=/lane/suites/writ /lane/suites/{name} --color=never", timeout=3600
        )
        assert status == 0, output
        return "\n".join(
            line for line in output.splitlines() if "not run" in line or line.startswith("test result")
        )

    test.__name__ = name
    return test


TESTS = [suite(name) for name in ("separation", "sandbox", "files")]
