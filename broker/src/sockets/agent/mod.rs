//! The agent's socket: who is calling, what its mode allows, and one line for each tool.

mod artifacts;
mod commands;
mod cures;
mod describe;
mod fit;

mod results;
mod state;
mod status;
mod work;

pub use commands::Connection;

use crate::Result;
use crate::decisions::grants::agent_revoked;
use crate::journal::Subject;
use crate::records::{AgentRecord, JobRecord, push_recent};
use crate::sockets::Broker;
use serde_json::{Value, json};
use std::cell::Cell;
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio::time::Instant;
use writ_ipc::clock;
use writ_protocol::amendment::PATH_PARAMS;
use writ_protocol::audit::Audit;
use writ_protocol::report::{Mode, Refused, name_of};
use writ_protocol::tools::arguments::WorkStep;
use writ_protocol::tools::results::ToolResult;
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
    pub uid: u32,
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

    pub async fn call(&self, broker: &'static Broker, mut call: Call, connection: &Connection) -> Value {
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
        let paths: Vec<String> = match &admitted {
            Ok(Arguments::WorkStep(WorkStep { params: Some(params), .. })) => PATH_PARAMS
                .iter()
                .filter_map(|name| Some(text::clip(params.get(*name)?.as_str()?, 4096)))
                .collect(),
            _ => Vec::new(),
        };
        let result = match admitted {
            Ok(arguments) => dispatch(broker, self, &agent, &call, arguments, connection).await,
            Err(why) => Err(why),
        };
        let mut result = result.unwrap_or_else(ToolResult::from);
        if let Some(job) = &job {
            cures::attach(broker, &agent.name, job, &paths, &mut result);
        }
        if let ToolResult::Refused(refused) = &result
            && !refused.ran
        {
            // A refusal that cannot be recorded is a refusal all the same.
            let _ = self.record(broker, &agent, job.as_deref(), &call.tool, refused);
        }
        fit::fit(json!(result))
    }

    fn record(
        &self,
        broker: &Broker,
        agent: &AgentRecord,
        job: Option<&str>,
        tool: &str,
        result: &writ_protocol::tools::results::Refused,
    ) -> Result<()> {
        let (left, then) = self.allowance.get();
        let left = REFUSAL_BURST.min(left + then.elapsed().as_secs_f64());
        if left < 1.0 {
            self.unrecorded.update(|count| count + 1);
            return Ok(());
        }
        self.allowance.set((left - 1.0, Instant::now()));
        let (code, message) = (result.code, text::clip(&result.message, 300));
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
    if call.streams && !matches!(&arguments, Err(_) | Ok(Arguments::WorkStep(_))) {
        return Err(Refusal::new(
            Code::InvalidRequest,
            "Only a command in the shell has streams.",
            "Use `writ sh`.",
        ));
    }
    let writes_state = matches!(&arguments, Ok(Arguments::State(state)) if !state.action.only_reads());
    for mode in [agent.mode, call.mode] {
        if !tool.allows(mode) || (writes_state && mode != Mode::Full) {
            let message =
                format!("An agent in `{}` mode may not make this call to {}.", name_of(mode), tool.name);
            return Err(Refusal::new(Code::NotPermitted, message, "Only the operator can change the mode."));
        }
    }
    if agent.paused
        && (writes_state
            || matches!(tool.name, "work_request" | "contract_propose" | "contract_archive" | "ask_owner"))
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
    connection: &Connection,
) -> Result<ToolResult> {
    let (agent, inbox, withdrawn) = (agent.name.as_str(), broker.inbox, &connection.withdrawn);
    let job = |id: &str| -> Result<JobRecord> {
        let key = broker.journal.job_of(agent, id)?.key;
        broker.work.catch_up(&key)?;
        broker.journal.get(&key)
    };
    let contract = |described| ToolResult::Contract(Box::new(described));
    let call_id = call.call_id.as_deref().map(|id| text::clip(id, 200));
    match arguments {
        Arguments::WorkList(given) => describe::list(broker, agent, &given),
        Arguments::WorkPrepare(given) => describe::prepare(broker, &job(&given.job)?, given.step.as_deref()),
        Arguments::WorkStatus(given) => status::status(broker, &job(&given.job)?.key, &given).await,
        Arguments::WorkArtifactRead(given) => artifacts::read(broker, &job(&given.job)?, &given),
        Arguments::WorkStart(given) => work::start(broker, &job(&given.job)?).await,
        Arguments::WorkStep(given) => work::step(broker, &job(&given.job)?, given, call_id, connection).await,
        Arguments::WorkVerify(given) => {
            work::verify(broker, &job(&given.job)?, &given, call_id, withdrawn).await
        }
        Arguments::WorkCancel(given) => work::cancel(broker, &job(&given.job)?).await,
        Arguments::WorkReconcile(given) => work::reconcile(broker, &job(&given.job)?, withdrawn).await,
        Arguments::WorkFinish(given) => work::finish(broker, &job(&given.job)?, &given, withdrawn).await,
        Arguments::WorkRequest(given) => {
            inbox.request(&job(&given.job)?, given, &caller.proposing).await.map(ToolResult::Request)
        }
        Arguments::ContractPropose(given) => {
            inbox.propose(agent, given, &caller.proposing).await.map(contract)
        }
        Arguments::ContractGet(given) => inbox.show_contract(agent, &given).await.map(contract),
        Arguments::ContractList(_) => inbox.list_contracts(agent).map(ToolResult::ContractList),
        Arguments::ContractArchive(given) => inbox.archive(agent, &given.contract).map(contract),
        Arguments::AskOwner(given) => inbox.ask_owner(agent, &given).await.map(ToolResult::Question),
        Arguments::State(given) => state::serve(broker, agent, given),
    }
}
