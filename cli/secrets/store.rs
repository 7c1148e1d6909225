//! `writ secret set`, `list` and `rm`.

use super::{copies, host_keys, say};
use crate::context::Context;
use crate::jobs::page::table;
use crate::roles::users;
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustix::termios::{self, LocalModes, OptionalActions};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use writ_operator::resolve::{certificates, programs};
use writ_operator::words;
use writ_protocol::net::Address;
use writ_protocol::operator::Request;
use writ_protocol::secret::{EXPIRY_WARNING, MAX_VALUE, Receiver, SecretInfo, SecretValue};
use writ_protocol::{Timestamp, later, text};
use zeroize::Zeroizing;

#[derive(clap::Args)]
pub struct Set {
    name: String,
    // Only so that a value given here meets an explanation, and is not printed back.
    #[arg(hide = true)]
    misplaced: Option<String>,
    #[command(flatten)]
    binding: Binding,
    /// Let jobs set this environment variable for the program that gets the secret
    #[arg(long, value_name = "VARIABLE")]
    env: Vec<String>,
    /// For an ssh key: pin its hosts to the public keys in this `.pub` or `known_hosts` file; can be repeated
    #[arg(long, value_name = "FILE")]
    host_key: Vec<PathBuf>,
    #[command(flatten)]
    copies: copies::Search,
}

