//! The directory of settings that git in a step reads.

use crate::step::GIT_CONFIG;
use crate::supervisor::scratch::Prepared;
use std::path::Path;
use std::time::SystemTime;
use writ_jailer::sandbox::GIT_SETTINGS;
use writ_protocol::Refusal;
use writ_workspace::git::{DEFAULTS, Files, OWNERS};

/// Writes the file that stands in for git's system-wide settings, and the `owners` files that it includes.
pub fn prepare(scratch: &Path, agent: &str, owners: &Files) -> Result<Prepared, Refusal> {
    let (directory, now) = (Prepared::new(scratch)?, SystemTime::now());
    directory.add(GIT_CONFIG.as_ref(), system_config(agent).as_bytes(), now)?;
    for (name, content) in owners {
        directory.add(name, content, now)?;
    }
    Ok(directory)
}

/// These are the weakest settings: a repository or a job overrides them.
/// `checkStat`: owners differ inside the view, and git would read every file again because of it.
/// `gc` and `maintenance` would start work that is killed when the step ends.
fn system_config(agent: &str) -> String {
    let author = agent.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
    format!(
        "[user]\nname = {author}\nemail = {author}@writ.invalid\n\
         [core]\ncheckStat = minimal\ntrustCtime = false\n\
         [safe]\ndirectory = *\n\
         [gc]\nauto = 0\n\
         [maintenance]\nauto = false\n\
         [include]\npath = {GIT_SETTINGS}/{DEFAULTS}\npath = /etc/gitconfig\npath = {GIT_SETTINGS}/{OWNERS}\n"
    )
}
