//! ssh keys, against OpenSSH's sshd.

use crate::lan::{Daemon, Lan, on_a_lan};
use crate::steps::*;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_deploy_template_copies_a_site_with_rsync,
        git_signs_a_commit_and_pushes_it_with_each_kind_of_key,
        a_step_can_neither_read_the_key_nor_use_it_for_another_host,
        a_changed_host_key_is_refused_until_it_is_pinned_again,
        a_connection_that_is_cut_is_unknown_and_a_command_that_fails_is_not,
        the_restic_template_backs_up_over_sftp,
        a_key_that_cannot_be_used_is_not_stored,
    ]
}

const WEB: &str = "net = ['web.internal:22', '10.0.0.8:22']\nssh = 'key'";

/// Makes the host's key, unless it has one.
fn sshd(lan: &Lan, address: &str) -> Daemon {
    needs::that(std::path::Path::new("/usr/sbin/sshd").exists(), "needs openssh-server");
    lan.sh(&format!("test -f host-{address} || ssh-keygen -qN '' -t ed25519 -f host-{address}"));
    let options = "-o StrictModes=no -o PidFile=none -o 'Subsystem=sftp internal-sftp'";
    let line = format!(
        "/usr/sbin/sshd -De -f /dev/null -h $PWD/host-{address} -o ListenAddress={address} {options}"
    );
    lan.serve(&format!("{address}:22"), &line)
}

/// Makes a key that every server here accepts, and stores it for web.internal. The operator keeps a copy.
fn store_key(lan: &Lan, name: &str, kind: &str) -> String {
    let home = lan.writ.home(lan.writ.operator);
    lan.writ.sh(&home, &format!("rm -f key; ssh-keygen -qN '' -t {kind} -f key"));
    lan.home.write(".ssh/authorized_keys", home.read("key.pub"));
    let line = format!(
        "ssh-keyscan web.internal >hosts; writ secret set {name} --for ssh://web.internal --host-key hosts <key"
    );
    lan.writ.sh(&home, &line).says("host key SHA256:");
    home.read("key")
}

fn the_deploy_template_copies_a_site_with_rsync() {
    needs::program("rsync");
    on_a_lan(|lan| {
        let (writ, _server) = (&lan.writ, sshd(lan, "10.0.0.8"));
        store_key(lan, "deploy-key", "ed25519");
        let edits = [
            ("deploy@web.example.com", "server@web.internal"),
            ("\"web.example.com:22\"", "'web.internal:22', '10.0.0.8:22'"),
        ];
        writ.workspace.mkdir("site");
        writ.grant(&template(writ, "ssh-deploy", &edits));

        let mut agent = started(writ, "deploy");
        agent.step("deploy", "file.write", json!({ "path": "site/index.html", "content": "hello" })).ok();
        agent.verify("deploy").has("passed", false);
        let call = agent.send_step("deploy", "deploy", json!({}));
        let held = eventually_some("the step is held", || writ.json(&["inbox"]).get(0).cloned());
        writ.run(&["approve", held["id"].as_str().unwrap(), "--digest", held["digest"].as_str().unwrap()])
            .ok();
        agent.read(call);
        eventually("the site is there", || lan.home.exists("site/index.html"));
        eventually("the step has ended", || writ.json(&["status"])["jobs"][0]["running"].is_null());
        assert_eq!(lan.home.read("site/index.html"), "hello");
        assert_eq!(last_run(writ)["network"][0]["to"], "web.internal:22");
        agent.verify("deploy").has("passed", true);
        agent.finish("deploy").ok().has("state", "completed");
    });
}

fn git_signs_a_commit_and_pushes_it_with_each_kind_of_key() {
    on_a_lan(|lan| {
        let (writ, _server) = (&lan.writ, sshd(lan, "10.0.0.8"));
        lan.sh("git init -q --bare project.git");
        let mut agent = begin(writ, &shell_step(WEB));
        for kind in ["ed25519", "ecdsa", "rsa"] {
            store_key(lan, "key", kind);
            let commit = "git -c user.name=a -c user.email=a@example.com commit -qS --allow-empty -m signed";
            let push = format!("git push -q server@web.internal:project.git HEAD:refs/heads/{kind}");
            agent.sh(&format!("cd /tmp; git init -qb main; {commit}; {push}")).ok();
            let verify =
                format!("git -C project.git -c gpg.ssh.allowedSignersFile=$PWD/signers verify-commit {kind}");
            lan.sh(&format!("echo a@example.com $(cat .ssh/authorized_keys) >signers; {verify}"));
        }
    });
}

