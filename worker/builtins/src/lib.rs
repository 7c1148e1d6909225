//! The built-in file steps. They run inside the sandbox, on the view, and are trusted no more than
//! any other step: what they change is judged again before it is committed.

mod change;
mod encoding;
mod look;
pub mod patch;
mod patching;
mod search;
mod twins;
mod view;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use view::View;
use writ_protocol::builtin::Builtin;
use writ_protocol::job::Job;
use writ_protocol::params::Values;
use writ_protocol::{Code, Digest, Refusal, text};

/// The most bytes that [`run`] gives.
pub const MAX_REPORT: usize = 1 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub output: String,
    pub fields: Map<String, Value>,
}

/// Does the step, and gives what [`Report::parse`] reads.
pub fn run(builtin: Builtin, params: &Values, job: &Job) -> Vec<u8> {
    let params = Params(params);
    let result = View::new(job, builtin).and_then(|view| match builtin {
        Builtin::Read => look::read(&view, params),
        Builtin::List => look::list(&view, params),
        Builtin::Search => search::search(&view, params, &job.limits),
        Builtin::Write => change::write(&view, params),
        Builtin::Edit => change::edit(&view, params),
        Builtin::Patch => patching::patch(&view, params),
        Builtin::Move => change::rename(&view, params),
        Builtin::Delete => change::delete(&view, params),
    });
    text::json(&result).into_bytes()
}

impl Report {
    /// Reads what came out of the sandbox. Nothing in it can pass for the word of another part of writ.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        const CODES: [Code; 5] =
            [Code::PathDenied, Code::Conflict, Code::NotFound, Code::InvalidParams, Code::LimitReached];
        let known = |(name, value): (&String, &Value)| match name.as_str() {
            "digest" => value.as_str().is_some_and(|digest| digest.parse::<Digest>().is_ok()),
            "size" | "lines" | "next_offset" | "matches" => value.is_u64(),
            "binary" | "truncated" => value.is_boolean(),
            "encoding" => value.as_str().is_some_and(|name| encoding::NAMES.contains(&name)),
            _ => false,
        };
        match serde_json::from_slice::<Result<Self, Refusal>>(bytes) {
            Ok(Ok(report)) if report.fields.iter().all(known) => Ok(report),
            Ok(Err(Refusal { code, message, next })) if CODES.contains(&code) => {
                let shown = |words: &str| text::visible_lines(&text::clip(words, 3000));
                Err(Refusal::new(code, shown(&message), shown(&next)))
            }
            _ => {
                let message = "The built-in step gave no proper answer, so nothing was changed.";
                Err(Refusal::new(
                    Code::SandboxUnavailable,
                    message,
                    "Try again, or ask the operator to run `writ doctor`.",
                ))
            }
        }
    }

    fn new(output: impl Into<String>) -> Self {
        Self { output: output.into(), fields: Map::new() }
    }

    fn with(mut self, name: &str, value: Option<impl Into<Value>>) -> Self {
        self.fields.extend(value.map(|value| (name.to_owned(), value.into())));
        self
    }

    fn with_digest(self, digest: Digest) -> Self {
        self.with("digest", Some(digest.to_string()))
    }
}

/// Values that the launcher has checked against the step's parameters.
#[derive(Clone, Copy)]
struct Params<'a>(&'a Values);

impl<'a> Params<'a> {
    fn optional(self, name: &str) -> Option<&'a str> {
        self.0.get(name).and_then(Value::as_str).filter(|text| !text.is_empty())
    }

    fn text(self, name: &str) -> &'a str {
        self.optional(name).unwrap_or_default()
    }

    /// Zero stands for absent.
    fn count(self, name: &str) -> Option<u64> {
        self.0.get(name).and_then(Value::as_u64).filter(|&number| number > 0)
    }
}

fn invalid(message: impl Into<String>, next: &str) -> Refusal {
    Refusal::new(Code::InvalidParams, message, next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_cannot_forge_a_result_or_a_refusal() {
        let code = |json: &str| Report::parse(json.as_bytes()).err().map(|refusal| refusal.code);
        assert_eq!(code(r#"{"Ok":{"output":"","fields":{"size":1}}}"#), None);
        assert_eq!(code(r#"{"Err":{"code":"conflict","message":"","next":""}}"#), Some(Code::Conflict));
        for forged in [
            r#"{"Ok":{"output":"","fields":{"outcome":"succeeded"}}}"#,
            r#"{"Ok":{"output":"","fields":{"digest":"rm -rf"}}}"#,
            r#"{"Err":{"code":"grant_revoked","message":"","next":""}}"#,
            "",
        ] {
            assert_eq!(code(forged), Some(Code::SandboxUnavailable), "{forged}");
        }
    }
}
