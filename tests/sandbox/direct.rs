//! Playing the broker: a launcher of the test's own, and grants signed with the instance's key.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use writ_ipc::link::Link;
use writ_ipc::{clock, random, session};
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Grant;
use writ_protocol::job::{Action, Command, Grantee, Job, Step, Target, Work, Workspace};
use writ_protocol::keys::PrivateKey;
use writ_protocol::launch::{Reply, Request, Run};
use writ_protocol::params::{Kind, Param};
use writ_protocol::receipt::Ran;
use writ_protocol::{Code, later};
use writ_testkit::{PATIENCE, Setup, Value, Writ, json};

pub struct Launcher {
    pub process: Child,
    pub control: Option<UnixStream>,
    pub writ: Writ,
}

pub struct Session {
    link: Link,
    sent: u64,
}

pub fn step(program: &str, args: &[&str]) -> Step {
    let command = Command { program: program.into(), args: args.iter().map(|&it| it.into()).collect() };
    let action = Action { work: Work::Run(command), ok_exit: vec![0], timeout: 600, ..Action::default() };
    Step { action, ..Step::default() }
}

impl Launcher {
    pub fn start(setup: Setup) -> Self {
        let writ = setup.start();
        writ.stop();
        let (control, theirs) = UnixStream::pair().unwrap();
        let uid = if writ.setup.single_user { writ.operator } else { 0 };
        let process = writ.writ_as(uid, &["launcher"]).stdin(OwnedFd::from(theirs)).spawn().unwrap();
        Self { process, control: Some(control), writ }
    }

    /// One whose confined processes obey the test. See `impostor.rs`.
    pub fn of_impostors() -> Self {
        let writ = Writ::start();
        writ.stop();
        let (control, theirs) = UnixStream::pair().unwrap();
        let mut launcher = writ.command_as(0, std::env::current_exe().unwrap());
        let process = launcher.arg("launcher").stdin(OwnedFd::from(theirs)).spawn().unwrap();
        let launcher = Self { process, control: Some(control), writ };
        // It answers only once it has cleared up after its predecessor.
        launcher.session().refuses(&sh("true"), Code::InvalidRequest);
        launcher
    }

    /// The operator's, for an hour. Its step `sh` runs the parameter `line` and may write in `out`.
    pub fn grant(&self) -> Grant {
        let (writ, write) = (&self.writ, vec!["out/**".to_owned()]);
        let instance = writ.layout.instance().unwrap();
        let mut sh = Step { write: write.clone(), ..step("/bin/sh", &["-c", "{line}"]) };
        sh.params.insert("line".into(), Param::new(Kind::String { pattern: None, max_length: 4096 }));
        let root = writ_workspace::survey::directory(&writ.workspace.root).unwrap();
        let job = Job {
            id: "j".into(),
            title: "t".into(),
            agent: Grantee { name: instance.agents[0].name.clone(), uid: writ.agent, generation: 1 },
            workspace: Some(Workspace { root, write, ..Workspace::default() }),
            home: writ.home(writ.operator).root.display().to_string(),
            lifetime: 3600,
            approvers: 1,
            steps: [("sh".into(), sh)].into(),
            ..Job::default()
        };
        let (id, issued_at, approvers) = (random::id('g'), clock::now(), vec![writ.operator]);
        Grant {
            id,
            instance: instance.id,
            approvers,
            issued_at,
            expires_at: later(issued_at, 3600),
            trial: None,
            job,
        }
    }

    pub fn sign(&self, grant: &Grant) -> Envelope {
        let pem = std::fs::read_to_string(self.writ.layout.signing_key()).unwrap();
        Envelope::seal(grant, &PrivateKey::from_pem(&pem).unwrap())
    }

    pub fn session(&self) -> Session {
        let stream = session::open(self.control.as_ref().unwrap()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Session { link: Link::new(stream), sent: 0 }
    }

    #[track_caller]
    pub fn open(&self, grant: &Grant) -> Session {
        let mut session = self.session();
        let reply = session.ask(&Request::Open { grant: self.sign(grant) });
        assert!(matches!(reply, Reply::Done), "{reply:?}");
        session
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.control = None;
        let _ = self.process.wait();
    }
}

pub fn run(target: Target, params: Value) -> Request {
    let params = serde_json::from_value(params).unwrap();
    Request::Run(Run {
        params,
        idempotency_key: "k".into(),
        ..Run::new(&random::id('x'), target, writ_ipc::clock::now())
    })
}

pub fn sh(line: &str) -> Request {
    run(Target::Step("sh".into()), json!({ "line": line }))
}

impl Session {
    /// A run is let go at once.
    pub fn send(&mut self, request: &Request) {
        self.send_alone(request);
        if matches!(request, Request::Run(_)) {
            self.send_alone(&Request::Go);
        }
    }

    pub fn send_alone(&mut self, request: &Request) {
        self.sent += u64::from(!matches!(request, Request::Go | Request::Kill));
        self.link.send(self.sent, request).unwrap();
    }

    /// `None` once the supervisor has closed the session.
    #[track_caller]
    pub fn next(&mut self) -> Option<Reply> {
        let frame = self.link.receive().unwrap()?;
        assert_eq!(frame.id, self.sent);
        Some(frame.body)
    }

    #[track_caller]
    pub fn ask(&mut self, request: &Request) -> Reply {
        self.send(request);
        self.next().unwrap()
    }

    /// The end of a run, with its output.
    #[track_caller]
    pub fn outcome(&mut self) -> (Ran, String) {
        let mut output = Vec::new();
        loop {
            match self.next() {
                Some(Reply::Output(bytes)) => output.extend(bytes),
                Some(Reply::Ran(ran)) => return (*ran, String::from_utf8_lossy(&output).into_owned()),
                other => panic!("{other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn ran(&mut self, request: &Request) -> (Ran, String) {
        self.send(request);
        self.outcome()
    }

    /// Returns the message.
    #[track_caller]
    pub fn refuses(&mut self, request: &Request, code: Code) -> String {
        match self.ask(request) {
            Reply::Refused(refusal) if refusal.code == code => refusal.to_string(),
            other => panic!("expected {code:?}: {other:?}"),
        }
    }
}
