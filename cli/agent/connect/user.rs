//! Whose hosts a command is about. It reads and writes their files only as that user.

use crate::context::Context;
use anyhow::{Context as _, Result, bail, ensure};
use nix::unistd::{self, Gid, Uid};
use std::path::PathBuf;
use writ_protocol::instance::{Agent, Instance};
use writ_protocol::text;

pub struct User {
    pub name: String,
    pub home: Option<PathBuf>,
}

impl User {
    /// Root becomes the agent for good. The agent controls every path below its home, so root must not follow its links.
    pub fn assume(context: &Context, wanted: Option<&str>) -> Result<Self> {
        let (layout, me) = (&context.layout, Uid::effective());
        // In a container, the broker alone knows who this is.
        if layout.is_socket_only() {
            ensure!(wanted.is_none(), "In a container, leave --agent out, and run this as the agent's user.");
            if me.is_root() {
                super::call(context, "work_list", serde_json::json!({})).context("Nothing was changed")?;
            }
            return Ok(Self {
                name: account(me).map_or(me.to_string(), |account| account.name),
                home: own_home(),
            });
        }
        let instance = layout.instance()?;
        let is_me = |agent: &Agent| layout.uid_here(&instance, agent.uid) == me.as_raw();
        let agent = choose(&instance, wanted, instance.agents.iter().find(|agent| is_me(agent)))?;
        if is_me(agent) {
            return Ok(Self { name: agent.name.clone(), home: own_home() });
        }
        ensure!(
            me.is_root(),
            "The host's files belong to the agent. Run this as `{}`, or with sudo.",
            agent.name
        );
        Ok(Self { name: agent.name.clone(), home: change_to(agent)? })
    }
}

pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn account(uid: Uid) -> Option<unistd::User> {
    unistd::User::from_uid(uid).ok().flatten()
}

fn own_home() -> Option<PathBuf> {
    variable("HOME").or_else(|| Some(account(Uid::effective())?.dir))
}

fn choose<'a>(instance: &'a Instance, wanted: Option<&str>, me: Option<&'a Agent>) -> Result<&'a Agent> {
    let names = || instance.agents.iter().map(|agent| agent.name.as_str());
    match (wanted, me, instance.agents.as_slice()) {
        (Some(name), _, agents) => agents.iter().find(|agent| agent.name == name).with_context(|| {
            format!("There is no agent {}. {}", text::quote(name), text::choices(name, names()))
        }),
        (None, Some(agent), _) | (None, None, [agent]) => Ok(agent),
        _ => bail!("Say whose host this is, with --agent NAME. {}", text::choices("", names())),
    }
}

/// Returns the agent's home.
fn change_to(agent: &Agent) -> Result<Option<PathBuf>> {
    let uid = Uid::from_raw(agent.uid);
    let account = account(uid);
    let gid = account.as_ref().map_or(Gid::from_raw(agent.uid), |account| account.gid);
    let change = || {
        match account.as_ref().and_then(|account| std::ffi::CString::new(account.name.as_str()).ok()) {
            Some(name) => unistd::initgroups(&name, gid)?,
            None => unistd::setgroups(&[])?,
        }
        unistd::setgid(gid).and_then(|()| unistd::setuid(uid))
    };
    change().with_context(|| format!("Cannot become `{}`", agent.name))?;
    let theirs = |home: &PathBuf| nix::sys::stat::stat(home).is_ok_and(|status| status.st_uid == agent.uid);
    Ok(account.map(|account| account.dir).or_else(|| variable("HOME").filter(theirs)))
}
