//! One job, and the requests that sign and register it.

use writ_ipc::client::Door;
use writ_protocol::envelope::Envelope;
use writ_protocol::grant::Grant;
use writ_protocol::issuing::{self, Signing};
use writ_protocol::job::{Action, Check, Command, Grantee, Job, Work};
use writ_protocol::{Refusal, operator};
use writ_testkit::*;

/// The step `mark` leaves the file `ran`.
pub const JOB: &str = "id = 'j'\ntitle = 'Mark'\nworkspace = '.'\nwrite = ['ran']\n\
    steps.mark.run = ['touch', 'ran']\nchecks.ok.run = ['true']\n";

/// A job with no workspace, which any operator may approve.
pub fn plain_job(writ: &Writ) -> Job {
    let agent = writ.layout.instance().unwrap().agents.remove(0);
    let work = Work::Run(Command { program: "/usr/bin/true".into(), args: Vec::new() });
    let action = Action { work, ok_exit: vec![0], timeout: 60, ..Action::default() };
    Job {
        id: "plain".into(),
        title: "Nothing".into(),
        agent: Grantee { name: agent.name, uid: agent.uid, generation: 1 },
        home: "/home/someone".into(),
        lifetime: 3600,
        approvers: 1,
        checks: [("ok".into(), Check { action, required: true, ..Check::default() })].into(),
        ..Job::default()
    }
}

pub fn sign_request(job: &Job, complete: bool) -> issuing::Request {
    issuing::Request::Sign { digest: job.digest(), job: Box::new(job.clone()), complete }
}

pub fn sign(writ: &Writ, uid: u32, job: &Job, complete: bool) -> Result<Signing, Refusal> {
    writ.connect_as(uid, Door::Issuer).call(&sign_request(job, complete))
}

#[track_caller]
pub fn signed(writ: &Writ, job: &Job) -> Envelope {
    match sign(writ, writ.operator, job, false).unwrap() {
        Signing::Signed { grant, .. } => grant,
        waiting => panic!("{waiting:?}"),
    }
}

pub fn register(writ: &Writ, grant: &Envelope) -> Result<Value, Refusal> {
    let request = operator::Request::Register { grant: grant.clone(), completion: None, proposal: None };
    writ.connect_as(writ.operator, Door::Operator).call(&request)
}

/// Grants [`JOB`], and returns the envelope and its payload.
pub fn granted(writ: &Writ) -> (Envelope, Grant) {
    let id = writ.grant(&format!("agent = '{}'\n{JOB}", plain_job(writ).agent.name))["grant"].take();
    let shown = writ.run(&["grants", "show", id.as_str().unwrap(), "--envelope"]).ok().json();
    let envelope: Envelope = serde_json::from_value(shown).unwrap();
    (envelope.clone(), envelope.peek().unwrap())
}

/// What the issuer recorded.
pub fn record(writ: &Writ) -> Vec<Value> {
    let text = std::fs::read_to_string(writ.layout.issuer_private().join("signed.jsonl")).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
