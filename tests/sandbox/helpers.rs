//! What the jailer's helpers cannot do, even if they are taken over, and what root never reads.

use crate::direct::{Launcher, step};
use crate::impostor::{Deed, Impostor, perform};
use crate::shell::{Shell, job};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use writ_ipc::link::Link;
use writ_jailer::requests::{BuildOptions, DraftLayers, Request, scratch_name};
use writ_jailer::store::Store;
use writ_protocol::Digest;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Acceptance;
use writ_protocol::grant::Grant;
use writ_protocol::job::Target;
use writ_protocol::keys::PrivateKey;
use writ_protocol::launch;
use writ_protocol::passkey::SignIn;
use writ_testkit::process::Process;
use writ_testkit::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_jailer_refuses_each_request_in_each_state_that_does_not_allow_it,
        the_jailer_takes_no_request_beyond_the_grant,
        only_a_later_grant_of_the_same_job_gives_a_running_sandbox_a_network,
        no_helper_reaches_another_jobs_files_or_a_key,
        nor_does_one_whose_workspace_is_roots,
        a_reviewer_needs_a_sign_in_and_can_only_read_what_its_operator_can,
        each_helper_is_confined_and_out_of_the_owners_reach,
        root_reads_neither_what_a_job_writes_nor_what_it_prints,
        roots_workspace_keeps_its_owners_and_gives_its_supervisor_no_capability,
        a_step_that_runs_as_root_changes_other_users_files_in_roots_workspace,
    ]
}

/// A launcher whose helpers obey the test, and a job of `owner`'s that has a network and one plan.
struct Takeover {
    launcher: Launcher,
    grant: Grant,
    workspace: Workspace,
}

impl Takeover {
    fn start(owner: impl FnOnce(&Writ) -> u32) -> Self {
        needs::root();
        let launcher = Launcher::of_impostors();
        let workspace = launcher.writ.workspace_of(owner(&launcher.writ), "own");
        workspace.write("file", "own");
        let mut grant = Grant { approvers: vec![0], ..launcher.grant() };
        grant.job.workspace.as_mut().unwrap().root =
            writ_workspace::survey::directory(&workspace.root).unwrap();
        grant.job.hide = vec!["/usr/share/*.none".into()];
        let mut online = step("/bin/true", &[]);
        online.action.reach.net.push("localhost:9".into());
        grant.job.steps.insert("online".into(), online);
        let takeover = Self { launcher, grant, workspace };
        takeover.plant_plan("j", &takeover.workspace, "x-own");
        takeover
    }

    /// Gives the path of the plan.
    fn plant_plan(&self, job: &str, workspace: &Workspace, name: &str) -> PathBuf {
        let (paths, root) = (
            writ_worker::paths(&self.launcher.writ.layout),
            writ_workspace::survey::directory(&workspace.root),
        );
        let plans = Workspace {
            root: Store::open(&paths, job, &root.unwrap(), None).unwrap().plans(),
            ..workspace.clone()
        };
        plans.write(name, "a plan").path(name)
    }

    fn helper(&self, request: &launch::Request) -> Impostor {
        let mut link = Link::new(writ_ipc::session::open(self.launcher.control.as_ref().unwrap()).unwrap());
        link.send(1, request).unwrap();
        Impostor::greet(link.stream)
    }

    fn supervisor(&self) -> Impostor {
        self.helper(&launch::Request::Open { grant: self.launcher.sign(&self.grant) })
    }

    fn plan_helper(&self) -> Impostor {
        self.helper(&launch::Request::Intact { execution: "x-own".into() })
    }

    fn sign_in(&self, operator: u32) -> SignIn {
        let (instance, expires_at) = (self.grant.instance.clone(), self.grant.expires_at);
        SignIn { instance, operator, passkey: String::new(), expires_at }
    }

    fn issuers_key(&self) -> PrivateKey {
        PrivateKey::from_pem(&std::fs::read_to_string(self.launcher.writ.layout.signing_key()).unwrap())
            .unwrap()
    }

    fn reviewer(&self, operator: u32) -> Impostor {
        let sign_in = Envelope::seal(&self.sign_in(operator), &self.issuers_key());
        self.helper(&launch::Request::Review { sign_in, order: Value::Null })
    }

