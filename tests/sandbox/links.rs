//! Links on the way to a tool or to a system setting lead there, and to nothing else.

use crate::shell::{Shell, each_mode, job};
use nix::mount::{MsFlags, mount};
use std::fs;
use writ_testkit::{Setup, Test, in_own_mounts, json, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_program_is_reached_through_links_outside_the_sandbox,
        a_tool_or_cache_is_also_at_the_link_that_named_it,
        a_link_to_what_is_not_granted_leads_nowhere,
        a_public_setting_behind_a_link_is_shown_and_nothing_beside_it,
    ]
}

/// As uv lays out a Python: the environment names a minor version, which is a link to the patch release.
fn a_program_is_reached_through_links_outside_the_sandbox() {
    each_mode(|writ| {
        let home = writ.home(writ.operator);
        home.script("uv/python-3.12.4/bin/python3.12", "#!/bin/sh\necho python\n")
            .symlink("uv/python-3.12", home.path("uv/python-3.12.4"))
            .write("uv/python-3.11.9/secret", "")
            .symlink("uv/python-3.11", "python-3.11.9");
        writ.workspace.symlink(".venv/bin/python", home.path("uv/python-3.12/bin/python3.12"));
        let (top, named) = ("tools = ['~/uv/python-3.12.4']", "[steps.py]\nrun = ['.venv/bin/python']");
        let file = writ.workspace.job_file(&job(top, ""));
        writ.run(&["prepare", file.to_str().unwrap()]).ok().says("uv/python-3.12 ->");

        let mut shell = Shell::new(writ, top, named);
        shell.agent.step("j", "py", json!({})).ok().has("output", "python\n");
        assert_eq!(shell.ok(".venv/bin/python; ls ~/uv"), "python\npython-3.12\npython-3.12.4\n");
        // The link is the signed one, wherever the real one is turned.
        fs::remove_file(home.path("uv/python-3.12")).unwrap();
        home.symlink("uv/python-3.12", "python-3.11.9");
        assert_eq!(shell.ok("ls ~/uv/python-3.12/"), "bin\n");
    });
}

fn a_tool_or_cache_is_also_at_the_link_that_named_it() {
    each_mode(|writ| {
        let (home, disk) = (writ.home(writ.operator), writ.new_workspace("disk"));
        disk.script("kit/v2/bin/hello", "#!/bin/sh\necho hello\n")
            .write("cache/seed", "seed\n")
            .write("other", "");
        disk.symlink("kit/current", "v2");
        home.symlink("kit", disk.path("kit")).symlink(".cache/kit", disk.path("cache"));
        let mut shell = Shell::new(writ, "tools = ['~/kit/current']\ncache = ['~/.cache/kit']", "");
        let line = "~/kit/current/bin/hello; cat ~/.cache/kit/seed; echo > ~/.cache/kit/new; ls ~/kit/..";
        assert_eq!(shell.ok(line), "hello\nseed\ncache\nkit\n");
    });
}

fn a_link_to_what_is_not_granted_leads_nowhere() {
    each_mode(|writ| {
        let home = writ.home(writ.operator);
        home.write("private/key", "secret").symlink("current", "private");
        writ.workspace.symlink(".venv/bin/python", home.path("current/key"));
        writ.sh(&writ.workspace, "grep secret .venv/bin/python");
        let mut shell = Shell::new(writ, "", "");
        shell.fails("cat .venv/bin/python", "No such file");
        assert_eq!(shell.ok("ls -A ~"), "");
    });
}

fn a_public_setting_behind_a_link_is_shown_and_nothing_beside_it() {
    in_own_mounts(|| {
        const NONE: Option<&str> = None;
        let writ = Setup::default().stopped();
        let (ssl, var) = (writ.workspace_of(0, "ssl"), writ.workspace_of(0, "var"));
        var.write("ca-certificates/pem/root.pem", "root\n").write("ca-certificates/bundle-2.pem", "bundle\n");
        var.symlink("ca-certificates/bundle.pem", "bundle-2.pem").write("ca-certificates/beside", "secret");
        var.write("service/data", "secret").write("closed/cert.pem", "secret").chmod("closed", 0o700);
        writ.workspace_of(writ.agent, "var/agents").write("openssl.cnf", "secret");
        ssl.symlink("certs", "../../var/lib/ca-certificates/pem")
            .symlink("ca-bundle.pem", "/var/lib/ca-certificates/bundle.pem")
            .symlink("service", "/var/lib/service")
            .symlink("cert.pem", "/var/lib/closed/cert.pem")
            .symlink("openssl.cnf", "/var/lib/agents/openssl.cnf");
        for (directory, place) in [(&ssl, "/etc/ssl"), (&var, "/var/lib")] {
            mount(Some(&directory.root), place, NONE, MsFlags::MS_BIND, NONE).unwrap();
        }
        writ.restart();
        let mut shell = Shell::new(writ, "", "");
        assert_eq!(shell.ok("cat /etc/ssl/certs/root.pem /etc/ssl/ca-bundle.pem"), "root\nbundle\n");
        shell.fails("echo > /etc/ssl/certs/mine.pem", "Read-only");
        for path in ["certs/../beside", "service/data", "cert.pem", "openssl.cnf"] {
            assert_eq!(fs::read_to_string(format!("/etc/ssl/{path}")).unwrap(), "secret");
            shell.fails(&format!("cat /etc/ssl/{path}"), "No such file");
        }
        shell.writ.grant(&job("hide = ['/etc/ssl/certs']", ""));
        shell.agent.start("j");
        shell.fails("cat /etc/ssl/certs/root.pem", "No such file");
    });
}
