//! What the doctor reports.

use serde::Serialize;
use writ_protocol::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// Worth knowing, or not checked.
    Note,
    /// Needs attention.
    Problem,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What was looked at. Scripts may rely on these names.
    pub subject: &'static str,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(subject: &'static str, message: impl Into<String>) -> Self {
        Self { subject, level: Level::Ok, message: message.into(), remedy: None }
    }

    pub fn note(subject: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { subject, level: Level::Note, message: message.into(), remedy: Some(remedy.into()) }
    }

    pub fn problem(subject: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::note(subject, message, remedy) }
    }

    pub fn is_problem(&self) -> bool {
        self.level == Level::Problem
    }

    /// Safe for a terminal: paths and names in a finding can be the agent's.
    pub fn words(&self) -> String {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Note => "note",
            Level::Problem => "PROBLEM",
        };
        let remedy = self.remedy.as_ref().map(|remedy| format!("\n{:21}-> {}", "", text::visible(remedy)));
        format!("{level:8}{:13}{}{}", self.subject, text::visible(&self.message), remedy.unwrap_or_default())
    }
}
