//! `writ passkey`: add, list and rm.

use crate::context::Context;
use crate::jobs::page;
use crate::operate::style;
use crate::roles::users;
use anstyle::{AnsiColor, Style};
use anyhow::{Context as _, Result, bail};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde_json::json;
use std::process::ExitCode;
use writ_operator::words::{self, relative};
use writ_protocol::issuing::Request;
use writ_protocol::passkey::{INVITATION_LIFETIME, Passkey};
use writ_protocol::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a link that enrols one passkey, and its QR code
    ///
    /// Whoever opens the link first can approve as that operator, so show it to nobody else.
    Add {
        /// Whose it will be [default: you; under sudo, root unless you are an operator]
        #[arg(long, value_name = "USER_OR_UID")]
        operator: Option<String>,
    },
    /// Show each passkey, and when it was last used
    List,
    /// Remove a passkey, which also signs it out
    Rm {
        /// Its id, or its name if no other has that
        passkey: String,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Add { operator } => add(context, operator.as_deref()),
            Self::List => {
                let passkeys = context.layout.passkeys()?.passkeys;
                context.show(&passkeys, || table(&passkeys))
            }
            Self::Rm { passkey } => {
                let removed: Passkey =
                    context.issuer(&Request::RemovePasskey { id: id_of(context, passkey)? })?;
                context.show(&removed, || {
                    let name = text::quote(&removed.name);
                    format!(
                        "Removed {name} ({}). What it approved stands: see `writ grants list`.",
                        removed.id
                    )
                })
            }
        }
    }
}

fn add(context: &Context, operator: Option<&str>) -> Result<ExitCode> {
    let instance = context.layout.instance()?;
    let operator = match operator {
        Some(user) => users::find(user)?.uid,
        None => users::sudoer()
            .filter(|&uid| instance.is_approver(uid))
            .unwrap_or(nix::unistd::geteuid().as_raw()),
    };
    let token: String = context.issuer(&Request::Invite { operator })?;
    let link = instance
        .link(&writ_protocol::page::enrolment(&token))
        .context("The page has just been enabled. Try again.")?;
    let code = qr_code(&link)?;
    context.show(&json!({ "link": link, "operator": operator, "expires_in": INVITATION_LIFETIME }), || {
        let (whose, lifetime) = (text::visible(&words::user(operator)), text::duration(INVITATION_LIFETIME));
        format!("{code}\n{link}\n\nOpen this on the device that is to approve as {whose}. It works once, for {lifetime}.")
    })
}

/// With colour it is black on white on any terminal. Without, it is drawn for a dark one.
fn qr_code(link: &str) -> Result<String> {
    let code = QrCode::with_error_correction_level(link, EcLevel::L)?;
    let drawn = code.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build();
    let style = match style::colour(&std::io::stdout()) {
        true => {
            Style::new().fg_color(Some(AnsiColor::BrightWhite.into())).bg_color(Some(AnsiColor::Black.into()))
        }
        false => Style::new(),
    };
    Ok(drawn.lines().map(|line| format!("{style}{line}{style:#}\n")).collect())
}

fn id_of(context: &Context, given: String) -> Result<String> {
    let enrolled = context.layout.passkeys()?;
    let named: Vec<_> = enrolled.passkeys.iter().filter(|passkey| passkey.name == given).collect();
    match named.as_slice() {
        _ if enrolled.has(&given) => Ok(given),
        [] => Ok(given),
        [only] => Ok(only.id.clone()),
        _ => {
            bail!("Several passkeys are named {}. Give an id from `writ passkey list`.", text::quote(&given))
        }
    }
}

fn table(passkeys: &[Passkey]) -> String {
    if passkeys.is_empty() {
        return "There are no passkeys. `writ passkey add` enrols one.".to_owned();
    }
    let now = writ_ipc::clock::now();
    let row = |passkey: &Passkey| {
        vec![
            passkey.id.clone(),
            passkey.name.clone(),
            words::user(passkey.operator),
            relative(passkey.enrolled_at, now),
            passkey.last_used.map_or("never".to_owned(), |at| relative(at, now)),
        ]
    };
    page::table(&["ID", "NAME", "OPERATOR", "ENROLLED", "LAST USED"], passkeys.iter().map(row)).join("\n")
}
