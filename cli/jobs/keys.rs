//! `writ keys`: the public keys, and replacing the private ones.

use super::terminal::Terminal;
use crate::context::Context;
use anyhow::{Context as _, Result, bail};
use serde_json::json;
use std::process::ExitCode;
use writ_protocol::keys::KeyRing;
use writ_protocol::{issuing, operator};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the issuer's public key as PEM
    Show {
        /// Print the broker's key, which signs the journal, instead
        #[arg(long)]
        receipts: bool,
        /// Also print the retired keys, which verify history
        #[arg(long)]
        all: bool,
    },
    /// Replace both keys. Every grant ends; old receipts still verify
    Rotate {
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Show { receipts, all } => {
                let ring =
                    if receipts { context.layout.receipt_keys()? } else { context.layout.issuer_keys()? };
                let data = json!({ "id": ring.current.id(), "pem": ring.current, "retired": ring.retired });
                context.show(&data, || {
                    if all { ring.all().map(|key| key.to_pem()).collect() } else { ring.current.to_pem() }
                })
            }
            Self::Rotate { yes } => rotate(context, yes),
        }
    }
}

fn rotate(context: &Context, yes: bool) -> Result<ExitCode> {
    if let Some(mut terminal) = Terminal::open().filter(|_| !yes)
        && !terminal.agrees("Every grant will end, and must be signed again. Rotate the keys?")?
    {
        bail!("The keys were not rotated.");
    }
    let issuer: KeyRing = context.issuer(&issuing::Request::Rotate)?;
    let receipts: KeyRing = context
        .broker(&operator::Request::RotateKey)
        .context("the issuer's key was replaced, but not the broker's; run `writ keys rotate` again")?;
    let (issuer, receipts) = (issuer.current.id(), receipts.current.id());
    context.show(&json!({ "issuer": issuer, "receipts": receipts }), || {
        format!("The issuer's key is now {issuer}, and the receipt key {receipts}.\nEvery grant has ended: `writ grants renew JOB` signs one again.")
    })
}
