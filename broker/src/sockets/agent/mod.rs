//! The agent's socket: who is calling, what its mode allows, and one line for each tool.

mod describe;
mod fit;

mod results;
mod state;
mod work;

use crate::Result;
use crate::decisions::grants::agent_revoked;
use crate::journal::Subject;
use crate::records::{AgentRecord, JobRecord, push_recent};
use crate::sockets::Broker;
use serde_json::Value;
use std::cell::Cell;
use std::sync::Arc;
use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::audit::Audit;
use writ_protocol::report::{Mode, Refused, name_of};
use writ_protocol::tools::{self, Arguments, Call};
use writ_protocol::{Code, Refusal, seconds_between, text};

/// Refusals are recorded in bursts of this many, and then one a second. The rest are only counted.
const REFUSAL_BURST: f64 = 100.0;
/// Refusals that a job's report lists.
const LISTED_REFUSALS: usize = 10;
/// "Last seen" is kept to this many seconds.
const SEEN_WITHIN: u64 = 60;

/// An agent, over all its connections.
pub struct Caller {
    uid: u32,
    /// How many refusals may still be recorded, and when that was reckoned.
    allowance: Cell<(f64, Instant)>,
    unrecorded: Cell<u64>,
    proposing: Arc<Mutex<()>>,
}

impl Caller {
    pub fn new(uid: u32) -> Self {
        Self {
            uid,
            allowance: Cell::new((REFUSAL_BURST, Instant::now())),
            unrecorded: Cell::new(0),
            proposing: Arc::default(),
        }
    }

    /// The name of the agent that has this uid.
    pub fn check(broker: &Broker, uid: u32) -> Result<String> {
        broker.authority.trust()?.instance.agent(uid).map(|agent| agent.name.clone()).ok_or_else(|| {
            let next = "Run this as the agent's user. Root can add an agent with `writ agents add USER`.";
            Refusal::new(Code::NotPermitted, format!("uid {uid} is not an agent of this instance."), next)
        })
    }

    /// `withdrawn` tells when the agent takes the call back.
    pub async fn call(&self, broker: &'static Broker, mut call: Call, withdrawn: &Notify) -> Value {
        // While this fails no grant gives authority, and the tools that only look go on working.
        let _ = broker.work.record_stops();
        let agent = match Self::check(broker, self.uid).and_then(|name| broker.journal.agent(&name)) {
            Ok(agent) => agent,
            Err(why) => return why.to_result(),
        };
        let admitted = admit(broker, &agent, &call);
        // Parsed, the arguments as they were sent can take megabytes, so they are not kept while the call waits.
        let job = match call.arguments.take().get_mut("job").map(Value::take) {
            Some(Value::String(job)) => Some(job),
            _ => None,
        };
        let result = match admitted {
            Ok(arguments) => dispatch(broker, self, &agent, &call, arguments, withdrawn).await,
            Err(why) => Err(why),
        };
        let result = result.unwrap_or_else(|why| why.to_result());
        if result["ran"] == false {
            // A refusal that cannot be recorded is a refusal all the same.
            let _ = self.record(broker, &agent, job.as_deref(), &call.tool, &result);
        }
        fit::fit(result)
    }

    fn record(
        &self,
        broker: &Broker,
        agent: &AgentRecord,
        job: Option<&str>,
        tool: &str,
        result: &Value,
    ) -> Result<()> {
        let (left, then) = self.allowance.get();
        let left = REFUSAL_BURST.min(left + then.elapsed().as_secs_f64());
        let code = serde_json::from_value(result["code"].clone()).ok().filter(|_| left >= 1.0);
        let Some(code) = code else {
            self.unrecorded.update(|count| count + 1);
            return Ok(());
        };
        self.allowance.set((left - 1.0, Instant::now()));
        let message = text::clip(result["message"].as_str().unwrap_or_default(), 300);
        let refused = Refused { at: clock::now(), tool: text::clip(tool, 64), code, message };
        let unrecorded_before = Some(self.unrecorded.take()).filter(|count| *count > 0);
        let audit = Audit::Refused {
            tool: refused.tool.clone(),
            code,
            message: refused.message.clone(),
            unrecorded_before,
        };
        let Some(mut job) = job.and_then(|id| broker.journal.job_of(&agent.name, id).ok()) else {
            return broker.journal.event(Subject::agent(&agent.name), audit);
        };
        push_recent(&mut job.refusals, refused, LISTED_REFUSALS);
        job.refusals_total += 1;
        broker.journal.write(|| {
            broker.journal.put(&job)?;
            broker.journal.event(Subject::job(&job.key), audit)
        })
    }
}

