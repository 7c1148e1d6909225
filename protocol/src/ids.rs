//! Ids, each of its own type, so that one cannot be given where another is meant. In JSON each is a plain string.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Deref;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn new(id: impl Into<String>) -> Self {
                Self(id.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        /// Grants, and the launcher's messages, hold ids as strings.
        impl PartialEq<String> for $name {
            fn eq(&self, other: &String) -> bool {
                self.0 == *other
            }
        }
    };
}

id! {
    /// Names a grant, or a completion grant.
    GrantId
}
id! { AttemptId }
id! {
    /// Names one run of a step, a check or an undo, and the plan of its changes.
    ExecutionId
}
id! { ContractId }
id! { QuestionId }
id! {
    /// `AGENT/ID`. Job ids are each agent's own, so a job's key holds both names.
    JobKey
}

impl JobKey {
    pub fn of(agent: &str, job: &str) -> Self {
        Self(format!("{agent}/{job}"))
    }

    /// The agent, and the job's id, which holds no `/`.
    pub fn parts(&self) -> Option<(&str, &str)> {
        self.0.rsplit_once('/')
    }
}
