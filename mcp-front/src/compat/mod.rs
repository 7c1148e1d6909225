//! The tool names of older systems. Each is a translation into the broker's own tools, which
//! judge the call as they would any other.

mod hermespec;
mod omh;
mod openfunction;

use crate::{Caller, Listed, is_ok};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use writ_protocol::report::Mode;
use writ_protocol::{Code, Refusal, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compat {
    Openfunction,
    Hermespec,
    Omh,
}

impl std::str::FromStr for Compat {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into()).map_err(|_| "it is `openfunction`, `hermespec` or `omh`")
    }
}

struct Alias {
    name: &'static str,
    description: &'static str,
    /// The broker's tool that does its work.
    tool: &'static str,
    args: &'static [Arg],
}

/// Name, JSON type, whether it is required, and description.
struct Arg(&'static str, &'static str, bool, &'static str);

/// Either side is a whole tool result, so that `?` can pass a refusal on.
type Reply = Result<Value, Value>;

impl Compat {
    fn aliases(self) -> &'static [Alias] {
        match self {
            Self::Openfunction => openfunction::ALIASES,
            Self::Hermespec => hermespec::ALIASES,
            Self::Omh => omh::ALIASES,
        }
    }

    pub(crate) fn list(self, mode: Mode) -> impl Iterator<Item = Listed> {
        let allowed =
            move |alias: &&Alias| writ_protocol::tools::find(alias.tool).is_ok_and(|tool| tool.allows(mode));
        self.aliases().iter().filter(allowed).map(|alias| Listed {
            name: alias.name,
            description: alias.description,
            schema: alias.schema(),
            read_only: crate::catalog::only_reads(alias.tool),
        })
    }

    /// Any other name goes to the broker as it is.
    pub(crate) async fn call(self, caller: &Caller<'_>, name: &str, arguments: Value) -> Value {
        let Some(alias) = self.aliases().iter().find(|alias| alias.name == name) else {
            return match hermespec::operators_only(name).filter(|_| self == Self::Hermespec) {
                Some(refusal) => refusal,
                None => caller.call(name, arguments).await,
            };
        };
        let translated = async {
            let arguments = alias.check(&arguments)?;
            match self {
                Self::Openfunction => openfunction::call(caller, alias, arguments).await,
                Self::Hermespec => hermespec::call(caller, alias, &arguments).await,
                Self::Omh => omh::call(caller, alias, &arguments).await,
            }
        };
        let (Ok(result) | Err(result)) = translated.await;
        result
    }
}

impl Alias {
    fn schema(&self) -> Value {
        let property = |&Arg(name, kind, _, description): &Arg| {
            let schema = match kind {
                "strings" => {
                    json!({ "type": "array", "items": { "type": "string" }, "description": description })
                }
                "objects" => {
                    json!({ "type": "array", "items": { "type": "object" }, "description": description })
                }
                "object" => json!({ "type": kind, "additionalProperties": true, "description": description }),
                _ => json!({ "type": kind, "description": description }),
            };
            (name.to_owned(), schema)
        };
        let properties: Map<_, _> = self.args.iter().map(property).collect();
        let required: Vec<_> = self.args.iter().filter(|arg| arg.2).map(|arg| arg.0).collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    /// Checks names and types, and unwraps what a model sent as a string of JSON.
    fn check(&self, arguments: &Value) -> Reply {
        let mut given = arguments.as_object().cloned().unwrap_or_default();
        writ_protocol::tools::drop_meaningless(&mut given);
        let (mut checked, mut faults) = (json!({}), Vec::new());
        for &Arg(name, kind, required, _) in self.args {
            let Some(value) = given.remove(name) else {
                faults.extend(required.then(|| format!("`{name}` is missing")));
                continue;
            };
            let inner =
                value.as_str().filter(|_| kind != "string").and_then(|json| serde_json::from_str(json).ok());
            let value = inner.unwrap_or(value);
            let each = |fits: fn(&Value) -> bool| value.as_array().is_some_and(|all| all.iter().all(fits));
            let (fits, expected) = match kind {
                "integer" => (value.is_u64(), "a whole number"),
                "object" => (value.is_object(), "an object"),
                "strings" => (each(Value::is_string), "a list of strings"),
                "objects" => (each(Value::is_object), "a list of objects"),
                _ => (value.is_string(), "a string"),
            };
            faults.extend((!fits).then(|| format!("`{name}` must be {expected}")));
            checked[name] = value;
        }
        faults
            .extend(given.keys().take(10).map(|name| format!("there is no argument {}", text::quote(name))));
        if faults.is_empty() { Ok(checked) } else { Err(self.wrong(&faults)) }
    }

    fn wrong(&self, faults: &[String]) -> Value {
        let names: Vec<_> = self
            .args
            .iter()
            .map(|argument| format!("{}{}", argument.0, if argument.2 { "" } else { "?" }))
            .collect();
        let message = format!("Wrong arguments for {}: {}.", self.name, faults.join("; "));
        Refusal::new(Code::InvalidParams, message, format!("It takes {{{}}}.", names.join(", "))).to_result()
    }
}

async fn ask(caller: &Caller<'_>, tool: &str, arguments: Value) -> Reply {
    let result = caller.call(tool, arguments).await;
    if is_ok(&result) { Ok(result) } else { Err(result) }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether a job from `work_list` has an attempt that has not ended.
fn is_open(job: &Value) -> bool {
    let state = serde_json::from_value::<writ_protocol::report::AttemptState>(job["state"].clone());
    state.is_ok_and(|state| !state.is_final())
}

/// The older systems had one job at a time, so their calls name none.
fn ambiguous(jobs: &[&str], argument: &str) -> Value {
    let message = format!("The call could be for any of these jobs: {}.", jobs.join(", "));
    Refusal::new(Code::InvalidParams, message, format!("Name one in `{argument}`.")).to_result()
}
