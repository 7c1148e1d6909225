//! What a job's names become on this machine.

use crate::{SIMPLE, assert_no_grants, prepare, resolved};
use writ_ipc::client::{Client, Door};
use writ_protocol::issuing::{Request, Signing};
use writ_protocol::job::Job;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        an_operator_cannot_grant_someone_elses_workspace,
        only_root_can_grant_system_steps,
        the_issuer_applies_the_rules_to_a_job_that_no_file_described,
        tilde_is_the_persons_home_also_under_sudo,
        a_program_outside_the_system_must_be_in_tools,
        files_that_a_command_names_are_pinned_unless_they_may_change,
        a_worktree_is_granted_with_the_repository_that_names_it_back,
        no_job_reaches_the_instance,
        a_ca_file_gives_up_only_its_certificates,
    ]
}

fn an_operator_cannot_grant_someone_elses_workspace() {
    let writ = Writ::start();
    let theirs = writ.workspace_of(writ.stranger(), "theirs");
    let file = theirs.job_file(SIMPLE);
    writ.authorize(writ.operator, &file, true).fails("not to the approver or the agent").says("line 2");

    // Past the command's own check, straight to the issuer's.
    let preview = writ.scratch.join("preview");
    let prepared =
        writ.writ_as(0, &["--json", "prepare"]).arg(&file).arg("--out").arg(&preview).run().ok().json();
    let job = serde_json::from_slice::<Value>(&std::fs::read(&preview).unwrap()).unwrap()["job"].take();
    let request = Request::Sign {
        job: serde_json::from_value(job).unwrap(),
        digest: prepared["digest"].as_str().unwrap().parse().unwrap(),
        complete: true,
    };
    let refusal = std::thread::scope(|scope| {
        let as_operator = scope.spawn(|| {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(writ.operator)).unwrap();
            Client::connect(&writ.layout, Door::Issuer).unwrap().call::<Signing>(&request).unwrap_err()
        });
        as_operator.join().unwrap()
    });
    assert!(refusal.message.contains("not to the approver or the agent"), "{refusal}");
    assert_no_grants(&writ);

    writ.authorize(0, &file, true).ok();
    writ.grant_in(&writ.workspace_of(writ.agent, "agents"), SIMPLE);
}

fn only_root_can_grant_system_steps() {
    needs::root();
    let writ = Writ::start();
    let file =
        writ.workspace.job_file("id = 'j'\nchecks.c = { run = ['true'], system = true, user = 'root' }");
    writ.authorize(writ.operator, &file, true).fails("Only root can grant `system` or `user`");
    writ.authorize(0, &file, true).ok();
}

fn the_issuer_applies_the_rules_to_a_job_that_no_file_described() {
    let writ = Writ::start();
    let sound = resolved(&writ, SIMPLE);
    let sign = |job: Value| {
        let job: Job = serde_json::from_value(job).unwrap();
        let request = Request::Sign { digest: job.digest(), job: Box::new(job), complete: false };
        Client::connect(&writ.layout, Door::Issuer).unwrap().call::<Signing>(&request)
    };
    for (pointer, value, cause) in [
        ("/id", json!("../j"), "not a valid name"),
        ("/workspace/write/0", json!("../x"), "outside the workspace"),
        ("/workspace/root/path", json!("/tmp/../etc"), "not a plain absolute path"),
        ("/checks/ok/action/work/run/program", json!("true"), "not a plain absolute path"),
        ("/tools", json!(["relative"]), "not a plain absolute path"),
        ("/lifetime", json!(u64::MAX), "out of range"),
    ] {
        let mut job = sound.clone();
        *job.pointer_mut(pointer).unwrap() = value;
        let refusal = sign(job).unwrap_err();
        assert!(refusal.message.contains(cause), "{pointer}: {refusal}");
    }
    sign(sound).unwrap();
}

fn tilde_is_the_persons_home_also_under_sudo() {
    let writ = Writ::start();
    let home = writ.home(writ.operator);
    home.script(".cargo/bin/true", "#!/bin/sh\n");
    let job = format!(
        "tools = ['~/.cargo']\ncache = ['~/c']\nhide = ['~/.cargo/key']\nenv.A = '~/a:~/b'\n{SIMPLE}"
    );
    let (job, home) = (resolved(&writ, job), home.root.display().to_string());
    assert_eq!(job["tools"], json!([format!("{home}/.cargo")]));
    assert_eq!(
        (&job["cache"][0], &job["hide"][0]),
        (&json!(format!("{home}/c")), &json!(format!("{home}/.cargo/key")))
    );
    assert_eq!(job["env"]["A"], format!("{home}/a:{home}/b"));
    assert_eq!(job["checks"]["ok"]["action"]["work"]["run"]["program"], format!("{home}/.cargo/bin/true"));

    needs::root();
    let mut sudo = writ.writ_as(0, &["--json", "prepare", "writ.toml"]);
    let under_sudo =
        sudo.env("SUDO_UID", writ.operator.to_string()).env("SUDO_HOME", &home).run().ok().json();
    assert_eq!(under_sudo, writ.json(&["prepare", "writ.toml"]));
}

