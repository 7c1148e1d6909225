//! `writ agents`: who may call the broker, and for how much.

use crate::context::Context;
use crate::jobs::page;
use crate::roles::{directory, users};
use anyhow::Result;
use std::process::ExitCode;
use writ_operator::words::relative;
use writ_protocol::operator::{AgentChange, Request};
use writ_protocol::report::{AgentReport, Mode, name_of};
use writ_protocol::text;

#[derive(clap::Subcommand)]
pub enum Agents {
    /// Let a user call the broker as an agent (needs root)
    Add {
        #[arg(value_name = "USER_OR_UID")]
        user: String,
        /// `full`, `runner` or `observer` [default: full]
        #[arg(long)]
        mode: Option<Mode>,
    },
    /// Show each agent's mode, grants and last call
    List,
    /// Set the most that an agent may ask for
    Mode {
        name: String,
        /// `full`; `runner` for granted jobs and questions only; `observer` for tools that change nothing
        mode: Mode,
    },
    /// End an agent's running steps and refuse new ones
    Pause { name: String },
    /// Lift an agent's pause
    Resume { name: String },
    /// End an agent's grants and refuse all its calls
    Revoke { name: String },
    /// Void an agent's grants by starting a new generation; also lifts a revocation
    Rotate { name: String },
}

impl Agents {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (name, change) = match self {
            Self::Add { user, mode } => return add(context, &user, mode),
            Self::List => {
                let agents: Vec<AgentReport> = context.broker(&Request::Agents)?;
                return context.show(&agents, || table(&agents));
            }
            Self::Mode { name, mode } => (name, AgentChange::Mode(mode)),
            Self::Pause { name } => (name, AgentChange::Pause),
            Self::Resume { name } => (name, AgentChange::Resume),
            Self::Revoke { name } => (name, AgentChange::Revoke),
            Self::Rotate { name } => (name, AgentChange::Rotate),
        };
        let agent: AgentReport = context.broker(&Request::ChangeAgent { name, change })?;
        context.show(&agent, || table(std::slice::from_ref(&agent)))
    }
}

fn add(context: &Context, user: &str, mode: Option<Mode>) -> Result<ExitCode> {
    let agent = users::find(user)?;
    let instance = directory::change(&context.layout, |instance| {
        users::add_agent(instance, agent.clone());
        // The mode comes first, or the agent would for a moment have more than was meant.
        if let Some(mode) = mode {
            users::check(instance)?;
            let name = instance.agent(agent.uid).unwrap_or(&agent).name.clone();
            context.broker::<()>(&Request::PresetMode { name, mode })?;
        }
        Ok(())
    })?;
    writ_ipc::fault::point("cli.agent_added");
    let agent = instance.agent(agent.uid).unwrap_or(&agent);
    context.show(agent, || {
        let name = text::visible(&agent.name);
        format!(
            "{name} (uid {}) is an agent. Give it a job with `agent = \"{name}\"` in the job file.",
            agent.uid
        )
    })
}

fn table(agents: &[AgentReport]) -> String {
    let now = writ_ipc::clock::now();
    let row = |agent: &AgentReport| {
        let state = if agent.revoked {
            "revoked"
        } else if agent.paused {
            "paused"
        } else {
            "active"
        };
        vec![
            agent.name.clone(),
            agent.uid.to_string(),
            name_of(agent.mode),
            state.to_owned(),
            agent.generation.to_string(),
            agent.live_grants.to_string(),
            agent.next_expiry.map_or("-".to_owned(), |at| relative(at, now)),
            agent.last_seen.map_or("never".to_owned(), |at| relative(at, now)),
        ]
    };
    let heads = ["NAME", "UID", "MODE", "STATE", "GENERATION", "GRANTS", "NEXT EXPIRY", "LAST SEEN"];
    page::table(&heads, agents.iter().map(row)).join("\n")
}
