//! `writ install`. Every stage can be repeated, so running it again mends an interrupted run.

use super::doctor::access::Person;
use super::doctor::finding::{Finding, Level};
use super::doctor::kernel::Kernel;
use super::{accounts, doctor, package, page_units, self_test, system};
use crate::context::{Context, print};
use crate::roles::directory;
use crate::roles::users::{add_agent, add_operator, sudoer};
use anyhow::{Context as _, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_ipc::{Layout, random};
use writ_protocol::instance::{Agent, Instance, Users};

#[derive(clap::Args)]
pub struct Install {
    /// The user that an agent runs as; needed the first time, and may be repeated
    #[arg(long, value_name = "USER")]
    agent: Vec<String>,
    /// A user who may approve jobs without sudo; may be repeated
    #[arg(long, value_name = "USER")]
    operator: Vec<String>,
    /// How many distinct operators must approve each grant
    #[arg(long, value_name = "N")]
    approvers: Option<u32>,
    /// An HTTP proxy for all that steps send out, as http://HOST:PORT; `none` removes it
    #[arg(long, value_name = "URL", value_parser = parse_proxy)]
    proxy: Option<String>,
}

fn parse_proxy(url: &str) -> Result<String, &'static str> {
    if url == "none" { Ok(url.to_owned()) } else { crate::operate::config::proxy(url) }
}

impl Install {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let layout = &context.layout;
        if self.agent.is_empty() && !layout.instance_file().exists() {
            let message = "name the user that the agent runs as: writ install --agent USER\n";
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
        }
        let say = |line: &str| if context.json { Ok(()) } else { print(line) };
        let find =
            |users: &[String]| users.iter().map(|user| accounts::find(user)).collect::<Result<Vec<_>>>();
        let (agents, operators) = (find(&self.agent)?, find(&self.operator)?);
        check_people(&agents, &operators)?;
        system::require_control(layout, "install")?;
        let old = directory::load(layout)?;
        check_machine(layout, old.as_ref())?;

        let (prefix, new_files) = place_files()?;
        let executable = prefix.join(package::EXECUTABLE);
        say(&format!("executable  {}", executable.display()))?;

        system::output(system::command("systemd-sysusers").arg(prefix.join(package::SYSUSERS)))?;
        let users = choose_users(old.as_ref())?;
        match old {
            None => directory::ensure(layout, &Instance::new(random::id('i'), users))?,
            Some(old) if old.users != users => hand_over(layout, users)?,
            Some(_) => {}
        }
        let instance = directory::change(layout, |instance| {
            instance.users = users;
            if let Some(web) = &mut instance.web {
                web.account = page_units::account()?;
            }
            instance.approvers = self.approvers.unwrap_or(instance.approvers);
            if let Some(proxy) = self.proxy {
                instance.proxy = Some(proxy).filter(|proxy| proxy != "none");
            }
            for Person { name, uid, .. } in &agents {
                add_agent(instance, Agent { name: name.clone(), uid: *uid });
            }
            operators.iter().for_each(|operator| add_operator(instance, operator.uid));
            Ok(())
        })?;
        say(&format!("instance    {} in {}", instance.id, layout.root().display()))?;

        let restarted = start_services(&executable, new_files)?;
        let how = if restarted { "started" } else { "unchanged, left running" };
        say(&format!("services    writ-issuer and writ-broker: {how}"))?;
        page_units::apply(instance.web.as_ref())?;

        let people: Vec<_> = instance.agents.iter().map(|agent| Person::with_uid(agent.uid)).collect();
        let first = instance.agents.first().context("There is no agent yet. Add --agent USER.")?;
        agents.iter().try_for_each(|agent| self_test::call_as(&executable, agent))?;
        if instance.require_passkey {
            say("self-test   no step was run, as only a passkey could sign for it")?;
        } else {
            self_test::run_step(&executable, &first.name)?;
            say("self-test   a signed step ran in its sandbox")?;
        }

        let mut findings = doctor::examine(context, None);
        findings.retain(|finding| finding.level != Level::Ok);
        let report = serde_json::json!({
            "ok": true, "instance": instance.id, "executable": executable, "restarted": restarted,
            "agents": instance.agents, "operators": instance.operators, "findings": findings,
        });
        context.show(&report, || advice(&instance, &people, &findings))
    }
}

fn check_people(agents: &[Person], operators: &[Person]) -> Result<()> {
    for Person { name, .. } in agents.iter().chain(operators) {
        let ours = accounts::ALL.contains(&name.as_str());
        ensure!(!ours, "{name} is one of writ's own accounts. Name another user.");
    }
    ensure!(
        agents.iter().all(|agent| agent.uid != 0),
        "root cannot be an agent: it could approve its own jobs. Run the agent as another user."
    );
    let is_agent = |uid| agents.iter().any(|agent| agent.uid == uid);
    if let Some(Person { name, .. }) = operators.iter().find(|operator| is_agent(operator.uid)) {
        bail!(
            "{name} cannot be both an agent and an operator: the agent could approve its own jobs. \
             Leave out --operator and approve with sudo, or give the agent a user of its own."
        );
    }
    Ok(())
}