fn admit(broker: &Broker, agent: &AgentRecord, call: &Call) -> Result<Arguments> {
    let now = clock::now();
    if agent.last_seen.is_none_or(|seen| seconds_between(seen, now) >= SEEN_WITHIN) {
        let _ = broker.journal.put(&AgentRecord { last_seen: Some(now), ..agent.clone() });
    }
    if agent.revoked {
        return Err(agent_revoked(&agent.name));
    }

    let tool = tools::find(&call.tool)?;
    let arguments = tool.check(&call.arguments);
    let writes_state =
        tool.name == "state" && arguments.as_ref().is_ok_and(|arguments| !state::only_reads(arguments));
    for mode in [agent.mode, call.mode] {
        if !tool.allows(mode) || (writes_state && mode != Mode::Full) {
            let message =
                format!("An agent in `{}` mode may not make this call to {}.", name_of(mode), tool.name);
            return Err(Refusal::new(Code::NotPermitted, message, "Only the operator can change the mode."));
        }
    }
    if agent.paused
        && (writes_state || matches!(tool.name, "contract_propose" | "contract_archive" | "ask_owner"))
    {
        let next = format!("Wait until the operator runs `writ agents resume {}`.", agent.name);
        return Err(Refusal::new(Code::Paused, "The operator has paused this agent.", next));
    }
    arguments
}

/// A tool that takes an object and can wait is given its arguments to own, and drops them before it waits.
async fn dispatch(
    broker: &'static Broker,
    caller: &Caller,
    agent: &AgentRecord,
    call: &Call,
    arguments: Arguments,
    withdrawn: &Notify,
) -> Result<Value> {
    let agent = agent.name.as_str();
    let job = || -> Result<JobRecord> {
        let key = broker.journal.job_of(agent, arguments.required("job"))?.key;
        broker.work.catch_up(&key)?;
        broker.journal.get(&key)
    };
    let call_id = call.call_id.as_deref().map(|id| text::clip(id, 200));
    match call.tool.as_str() {
        "work_list" => describe::list(broker, agent),
        "work_prepare" => describe::prepare(broker, &job()?),
        "work_status" => describe::status(broker, &job()?.key, &arguments).await,
        "work_artifact_read" => describe::artifact(broker, &job()?, &arguments),
        "work_start" => work::start(broker, &job()?).await,
        "work_step" => work::step(broker, &job()?, arguments, call_id, withdrawn).await,
        "work_verify" => work::verify(broker, &job()?, &arguments, call_id, withdrawn).await,
        "work_cancel" => work::cancel(broker, &job()?).await,
        "work_reconcile" => work::reconcile(broker, &job()?, withdrawn).await,
        "work_finish" => work::finish(broker, &job()?, &arguments).await,
        "contract_propose" => broker.inbox.propose(agent, arguments, &caller.proposing).await,
        "contract_get" => broker.inbox.show_contract(agent, &arguments).await,
        "contract_list" => broker.inbox.list_contracts(agent),
        "contract_archive" => broker.inbox.archive(agent, arguments.required("contract")),
        "ask_owner" => broker.inbox.ask_owner(agent, &arguments).await,
        "state" => state::serve(broker, agent, &arguments),
        other => Err(Refusal::new(
            Code::UnknownTool,
            format!("The broker does not serve {other}."),
            "Upgrade writ.",
        )),
    }
}