fn a_program_outside_the_system_must_be_in_tools() {
    let writ = Writ::start();
    let home = writ.home(writ.operator);
    home.script("kit/bin/real", "#!/bin/sh\necho \"I am ${0##*/}\"")
        .symlink(".local/bin/alias", home.path("kit/bin/real"));
    let job = |tools: &str| format!("id = 'j'\ntools = [{tools}]\nchecks.c.run = ['alias']");
    prepare(&writ, job("")).fails("Add `~/.local/bin` to `tools`");
    prepare(&writ, job("'~/.local/bin'")).fails("Add `~/kit` to `tools`");
    prepare(&writ, job("'~/.local/bin', '~/kit'")).ok();
    writ.run(&["try", "writ.toml"]).ok().says("I am alias");
    if needs::is_root() {
        let secret = "id = 'j'\ntools = ['~/kit']\nchecks.c = { run = ['real'], secrets = { A = 'a' } }";
        prepare(&writ, secret).fails("can be replaced without root");
        // Only a link in the middle of the way is not root's.
        let roots = writ.workspace_of(0, "roots");
        roots.script("release/report", "#!/bin/sh\n").symlink("app", home.path("current"));
        home.symlink("current", roots.path("release"));
        let through = |directory| {
            let (tools, program) = (&roots.root, roots.path(directory).join("report"));
            format!(
                "id = 'j'\ntools = [{tools:?}]\nchecks.c = {{ run = [{program:?}], secrets = {{ A = 'a' }} }}"
            )
        };
        prepare(&writ, through("app")).fails("can be replaced without root");
        prepare(&writ, through("release")).ok();
    }
}

fn files_that_a_command_names_are_pinned_unless_they_may_change() {
    let writ = Writ::start();
    for name in ["sub/check.py", "conf.ini", "src/main.py", "data/x", "out.txt", ".env", "tests/t.py"] {
        writ.workspace.write(name, name);
    }
    writ.workspace.script("bin/run.sh", "#!/bin/sh\n").symlink("run", "bin/run.sh");
    let job = "hide = ['.env']\npin = ['tests']\n\
        steps.s = { run = ['./run', '--config=conf.ini', 'src/main.py', '.', 'data', '.env', 'tests/t.py'], write = ['out.txt'] }\n\
        checks.c = { run = ['cat', 'check.py', '../out.txt'], cwd = 'sub' }\n";
    let job = resolved(&writ, format!("{SIMPLE}{job}"));
    let pins: Vec<_> =
        job["workspace"]["pin"].as_array().unwrap().iter().map(|it| it["pattern"].clone()).collect();
    assert_eq!(pins, ["tests/**", "bin/run.sh", "conf.ini", "run", "sub/check.py"]);
}

fn a_worktree_is_granted_with_the_repository_that_names_it_back() {
    needs::program("git");
    let writ = Writ::start();
    let main = writ.new_workspace("main");
    let git = "git -c user.name=a -c user.email=a@example.com";
    writ.sh(
        &main,
        &format!("git init -q; {git} commit -qm a --allow-empty; git worktree add -q ../workspace"),
    );
    let repository = main.path(".git").display().to_string();
    assert_eq!(resolved(&writ, SIMPLE)["workspace"]["git"]["path"], repository);
    writ.run(&["prepare"]).ok().says(&repository);

    let other = writ.new_workspace("other");
    other.write(".git", writ.workspace.read(".git"));
    writ.authorize(writ.operator, &other.job_file(SIMPLE), true).fails("does not lead back");
}

fn no_job_reaches_the_instance() {
    let writ = Writ::start();
    writ.workspace.symlink("link", writ.layout.root());
    for line in ["tools = ['link']", "tools = ['..']", "workspace = 'link/broker-public'"] {
        prepare(&writ, format!("id = 'j'\n{line}")).fails("overlaps writ's own directory");
    }
}

fn a_ca_file_gives_up_only_its_certificates() {
    let writ = Writ::start();
    let certificate = "-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----\n";
    writ.workspace
        .write("both.pem", format!("private words\n{certificate}more of them"))
        .write("none.pem", "private words");
    let job = |file: &str| format!("id = 'j'\nservices.s = {{ url = 'https://example.com', ca = '{file}' }}");
    assert_eq!(resolved(&writ, job("both.pem"))["services"]["s"]["ca"], certificate);
    assert!(!prepare(&writ, job("none.pem")).fails("no PEM certificate").stderr.contains("private"));
    prepare(&writ, job("/dev/zero")).fails("not a plain file");
}
