//! Finding what a job's absolute `hide` patterns may match. The jailer lists directories, and resolves the result.

use crate::jailer;
use globset::GlobBuilder;
use std::ffi::OsString;
use std::path::Path;
use writ_jailer::requests::Request;
use writ_protocol::{Code, Refusal, text};

/// Each path comes after the number of its pattern. It may lead through links, and need not exist.
pub fn candidates(patterns: &[String]) -> Result<Vec<(usize, OsString)>, Refusal> {
    let mut found = Vec::new();
    for (number, pattern) in patterns.iter().enumerate() {
        let parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).collect();
        Search { number, pattern, found: &mut found }.expand(Path::new("/"), &parts)?;
    }
    Ok(found)
}

struct Search<'a> {
    number: usize,
    pattern: &'a str,
    found: &'a mut Vec<(usize, OsString)>,
}

impl Search<'_> {
    fn expand(&mut self, at: &Path, parts: &[&str]) -> Result<(), Refusal> {
        match parts {
            [] | ["**"] => self.found.push((self.number, at.into())),
            ["**", rest @ ..] => {
                self.expand(at, rest)?;
                for (name, _) in self.list(at)?.into_iter().filter(|(_, is_directory)| *is_directory) {
                    self.expand(&at.join(name), parts)?;
                }
            }
            [name, rest @ ..] if !name.contains(['*', '?', '[', '{']) => self.expand(&at.join(name), rest)?,
            [glob, rest @ ..] => {
                let glob = GlobBuilder::new(glob).build().map_err(|error| {
                    let message =
                        format!("{} in `hide` is not a pattern: {error}.", text::quote(self.pattern));
                    Refusal::new(Code::InvalidJob, message, "Correct it, and authorize the job again.")
                })?;
                let glob = glob.compile_matcher();
                for (name, _) in self.list(at)?.into_iter().filter(|(name, _)| glob.is_match(name)) {
                    self.expand(&at.join(name), rest)?;
                }
            }
        }
        Ok(())
    }

    fn list(&self, directory: &Path) -> Result<Vec<(OsString, bool)>, Refusal> {
        jailer::ask(&Request::List { pattern: self.number, directory: directory.into() })
    }
}
