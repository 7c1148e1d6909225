//! Secrets in a program's environment.

use crate::changeable_part;
use std::collections::BTreeMap;
use writ_protocol::job::{Command, Reach};
use writ_protocol::secret::SecretValue;
use writ_protocol::{Code, Refusal, text};

/// The variables for a step with `secrets`. The broker has checked that each is bound to this program.
pub fn environment(
    command: &Command,
    reach: &Reach,
    released: &BTreeMap<String, SecretValue>,
) -> Result<BTreeMap<String, String>, Refusal> {
    let refuse = |message, next| Refusal::new(Code::SecretUnavailable, message, next);
    let open = changeable_part(command.program.as_ref(), None)
        .map(|part| part.map(|it| format!("{} can be changed without root", it.display())));
    if let Some(why) = open.unwrap_or_else(|error| Some(error.to_string())) {
        let message = format!("{} gets no secret: {}.", text::quote(&command.program), text::visible(&why));
        return Err(refuse(message, "Ask the operator to put the program where only root can change it."));
    }
    // Programs read settings from their home, and a job can put files of its own at any path that it can name.
    let mut env = BTreeMap::from([("HOME".to_owned(), format!("/tmp/{}", writ_ipc::random::id('h')))]);
    for (variable, name) in &reach.secrets {
        let missing = || refuse(format!("The secret {} was not released.", text::quote(name)), "Try again.");
        env.insert(variable.clone(), released.get(name).ok_or_else(missing)?.expose().to_owned());
    }
    Ok(env)
}