fn check_machine(layout: &Layout, old: Option<&Instance>) -> Result<()> {
    ensure!(
        !old.is_some_and(Instance::is_single_user),
        "{} holds a single-user instance, whose keys its agent could read. Move it away first.",
        layout.root().display()
    );
    let findings = doctor::examine_machine(layout, &Kernel::observe(), Some(false));
    let problems: Vec<_> =
        findings.iter().filter(|finding| finding.is_problem()).map(Finding::words).collect();
    ensure!(
        problems.is_empty(),
        "This machine cannot run steps, so nothing was installed.\n{}",
        problems.join("\n")
    );
    Ok(())
}

/// The prefix that this executable is installed under, and whether any file there changed.
fn place_files() -> Result<(PathBuf, bool)> {
    let (packaged, local) = (Path::new(package::PACKAGED), Path::new(package::LOCAL));
    let is_packaged = system::same_file(Path::new("/proc/self/exe"), &packaged.join(package::EXECUTABLE));
    let placed = if is_packaged && package::is_under(package::PACKAGED) {
        // An earlier copy would come first, both for systemd and in the shell.
        let superseded = package::is_under(package::LOCAL);
        if superseded {
            package::remove(local)?;
        }
        (packaged.to_owned(), superseded)
    } else {
        (local.to_owned(), package::write(local)?)
    };
    let executable = placed.0.join(package::EXECUTABLE);
    if let Some(other) =
        system::service_executable().filter(|running| !system::same_file(running, &executable))
    {
        bail!(
            "systemd would run {} in place of {}. Remove it, and run this again.",
            other.display(),
            executable.display()
        );
    }
    Ok(placed)
}

fn choose_users(old: Option<&Instance>) -> Result<Users> {
    let (issuer, broker) = (accounts::service(accounts::ISSUER)?, accounts::service(accounts::BROKER)?);
    ensure!(
        issuer.uid != broker.uid,
        "{} and {} share a uid. Delete both, and run this again.",
        accounts::ISSUER,
        accounts::BROKER
    );
    // Caches belong to the uids of their jobs, so the range never moves.
    if let Some(Users::Separate { first_worker, workers, .. }) = old.map(|instance| instance.users) {
        return Ok(Users::Separate { issuer, broker, first_worker, workers });
    }
    let first_worker = accounts::free_range(&accounts::taken()).context(
        "No range of user ids is free for steps. Narrow the ranges in /etc/subuid and /etc/subgid.",
    )?;
    Ok(Users::Separate { issuer, broker, first_worker, workers: accounts::WORKERS })
}

/// Data from another machine, or from `writ up`, belongs to other uids than the accounts have.
fn hand_over(layout: &Layout, users: Users) -> Result<()> {
    let Users::Separate { issuer, broker, .. } = users else { return Ok(()) };
    system::systemctl("daemon-reload", &[])?;
    system::systemctl("stop", &system::UNITS)?;
    let places = [
        (layout.issuer_private(), issuer),
        (layout.issuer_public(), issuer),
        (layout.broker_private(), broker),
        (layout.broker_public(), broker),
    ];
    for (path, owner) in places.iter().filter(|(path, _)| path.exists()) {
        system::output(
            system::command("chown").arg("-hR").arg(format!("+{}:+{}", owner.uid, owner.gid)).arg(path),
        )?;
    }
    Ok(())
}

/// A restart ends running steps, so services that are up to date are left alone.
fn start_services(executable: &Path, new_files: bool) -> Result<bool> {
    system::systemctl("daemon-reload", &[])?;
    // The links of an earlier installation may lead to the other prefix.
    system::systemctl("reenable", &system::UNITS)?;
    let stale: Vec<_> =
        system::UNITS.into_iter().filter(|unit| new_files || !system::runs(unit, executable)).collect();
    for unit in &stale {
        // This fails only for a unit that is not loaded, which has no failures to count.
        let _ = system::systemctl("reset-failed", &[unit]);
        if system::systemctl("restart", &[unit]).is_err() {
            let log =
                system::output(system::command("journalctl").args(["-n", "10", "-o", "cat", "-u", unit]));
            bail!("{unit} did not start. The end of its log:\n{}", log?);
        }
    }
    Ok(!stale.is_empty())
}

fn advice(instance: &Instance, agents: &[Person], findings: &[Finding]) -> String {
    let names =
        |people: &[Person]| people.iter().map(|person| person.name.as_str()).collect::<Vec<_>>().join(", ");
    let operators: Vec<_> = [0].iter().chain(&instance.operators).map(|&uid| Person::with_uid(uid)).collect();
    let mut words = format!("agents      {}\noperators   {}\n", names(agents), names(&operators));
    let caller = sudoer();
    if let Some(own) = agents.iter().find(|agent| Some(agent.uid) == caller && !instance.require_passkey) {
        words += &format!(
            "\nThe agent runs as your own login, {}, so writ cannot tell you from it. Approve with sudo:\n\
             `sudo -k writ authorize writ.toml`, where -k keeps sudo from remembering your password.\n\
             The agent's own shell can still change all that you can, your shell's start-up files too.\n\
             A user of its own closes that gap. To approve from a phone instead, see `writ web enable`.\n",
            own.name
        );
    }
    if !findings.is_empty() {
        words += &format!("\n{}", findings.iter().map(|finding| finding.words() + "\n").collect::<String>());
    }
    let sudo = if caller.is_some_and(|uid| !instance.is_approver(uid)) { "sudo " } else { "" };
    words
        + &format!("\nwrit is installed. Next, in a project: writ init, then {sudo}writ authorize writ.toml")
}
