//! `writ config`: the settings in instance.json.

use crate::context::Context;
use crate::roles::{directory, users};
use anyhow::{Result, ensure};
use std::process::ExitCode;
use writ_protocol::instance::Instance;
use writ_protocol::jobfile;
use writ_protocol::net::Address;
use writ_protocol::text;

#[derive(clap::Args, Default, PartialEq)]
pub struct Config {
    /// Let this user approve jobs and run the operator's commands
    #[arg(long, value_name = "USER_OR_UID")]
    add_operator: Vec<String>,
    /// Take that away; the grants that they approved stay until you revoke them
    #[arg(long, value_name = "USER_OR_UID")]
    remove_operator: Vec<String>,
    /// How many distinct operators must approve each new grant
    #[arg(long, value_name = "N")]
    approvers: Option<u32>,
    /// How long output and undo data outlive their attempt, such as `30d`
    #[arg(long, value_name = "SPAN", value_parser = jobfile::duration)]
    retention: Option<u64>,
    /// Send all that steps send through this HTTP proxy
    #[arg(long, value_name = "URL", value_parser = proxy)]
    proxy: Option<String>,
    /// Let steps connect directly
    #[arg(long, conflicts_with = "proxy")]
    no_proxy: bool,
    /// Let only passkeys approve, on the page. An agent's user may then be an operator too
    #[arg(long)]
    require_passkey: bool,
    /// Let operators approve at a terminal again
    #[arg(long, conflicts_with = "require_passkey")]
    no_require_passkey: bool,
}

impl Config {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let instance = match self == Self::default() {
            true => context.layout.instance()?,
            false => directory::change(&context.layout, |instance| self.apply(instance))?,
        };
        let is_stuck = instance.require_passkey && context.layout.passkeys()?.passkeys.is_empty();
        context.show(&instance, || match is_stuck {
            true => {
                words(&instance)
                    + "\nNothing can be approved until a passkey is enrolled: `sudo writ passkey add`."
            }
            false => words(&instance),
        })
    }

    fn apply(self, instance: &mut Instance) -> Result<()> {
        for user in &self.add_operator {
            users::add_operator(instance, users::find(user)?.uid);
        }
        for user in &self.remove_operator {
            let uid = users::find(user)?.uid;
            ensure!(
                instance.operators.contains(&uid),
                "{} is not among the operators that were added.",
                text::quote(user)
            );
            instance.operators.retain(|&operator| operator != uid);
        }
        instance.approvers = self.approvers.unwrap_or(instance.approvers);
        instance.retention = self.retention.unwrap_or(instance.retention);
        if self.require_passkey || self.no_require_passkey {
            instance.require_passkey = self.require_passkey;
        }
        if self.proxy.is_some() || self.no_proxy {
            instance.proxy = self.proxy;
        }
        Ok(())
    }
}

pub fn proxy(given: &str) -> Result<String, &'static str> {
    match Address::parse(given) {
        Some(address) if address.login.is_some() => {
            Err("every user can read this setting, so it cannot hold a login")
        }
        Some(address) if !address.origin.tls && address.path == "/" => Ok(address.origin.to_string()),
        _ => Err("write it as `http://HOST:PORT`"),
    }
}

fn words(instance: &Instance) -> String {
    let always = if instance.is_single_user() { instance.broker().uid } else { 0 };
    let operators: Vec<String> =
        [always].iter().chain(&instance.operators).map(|&uid| users::name(uid)).collect();
    let agents: Vec<&str> = instance.agents.iter().map(|agent| agent.name.as_str()).collect();
    let rows = [
        ("instance", instance.id.clone()),
        ("users", if instance.is_single_user() { "single-user mode" } else { "separate" }.to_owned()),
        ("agents", agents.join(", ")),
        ("operators", operators.join(", ")),
        ("approvers", instance.approvers.to_string()),
        ("retention", text::duration(instance.retention)),
        ("proxy", instance.proxy.clone().unwrap_or("none".to_owned())),
        ("page", instance.link("").unwrap_or("off".to_owned())),
        ("passkey", if instance.require_passkey { "required" } else { "not required" }.to_owned()),
    ];
    rows.iter().map(|(label, value)| format!("{label:<10} {}\n", text::visible(value))).collect()
}
