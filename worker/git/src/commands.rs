//! Which settings are commands, and which files a command may run.
//!
//! No one can know what a program does with its arguments. So each counts as a file that is run,
//! unless the program is one of a few that are known to take only data.

use crate::config::Setting;
use crate::shell::{self, UNKNOWN, Word};
use std::collections::BTreeSet;

/// Keys that hold a command in whatever section they stand, besides those with one of [`ENDINGS`].
const KEYS: [&str; 19] = [
    "args",
    "askpass",
    "clean",
    "difffilter",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "httpd",
    "pager",
    "process",
    "receivepack",
    "smtpserver",
    "smudge",
    "textconv",
    "tunnel",
    "uploadpack",
];
const ENDINGS: [&str; 4] = ["command", "cmd", "program", "hook"];
/// Sections in which `path` names a program.
const TOOLS: [&str; 5] = ["browser", "difftool", "lfs", "man", "mergetool"];

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", ".", "source", "eval"];
/// Words after which the shell still expects a command.
const KEYWORDS: [&str; 11] = ["!", "{", "if", "then", "elif", "else", "while", "until", "do", "exec", "time"];
const TAKE_ONLY_DATA: [&str; 22] = [
    "[", "cat", "cut", "echo", "egrep", "git-lfs", "grep", "head", "less", "ls", "mkdir", "printf", "read",
    "rm", "sort", "tail", "tee", "test", "touch", "tr", "uniq", "wc",
];
/// The arguments after which git itself takes a command.
const GIT_RUNS_AFTER: [&str; 8] =
    ["-c", "-x", "--exec", "--extcmd", "--upload-pack", "--receive-pack", "run", "foreach"];
/// How deep a quoted word is searched for further commands, as in `sh -c '...'`.
const MAX_DEPTH: usize = 8;

/// What a command names. Any path may hold [`UNKNOWN`].
#[derive(Debug, Default)]
pub struct Named {
    pub files: BTreeSet<Vec<u8>>,
    /// Directories whose files are all programs.
    pub directories: BTreeSet<Vec<u8>>,
    /// Wildcards whose matches are run.
    pub patterns: BTreeSet<Vec<u8>>,
    /// Directories that it changes to, from which the others may start.
    pub starts: Vec<Vec<u8>>,
}

/// `None` if git does not run the setting's value.
pub fn named_by(setting: &Setting) -> Option<Named> {
    let (section, key, value) = (setting.section.as_str(), setting.key.as_str(), setting.value.as_deref()?);
    let transport = [value, setting.subsection.as_deref().unwrap_or_default()]
        .into_iter()
        .find_map(|url| url.strip_prefix(b"ext::"));
    let is_command = section == "pager"
        || KEYS.contains(&key)
        || ENDINGS.iter().any(|ending| key.ends_with(ending))
        || (key == "path" && TOOLS.contains(&section));
    let line = match (transport, value.strip_prefix(b"!")) {
        (Some(command), _) => command.to_vec(),
        (None, Some(line)) if is_command || ["alias", "submodule"].contains(&section) => line.to_vec(),
        _ if section == "alias" => [b"git ", value].concat(),
        _ if is_command => value.to_vec(),
        _ => return None,
    };
    let mut named = Named::default();
    // Git runs some programs with no shell, so their names may hold anything.
    if line.contains(&b'/') {
        named.files.insert(line.clone());
    }
    named.add_line(&line, 0);
    Some(named)
}

impl Named {
    fn add_line(&mut self, line: &[u8], depth: usize) {
        let commands = shell::commands(line);
        // In `cat file | sh`, data is run.
        let runs_data = commands.iter().any(|words| is_among(&words[0].text, &SHELLS) && words.len() <= 2);
        for words in &commands {
            let mut words = words.as_slice();
            while let [first, rest @ ..] = words
                && (is_among(&first.text, &KEYWORDS) || is_assignment(&first.text))
            {
                self.add_assigned(&first.text, depth);
                words = rest;
            }
            if let [program, arguments @ ..] = words {
                self.add_command(program, arguments, runs_data, depth);
            }
        }
    }

    fn add_command(&mut self, program: &Word, mut arguments: &[Word], runs_data: bool, depth: usize) {
        // A bare name is looked up in `PATH`.
        if program.text.iter().any(|&byte| byte == b'/' || byte == UNKNOWN) {
            self.add_word(program, true, depth);
        }
        let name = program.text.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let texts = arguments.iter().map(|word| word.text.clone());
        match name {
            _ if is_among(name, &TAKE_ONLY_DATA) && !runs_data => return,
            b"git" => {
                let runs = |word: &Word| {
                    let option = word.text.split(|&byte| byte == b'=').next().unwrap_or_default();
                    is_among(option, &GIT_RUNS_AFTER) || option.ends_with(b"-filter")
                };
                arguments = &arguments[arguments.iter().position(runs).unwrap_or(arguments.len())..];
            }
            b"cd" | b"pushd" => return self.starts.extend(texts),
            b"run-parts" => self.directories.extend(texts),
            b"node" => {
                self.files.extend(texts.flat_map(|module| with_endings(&module, [".js", "/index.js"])))
            }
            _ if name.starts_with(b"python") => {
                let modules = texts.map(|module| {
                    module.iter().map(|&byte| if byte == b'.' { b'/' } else { byte }).collect::<Vec<_>>()
                });
                for module in modules.filter(|module| !module.starts_with(b"/")) {
                    self.files.extend(with_endings(&module, [".py", "/__init__.py", "/__main__.py"]));
                }
            }
            _ => {}
        }
        let runs_matches = name == b"for" || is_among(name, &SHELLS);
        for word in arguments {
            self.add_word(word, runs_matches, depth);
        }
    }

    fn add_word(&mut self, word: &Word, runs_matches: bool, depth: usize) {
        let text = &word.text;
        let is_open =
            word.is_pattern || text.iter().skip_while(|&&byte| byte == UNKNOWN).any(|&byte| byte == UNKNOWN);
        if is_open && runs_matches {
            self.patterns.insert(text.clone());
        }
        self.files.insert(text.clone());
        self.add_assigned(text, depth);
        if depth < MAX_DEPTH && text.iter().any(|byte| b" \t\n;|&$\"'".contains(byte)) {
            self.add_line(text, depth + 1);
        }
    }

    /// The value in `NAME=value` or `--option=value`.
    fn add_assigned(&mut self, word: &[u8], depth: usize) {
        let Some(at) = word.iter().position(|&byte| byte == b'=').filter(|_| depth < MAX_DEPTH) else {
            return;
        };
        let (name, value) = (&word[..at], &word[at + 1..]);
        if name.ends_with(b"PATH") || name.eq_ignore_ascii_case(b"core.hooksPath") {
            self.directories.extend(value.split(|&byte| byte == b':').map(<[u8]>::to_vec));
        } else {
            self.add_word(&Word { text: value.to_vec(), is_pattern: false }, false, depth + 1);
        }
    }
}

fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|listed| listed.as_bytes() == word)
}

fn is_assignment(word: &[u8]) -> bool {
    word.iter().find(|&&byte| !byte.is_ascii_alphanumeric() && byte != b'_') == Some(&b'=')
}

fn with_endings<const N: usize>(stem: &[u8], endings: [&str; N]) -> [Vec<u8>; N] {
    endings.map(|ending| [stem, ending.as_bytes()].concat())
}