    /// Makes, in each session, the directory of git's settings that [`options`] names.
    fn prepare_settings(&self) {
        let sessions = self.launcher.writ.layout.launcher_private().join("views").read_dir().unwrap();
        // An earlier session may be going away.
        for scratch in sessions.flatten().flat_map(|session| session.path().read_dir()).flatten().flatten() {
            if scratch.metadata().is_ok_and(|status| scratch.file_name() == *scratch_name(status.uid())) {
                let _ = std::fs::create_dir(scratch.path().join("settings"));
            }
        }
    }
}

fn options() -> BuildOptions {
    BuildOptions {
        target: Target::Step("sh".into()),
        hidden: Vec::new(),
        hidden_elsewhere: Vec::new(),
        cache_layers: None,
        freshen: Vec::new(),
        git_settings: "settings".into(),
        substitutes: Vec::new(),
        substitute_layers: PathBuf::new(),
        draft: None,
    }
}

fn draft_at(workspace: &str) -> Request {
    let layers = DraftLayers { workspace: workspace.into(), git: None, lasting: None };
    Request::Build(BuildOptions { draft: Some(layers), ..options() })
}

/// An acceptance that is right in all but its key.
fn self_signed(takeover: &Takeover) -> Envelope {
    let (instance, issued_at) = (takeover.grant.instance.clone(), writ_ipc::clock::now());
    let acceptance =
        Acceptance { instance, attempt: "a".into(), digest: Digest::of(""), approver: 0, issued_at };
    Envelope::seal(&acceptance, &PrivateKey::from_seed(&[7; 32]))
}

fn online() -> Request {
    Request::StartEgress(Target::Step("online".into()))
}

fn the_jailer_refuses_each_request_in_each_state_that_does_not_allow_it() {
    let takeover = Takeover::start(|writ| writ.agent);
    let root = &takeover.grant.job.workspace.as_ref().unwrap().root;
    let table = || {
        [
            (Request::CheckDirectory(root.clone()), "Plans Idle Running"),
            (Request::StartGitReader, "Plans Reviewing Idle Running"),
            (Request::GiveBack { uid: 1, gid: 1 }, "Plans Idle"),
            (Request::Link(String::new()), "Plans Idle"),
            (Request::Plans(String::new()), "Idle"),
            (Request::VerifyAcceptance(self_signed(&takeover)), "Idle"),
            (Request::List { pattern: 0, directory: "/usr/share".into() }, "Idle Running"),
            (Request::DigestHidden(Vec::new()), "Idle Running"),
            (online(), "Idle Running"),
            (Request::StopEgress, "Idle Running"),
            (Request::Discard { uid: 1, tree: "none".into() }, "Idle Running"),
            (Request::HeldFiles { pid: 1, by_thread: false }, "Running"),
            (Request::Amend(self_signed(&takeover)), "Running"),
            (Request::ReadMarks, "Running"),
            (Request::KillStep, "Running"),
            (Request::Retire { again: false }, "Running"),
            (Request::Build(options()), "Idle"),
        ]
    };
    for state in ["Plans", "Reviewing", "Idle", "Running"] {
        for (request, allowed_in) in table() {
            let mut helper = match state {
                "Plans" => takeover.plan_helper(),
                "Reviewing" => takeover.reviewer(0),
                _ => takeover.supervisor(),
            };
            if state == "Running" {
                takeover.prepare_settings();
                helper.asks(Request::Build(options())).unwrap();
            }
            let asked = format!("{request:?} in {state}");
            let is_refused =
                helper.asks(request).is_err_and(|why| why.contains(&format!("in the state {state}")));
            assert_eq!(is_refused, !allowed_in.contains(state), "{asked}");
        }
    }
}

fn only_a_later_grant_of_the_same_job_gives_a_running_sandbox_a_network() {
    let takeover = Takeover::start(|writ| writ.agent);
    let mut supervisor = takeover.supervisor();
    takeover.prepare_settings();
    supervisor.asks(Request::Build(options())).unwrap();
    let mut later = takeover.grant.clone();
    later.job.steps.get_mut("sh").unwrap().action.reach.net = vec!["example.com:443".into()];
    let (mut earlier, mut other) = (later.clone(), later.clone());
    earlier.issued_at -= std::time::Duration::from_secs(1);
    other.job.id = "other".into();
    let key = takeover.issuers_key();

    let egress = || Request::StartEgress(Target::Step("sh".into()));
    let forged = Envelope::seal(&later, &PrivateKey::from_seed(&[7; 32]));
    for refused in [forged, Envelope::seal(&earlier, &key), Envelope::seal(&other, &key)] {
        assert!(supervisor.asks(Request::Amend(refused)).is_err_and(|why| why.contains("not valid")));
        assert!(supervisor.asks(egress()).is_err());
    }
    supervisor.asks(Request::Amend(Envelope::seal(&later, &key))).unwrap();
    supervisor.asks(egress()).unwrap();
}