#[derive(clap::Args)]
pub struct Binding {
    /// Who may receive it: an origin such as https://chat.example.com, a program, or ssh://HOST; can be repeated
    ///
    /// Beside a program, name all that it may reach with the secret: origins, HOST:PORT, unix:PATH or system.
    #[arg(long = "for", value_name = "ORIGIN_OR_PROGRAM")]
    receivers: Vec<String>,
    /// Let a service trust these certificates for the origin, instead of the system's
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

impl Binding {
    /// `--for` starts a new list. Without it, the rest is added to what the secret has.
    pub fn receivers(&self, old: Option<&SecretInfo>, variables: &[String]) -> Result<Vec<String>> {
        let mut all = match (old, self.receivers.as_slice()) {
            (None, []) => bail!("Say who may receive the secret, with `--for ORIGIN_OR_PROGRAM`."),
            (Some(old), []) => old.receivers.clone(),
            (_, given) => given.iter().map(|spelling| receiver(spelling)).collect::<Result<_>>()?,
        };
        let authority = read_ca(self.ca.as_deref())?.map(|pem| Receiver::authority(&pem).to_string());
        for more in variables.iter().map(|name| format!("env:{name}")).chain(authority) {
            more.parse::<Receiver>().map_err(|why| anyhow!("{why}."))?;
            all.retain(|known| *known != more);
            all.push(more);
        }
        Ok(all)
    }
}

pub fn read_ca(file: Option<&Path>) -> Result<Option<String>> {
    file.map(|file| certificates(file).with_context(|| format!("cannot use {}", file.display()))).transpose()
}

fn receiver(given: &str) -> Result<String> {
    let on_path = std::env::split_paths(writ_worker::PATH).map(|directory| directory.join(given));
    let found = on_path.filter(|_| !given.contains('/')).find(|path| programs::is_program(path));
    let receiver = found.as_deref().and_then(Path::to_str).unwrap_or(given).parse();
    let receiver = receiver.map_err(|why| anyhow!("Nothing was changed: {why}."))?;
    match &receiver {
        Receiver::Origin(origin) if !origin.tls && !origin.endpoint.host.is_loopback() => {
            say(&format!("warning: {origin} is not https, so the secret will travel unencrypted."));
        }
        Receiver::Program(path) if !programs::is_program(Path::new(path)) => {
            say(&format!("warning: there is no program {path} yet."));
        }
        Receiver::Program(path) if runs_anything(path) => say(&format!(
            "warning: {path} runs whatever its arguments say, so a job can make it give the secret away. \
             It is safer to bind the secret to a root-owned script."
        )),
        _ => {}
    }
    Ok(receiver.to_string())
}

fn runs_anything(program: &str) -> bool {
    let name =
        program.rsplit('/').next().unwrap_or_default().trim_end_matches(|c: char| c.is_numeric() || c == '.');
    "awk bash busybox dash env find git make node perl php python ruby sh xargs zsh"
        .split(' ')
        .any(|listed| listed == name)
}

pub fn find(context: &Context, name: &str) -> Result<Option<SecretInfo>> {
    Ok(context.broker::<Vec<SecretInfo>>(&Request::Secrets)?.into_iter().find(|secret| secret.name == name))
}

impl Set {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        ensure!(
            self.misplaced.is_none(),
            "Nothing was stored. Give the value on standard input: other users can see arguments, and \
             your shell keeps them in its history."
        );
        let receivers = self.binding.receivers(find(context, &self.name)?.as_ref(), &self.env)?;
        let receivers = host_keys::pin(receivers, &self.host_key)?;
        let is_ssh_key = receivers.iter().any(|receiver| receiver.starts_with("ssh://"));
        ensure!(
            !is_ssh_key || !io::stdin().is_terminal(),
            "Nothing was stored. Give the private key on standard input, with `< FILE`."
        );
        let value = read_value(&self.name)?;
        if is_ssh_key {
            writ_egress::ssh::private_key(value.expose())
                .map_err(|why| anyhow!("Nothing was stored: {why}."))?;
        }
        if let Some(Address { origin, .. }) = Address::parse(value.expose())
            && !receivers.iter().any(|receiver| *receiver == origin.to_string() || receiver.starts_with('/'))
        {
            say(
                "warning: the value is a URL at an origin that --for does not name, so no service can use it.",
            );
        }
        let request = Request::SetSecret { name: self.name, value: value.clone(), receivers };
        let info: SecretInfo = context.broker(&request)?;
        context.show(&info, || stored(&info))?;
        self.copies.run(context, &value)?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn stored(info: &SecretInfo) -> String {
    let verb = if info.generation == 1 { "Stored" } else { "Rotated" };
    text::visible(&format!(
        "{verb} `{}` (generation {}), for {}.",
        info.name,
        info.generation,
        receivers(info)
    ))
}

fn receivers(info: &SecretInfo) -> String {
    let short = |receiver: &String| match receiver.parse() {
        Ok(Receiver::Authority(_)) => text::clip(receiver, 22),
        Ok(Receiver::HostKey(_, key)) if let Ok(key) = ssh_key::PublicKey::from_openssh(&key) => {
            format!("host key {}", key.fingerprint(ssh_key::HashAlg::Sha256))
        }
        _ => receiver.clone(),
    };
    text::visible(&info.receivers.iter().map(short).collect::<Vec<_>>().join(", "))
}

fn read_value(name: &str) -> Result<SecretValue> {
    // Room for a line end and one byte too many, so that the buffer never moves and leaves a copy.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_VALUE + 3));
    if io::stdin().is_terminal() {
        type_unseen(&format!("Value for `{}` (not shown): ", text::visible(name)), &mut bytes)?;
    } else {
        io::stdin().take(MAX_VALUE as u64 + 3).read_to_end(&mut bytes)?;
    }
    let line = bytes.strip_suffix(b"\n").map_or(&bytes[..], |line| line.strip_suffix(b"\r").unwrap_or(line));
    ensure!(!line.is_empty(), "Nothing was stored: no value came on standard input.");
    ensure!(
        line.len() <= MAX_VALUE,
        "Nothing was stored: a secret is at most {}.",
        text::size(MAX_VALUE as u64)
    );
    let value = str::from_utf8(line).ok().context("Nothing was stored: a secret must be UTF-8 text.")?;
    Ok(SecretValue::new(value.to_owned()))
}

/// Reads keys itself, so that Ctrl-C cannot leave the terminal without echo.
fn type_unseen(prompt: &str, line: &mut Vec<u8>) -> Result<()> {
    let usual = termios::tcgetattr(io::stdin())?;
    let mut unseen = usual.clone();
    unseen.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &unseen)?;
    let _ = io::stderr().write_all(prompt.as_bytes());
    for key in io::stdin().lock().bytes().map_while(Result::ok) {
        match key {
            b'\n' | b'\r' | 0x04 => break,
            0x03 => {
                line.clear();
                break;
            }
            0x15 => line.clear(),
            0x08 | 0x7f => while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
            _ if line.len() <= MAX_VALUE => line.push(key),
            _ => {}
        }
    }
    say("");
    // Flushing keeps further pasted lines from reaching the shell.
    Ok(termios::tcsetattr(io::stdin(), OptionalActions::Flush, &usual)?)
}

pub fn list(context: &Context) -> Result<ExitCode> {
    let (all, now) = (context.broker::<Vec<SecretInfo>>(&Request::Secrets)?, writ_ipc::clock::now());
    let row = |secret: &SecretInfo| {
        vec![
            secret.name.clone(),
            users::name(secret.owner),
            secret.generation.to_string(),
            state(secret, now),
            receivers(secret),
        ]
    };
    context.show(&all, || match all.as_slice() {
        [] => "No secrets. Add one with `writ secret set NAME --for ORIGIN_OR_PROGRAM`.".to_owned(),
        _ => table(&["NAME", "OWNER", "GENERATION", "STATE", "FOR"], all.iter().map(row)).join("\n"),
    })
}

fn state(info: &SecretInfo, now: Timestamp) -> String {
    match info.login.as_ref().map(|login| login.expires_at) {
        _ if info.generation == 0 => "damaged: remove it and set it again".to_owned(),
        _ if info.disabled => "signed out, revocation not confirmed".to_owned(),
        None => format!("set {}", words::relative(info.set_at, now)),
        Some(end) if end <= now => format!("expired {}: sign in again", words::relative(end, now)),
        Some(end) if end <= later(now, EXPIRY_WARNING) => {
            format!("expires {}: sign in again", words::relative(end, now))
        }
        Some(end) if info.login.as_ref().is_some_and(|login| login.refresh) => {
            format!("renewed as needed, expires {}", words::relative(end, now))
        }
        Some(end) => format!("expires {}", words::relative(end, now)),
    }
}

pub fn remove(context: &Context, name: String) -> Result<ExitCode> {
    let signed_in = find(context, &name)?.is_some_and(|secret| secret.login.is_some());
    context.broker::<()>(&Request::RemoveSecret { name: name.clone() })?;
    let caveat = if signed_in { " It was not revoked: the server may still accept it." } else { "" };
    context
        .show(&serde_json::json!({ "removed": name }), || format!("Removed {}.{caveat}", text::quote(&name)))
}