fn a_step_can_neither_read_the_key_nor_use_it_for_another_host() {
    on_a_lan(|lan| {
        let (writ, _servers) = (&lan.writ, [sshd(lan, "10.0.0.8"), sshd(lan, "10.0.0.9")]);
        let private = store_key(lan, "key", "ed25519");
        let other = "ssh -o StrictHostKeyChecking=no -o BatchMode=yes server@other.internal echo inside";
        let with_the_file = other.replace("ssh ", "ssh -o UserKnownHostsFile=/dev/null -i key ");
        writ.command_as(lan.home.owner, "sh")
            .current_dir(&lan.home.write("key", &private).chmod("key", 0o600).root)
            .args(["-c", &with_the_file])
            .run()
            .ok()
            .says("inside");

        let both = WEB.replace("net = [", "net = ['other.internal:22', '10.0.0.9:22', ");
        let mut agent = begin(writ, &shell_step(&both));
        agent.sh("ssh server@web.internal echo inside").ok().says("inside");
        agent.sh(other).has("ok", false).says("Permission denied").says("The key `key` was not used");
        let forwarded =
            "ssh -A server@web.internal ssh -o StrictHostKeyChecking=no -o BatchMode=yes web.internal true";
        agent.sh(forwarded).has("ok", false).says("Permission denied");
        agent
            .sh("ssh-add -L >/tmp/k.pub; echo text | ssh-keygen -Y sign -n file -f /tmp/k.pub")
            .has("ok", false);

        let all = agent
            .sh("env; cat ~/.ssh/* /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 | tr '\\0' ' '; ssh-add -L")
            .ok();
        assert!(all.text("output").contains("SSH_AUTH_SOCK"));
        assert!(!all.text("output").contains("PRIVATE") && !all.text("output").contains("[secret]"));
        assert!(!all.text("output").contains(private.lines().nth(4).unwrap()));
    });
}

fn a_changed_host_key_is_refused_until_it_is_pinned_again() {
    on_a_lan(|lan| {
        let (writ, server) = (&lan.writ, sshd(lan, "10.0.0.8"));
        store_key(lan, "key", "ed25519");
        let mut agent = begin(writ, &shell_step(WEB).replace("read_only = true", ""));
        drop(server);
        lan.sh("rm host-*");
        let _server = sshd(lan, "10.0.0.8");
        for careless in ["", "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"] {
            let refused = agent
                .sh(&format!("ssh {careless} server@web.internal touch was-here"))
                .has("outcome", "failed");
            refused.says("not the one that is pinned").says("writ secret set key --host-key FILE");
        }
        assert!(!lan.home.exists("was-here"));

        let public = lan.home.path("host-10.0.0.8.pub");
        writ.sh(
            &writ.home(writ.operator),
            &format!("writ secret set key --host-key {} <key", public.display()),
        );
        agent.sh("ssh server@web.internal true").ok();
    });
}

fn a_connection_that_is_cut_is_unknown_and_a_command_that_fails_is_not() {
    on_a_lan(|lan| {
        let (writ, server) = (&lan.writ, sshd(lan, "10.0.0.8"));
        store_key(lan, "key", "ed25519");
        let mut agent = begin(writ, &shell_step(WEB).replace("read_only = true", ""));
        agent.sh("ssh server@web.internal exit 3").has("outcome", "failed");
        agent.sh("ssh nobody@web.internal true").has("outcome", "failed");

        let line = json!({ "line": "ssh server@web.internal 'echo once >>effect; sleep 100'" });
        let call = agent.send_step("j", "sh", line.clone());
        eventually("the command has begun", || lan.home.exists("effect"));
        for process in server.sessions() {
            process.kill();
        }
        agent.read(call).has("outcome", "unknown");
        agent.step("j", "sh", line).has("outcome", "unknown").has("replayed", true);
        assert_eq!(lan.home.read("effect"), "once\n");
    });
}

fn the_restic_template_backs_up_over_sftp() {
    needs::program("restic");
    on_a_lan(|lan| {
        let (writ, _server) = (&lan.writ, sshd(lan, "10.0.0.8"));
        store_key(lan, "backup-key", "ed25519");
        let restic = format!("RESTIC_PASSWORD='{CANARY}' restic --no-cache -r repository");
        lan.sh(&format!("{restic} init"));
        set_secret(
            writ,
            "restic",
            CANARY,
            &["--for", "restic", "--for", "web.internal:22", "--for", "10.0.0.8:22"],
        )
        .ok();
        let data = writ.new_workspace("data");
        data.write("diary", "dear diary").chmod("diary", 0o600);
        let edits = [
            ("/srv/data", data.root.to_str().unwrap()),
            ("backup@backup.example.com", "server@web.internal"),
            ("[\"backup.example.com:22\"]", "['web.internal:22', '10.0.0.8:22']"),
        ];
        writ.grant(&template(writ, "restic-backup", &edits));
        writ.run(&["run", "restic-backup", "--wait"]).ok();
        assert_eq!(lan.sh(&format!("{restic} dump latest {}", data.path("diary").display())), "dear diary");
    });
}

fn a_key_that_cannot_be_used_is_not_stored() {
    needs::program("ssh-keygen");
    on_a_lan(|lan| {
        let writ = &lan.writ;
        lan.sh("ssh-keygen -qN '' -t ed25519 -f open; ssh-keygen -qN passphrase -t ed25519 -f locked");
        writ.workspace.write("host.pub", lan.home.read("open.pub")).write("junk", "no key");
        let set = |key: &str, options: &[&str]| {
            set_secret(
                writ,
                "key",
                &lan.home.read(key),
                &[&["--for", "ssh://web.internal"], options].concat(),
            )
        };
        set("open", &[]).fails("ssh-keyscan -p 22 web.internal");
        set("open", &["--host-key", "junk"]).fails("holds no public key");
        set("locked", &["--host-key", "host.pub"]).fails("has a passphrase");
        set("open.pub", &["--host-key", "host.pub"]).fails("not a private key");
        assert_eq!(writ.json(&["secret", "list"]), json!([]));
        begin(writ, &shell_step(WEB)).sh("true").refused("secret_unavailable").says("--for ssh://HOST");
    });
}