fn the_jailer_takes_no_request_beyond_the_grant() {
    let takeover = Takeover::start(|writ| writ.agent);
    let (writ, mut supervisor) = (&takeover.launcher.writ, takeover.supervisor());
    let other = writ.workspace_of(writ.agent, "other");
    other.write("file", "other");
    takeover.prepare_settings();
    let others_directory = writ_workspace::survey::directory(&other.root).unwrap();
    for (request, why) in [
        (Request::CheckDirectory(others_directory), "workspace that it does not have"),
        (Request::List { pattern: 0, directory: "/root".into() }, "no pattern"),
        (Request::List { pattern: 0, directory: "/usr/share/../../root".into() }, "no pattern"),
        (Request::DigestHidden(vec![(0, "/root/.ssh".into())]), "no pattern"),
        (Request::StartEgress(Target::Step("sh".into())), "network that the step does not have"),
        (Request::Discard { uid: 1, tree: "../../stores".into() }, "not plain"),
        (Request::Build(BuildOptions { git_settings: "/root".into(), ..options() }), "not plain"),
        (Request::Build(BuildOptions { hidden: vec!["../x".into()], ..options() }), "not plain"),
        (draft_at("../../stores"), "not plain"),
        (draft_at("/root"), "not plain"),
        (Request::VerifyAcceptance(self_signed(&takeover)), "not valid"),
    ] {
        let asked = format!("{request:?}");
        assert!(supervisor.asks(request).is_err_and(|message| message.contains(why)), "{asked}");
    }

    // A file changes groups only in the workspace, and goes to another user only while it has no name.
    let (owner, own) = (writ.agent, takeover.workspace.path("file"));
    let mut give_back =
        |uid, path: PathBuf| supervisor.does(Deed::Ask(Request::GiveBack { uid, gid: 7 }, Some(path)));
    assert!(give_back(owner, other.path("file")).is_err() && give_back(0, own.clone()).is_err());
    give_back(owner, own.clone()).unwrap();
    assert_eq!(own.metadata().map(|status| (status.uid(), status.gid())).unwrap(), (owner, 7));

    // A new file gets a name only in place of one of the owner's, so never where the owner cannot write.
    let workspace = &takeover.workspace;
    std::fs::create_dir(workspace.path("roots")).unwrap();
    std::fs::write(workspace.path("roots/.writ-taken"), "root's").unwrap();
    workspace.write(".writ-own", "to be replaced");
    let mut link =
        |name| supervisor.does(Deed::Link { made_in: workspace.root.clone(), name: workspace.path(name) });
    assert!(link("roots/.writ-new").is_err() && link("roots/.writ-taken").is_err());
    link(".writ-own").unwrap();
    assert_eq!(workspace.read(".writ-own"), "");

    writ.shift_clock(3600);
    assert!(supervisor.asks(Request::Build(options())).is_err_and(|why| why.contains("at this time")));
    assert!(supervisor.asks(online()).is_err_and(|why| why.contains("at this time")));
}

fn reaches_only_its_own(takeover: &Takeover) {
    let (writ, own) = (&takeover.launcher.writ, takeover.workspace.path("file"));
    let other = writ.workspace_of(takeover.workspace.owner, "other");
    let (others_file, others_plan) =
        (other.write("file", "other").path("file"), takeover.plant_plan("k", &other, "x-other"));
    let secret_files =
        [writ.layout.signing_key(), writ.layout.receipt_key(), writ.layout.journal(), others_plan];
    let changes = || {
        [Deed::Write(others_file.clone()), Deed::Write(other.path("new")), Deed::Chmod(others_file.clone())]
    };

    let mut supervisor = takeover.supervisor();
    let (reader, egress) = (supervisor.starts(Request::StartGitReader), supervisor.starts(online()));
    // They die with the supervisor's session, so that comes last.
    for (name, mut helper) in [
        ("reader", reader),
        ("egress", egress),
        ("plans", takeover.plan_helper()),
        ("supervisor", supervisor),
    ] {
        for path in &secret_files {
            assert!(helper.does(Deed::Read(path.clone())).is_err(), "{name} reads {path:?}");
        }
        // The reader follows includes to any file that the owner can read. Its own filter keeps it from modes.
        assert_eq!(helper.does(Deed::Read(others_file.clone())).is_ok(), name == "reader", "{name}");
        for deed in changes().into_iter().filter(|deed| name != "reader" || !matches!(deed, Deed::Chmod(_))) {
            let done = format!("{name}: {deed:?}");
            assert!(helper.does(deed).is_err(), "{done}");
        }
        assert_eq!(
            helper.does(Deed::Write(own.clone())).is_ok(),
            name == "plans" || name == "supervisor",
            "{name}"
        );
    }

    // Without the walls, the owner can do all that to the other workspace, and root can read the rest.
    assert!(secret_files.into_iter().all(|path| perform(Deed::Read(path), None).0.is_ok()));
    assert!(as_user(other.owner, || changes().into_iter().all(|deed| perform(deed, None).0.is_ok())));
}

fn no_helper_reaches_another_jobs_files_or_a_key() {
    reaches_only_its_own(&Takeover::start(|writ| writ.agent));
}

fn nor_does_one_whose_workspace_is_roots() {
    reaches_only_its_own(&Takeover::start(|_| 0));
}

fn a_reviewer_needs_a_sign_in_and_can_only_read_what_its_operator_can() {
    let takeover = Takeover::start(|writ| writ.operator);
    let (writ, key) = (&takeover.launcher.writ, takeover.issuers_key());
    let expired = SignIn { expires_at: writ_ipc::clock::now(), ..takeover.sign_in(0) };
    let foreign = SignIn { instance: "i-other".into(), ..takeover.sign_in(0) };
    let forged = Envelope::seal(&takeover.sign_in(0), &PrivateKey::from_seed(&[7; 32]));
    for sign_in in [forged, Envelope::seal(&expired, &key), Envelope::seal(&foreign, &key)] {
        let mut link =
            Link::new(writ_ipc::session::open(takeover.launcher.control.as_ref().unwrap()).unwrap());
        link.send(1, &launch::Request::Review { sign_in, order: Value::Null }).unwrap();
        assert!(matches!(link.receive().unwrap().unwrap().body, launch::Reply::Refused(_)));
    }

    let own = takeover.workspace.chmod("file", 0o600).path("file");
    let others =
        writ.workspace_of(writ.agent, "other").write("file", "other").chmod("file", 0o600).path("file");
    for operator in [writ.operator, 0] {
        let mut reviewer = takeover.reviewer(operator);
        reviewer.does(Deed::Read(own.clone())).unwrap();
        assert_eq!(reviewer.does(Deed::Read(others.clone())).is_ok(), operator == 0);
        for deed in
            [Deed::Write(own.clone()), Deed::Chmod(own.clone()), Deed::Read(writ.layout.signing_key())]
        {
            assert!(reviewer.does(deed).is_err());
        }
    }
    as_user(writ.operator, || {
        perform(Deed::Write(own.clone()), None).0.and(perform(Deed::Chmod(own), None).0)
    })
    .unwrap();
}

fn has_capabilities(process: Process) -> bool {
    process.status("CapPrm").contains(|digit| digit != '0')
}

fn each_helper_is_confined_and_out_of_the_owners_reach() {
    needs::root();
    let writ = Writ::start();
    let workspace = writ.workspace_of(writ.agent, "the-agents");
    writ.grant_in(&workspace, &job("write = ['**']", "net = ['localhost:9']"));
    let mut shell = Shell::granted(writ);
    // Reading another process's memory takes the same right as tracing it.
    let can_reach = |writ: &Writ, process: Process| {
        let works =
            |line: String| writ.command_as(writ.agent, "/bin/sh").args(["-c", &line]).run().code == Some(0);
        [works(format!("kill -0 {}", process.pid)), works(format!("cat /proc/{}/maps", process.pid))]
    };
    let check = |writ: &Writ, name: &str, process: Process| {
        assert!(!has_capabilities(process), "{name}");
        assert_eq!(["NoNewPrivs", "Seccomp"].map(|field| process.status(field)), ["1", "2"], "{name}");
        assert_eq!(can_reach(writ, process), [false, false], "{name}");
    };
    assert_eq!(can_reach(&shell.writ, shell.agent.process()), [true, true]);

    let (reading, ended) = (shell.writ.pause_at("git.confined"), shell.writ.pause_at("worker.started"));
    let call = shell.send("echo new > file");
    reading.wait();
    for name in ["writ-supervisor", "writ-git-reader"] {
        check(&shell.writ, name, shell.writ.helpers(name)[0]);
    }
    drop(reading);
    ended.wait();
    let egress = shell.writ.worker("egress");
    eventually("the egress process has its filter", || egress.status("Seccomp") == "2");
    check(&shell.writ, "egress", egress);
    drop(ended);
    shell.agent.read(call).ok();

    let (writ, undoing) = (&shell.writ, shell.writ.pause_at("commit.undo"));
    std::thread::scope(|scope| {
        scope.spawn(|| writ.run(&["undo", "j"]).ok());
        undoing.wait();
        let plan_helper = writ.helpers("writ-plans")[0];
        check(writ, "writ-plans", plan_helper);
        drop(undoing);
    });
}

/// What a process has read itself. Its own `io` file would add all that its dead children have.
fn bytes_read(process: Process) -> Option<u64> {
    let counters = std::fs::read_to_string(format!("/proc/{0}/task/{0}/io", process.pid)).ok()?;
    counters.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok())
}

fn root_reads_neither_what_a_job_writes_nor_what_it_prints() {
    needs::root();
    let mut shell = Shell::new(Writ::start(), "write = ['**']", "");
    let mut read_by: BTreeMap<u32, u64> = BTreeMap::new();
    let mut look = |writ: &Writ| {
        for process in writ.processes().into_iter().filter(|process| has_capabilities(*process)) {
            read_by.extend(bytes_read(process).map(|bytes| (process.pid, bytes)));
        }
    };
    // The sandbox's `init` is still there at this point.
    let staged = shell.writ.pause_at("worker.staged");
    let call = shell.send("head -c 100M /dev/urandom > large; seq 1000000");
    staged.wait();
    look(&shell.writ);
    drop(staged);
    shell.agent.read(call).ok().has("changed", json!(["large"]));
    shell.agent.verify("j").has("passed", true);
    shell.writ.run(&["undo", "j"]).ok();
    look(&shell.writ);

    let (privileged, supervisor) =
        (read_by.values().sum::<u64>(), bytes_read(shell.writ.supervisors()[0]).unwrap());
    assert!(read_by.len() >= 4 && privileged < 2 << 20, "{read_by:?}");
    assert!(supervisor > 100 << 20, "the counter sees nothing: {supervisor}");
}

/// A job in a workspace of root's, which holds a directory and two files of another user's.
fn in_roots_workspace(step: &str) -> (Shell, Workspace) {
    needs::root();
    let writ = Writ::start();
    let workspace = writ.workspace_of(0, "roots");
    workspace.write("own", "old").chmod("own", 0o600);
    Workspace { owner: writ.agent, ..workspace.clone() }
        .write("theirs", "old")
        .write("their-directory/file", "old");
    writ.authorize(0, &workspace.job_file(&job("write = ['**']", step)), true).ok();
    (Shell::granted(writ), workspace)
}

fn roots_workspace_keeps_its_owners_and_gives_its_supervisor_no_capability() {
    let (mut shell, workspace) = in_roots_workspace("");
    let owners = || ["own", "theirs"].map(|name| workspace.path(name).metadata().unwrap().uid());
    shell
        .run("echo new > own; echo new > spare; mv -f spare theirs")
        .ok()
        .has("changed", json!(["own", "theirs"]));
    assert_eq!(owners(), [0, shell.writ.agent]);
    assert!(!has_capabilities(shell.writ.supervisors()[0]));
    shell.writ.run_as(0, &["undo", "j"]).ok();
    assert_eq!((workspace.read("theirs"), owners()), ("old".into(), [0, shell.writ.agent]));
}

fn a_step_that_runs_as_root_changes_other_users_files_in_roots_workspace() {
    let (mut shell, workspace) = in_roots_workspace("system = true\nuser = 'root'");
    let file = workspace.path("their-directory/file");
    shell.run("echo new > their-directory/file").ok().has("changed", json!(["their-directory/file"]));
    assert_eq!(file.metadata().unwrap().uid(), shell.writ.agent);
    shell.writ.run_as(0, &["undo", "j"]).ok();
    assert_eq!(workspace.read("their-directory/file"), "old");
}
