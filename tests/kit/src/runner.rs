//! Runs tests, and says by name which could not run here.

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use nix::sys::signal::{SigSet, Signal};
use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

pub struct Test(Trial);

/// Makes a [`Test`] of each function, named after its module and itself.
#[macro_export]
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        vec![$($crate::Test::new(module_path!(), stringify!($name), $name)),*]
    };
}

/// Like [`tests!`], for those that run only under `--ignored`.
#[macro_export]
macro_rules! long_tests {
    ($($name:ident),* $(,)?) => {
        vec![$($crate::Test::new(module_path!(), stringify!($name), $name).long()),*]
    };
}

/// Unwinds out of a test that cannot run here.
pub(crate) struct NotRun(pub String);

thread_local! {
    /// What to show if the test on this thread fails.
    static REPORT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Adds to the failure report. Threads that a test spawns have none, and print instead.
pub(crate) fn report(text: &str) {
    REPORT.with_borrow_mut(|report| match report {
        Some(report) => *report += &format!("{text}\n"),
        None => eprintln!("{text}"),
    });
}

impl Test {
    /// `module` is `module_path!()`.
    pub fn new(module: &str, name: &str, body: impl FnOnce() + Send + 'static) -> Self {
        let name = module.split_once("::").map_or(name.to_owned(), |(_, inner)| format!("{inner}::{name}"));
        Self(Trial::ignorable_test(name, || judge(body)))
    }

    pub fn long(self) -> Self {
        Self(self.0.with_ignored_flag(true))
    }
}

fn judge(body: impl FnOnce()) -> Result<Completion, Failed> {
    REPORT.set(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    let report = REPORT.take().unwrap_or_default();
    match result.map_err(|payload| payload.downcast::<NotRun>()) {
        Ok(()) => Ok(Completion::Completed),
        Err(Ok(why)) if std::env::var_os("CI").is_some() => {
            Err(format!("not run: {}; under CI every test must run", why.0).into())
        }
        Err(Ok(why)) => Ok(Completion::ignored_with(format!("not run: {}", why.0))),
        Err(Err(_)) => Err(report.into()),
    }
}

/// Tests the executable `exe`, or the one that `WRIT_EXE` names. Takes the arguments of `cargo test`.
pub fn run(exe: &str, modules: impl IntoIterator<Item = Vec<Test>>) -> ExitCode {
    let arguments = Arguments::from_args();
    give_children_default_signals();
    let _scratch = crate::programs::Scratch::create(exe);
    panic::set_hook(Box::new(|panic| report(&panic.to_string())));
    libtest_mimic::run(&arguments, modules.into_iter().flatten().map(|test| test.0).collect()).exit_code()
}

/// A child inherits the signals that are ignored or blocked, as under `nohup` or a script's `&`, and the
/// tests that send signals would then wait in vain. A signal that has a handler is reset in a child, so
/// this process goes on ignoring each through a handler that does nothing.
fn give_children_default_signals() {
    let ignored = crate::process::Process::find(std::process::id()).unwrap().status("SigIgn");
    let ignored = u64::from_str_radix(&ignored, 16).unwrap();
    for signal in Signal::iterator() {
        let number = signal as i32;
        // Rust ignores SIGPIPE itself, and resets it in each child.
        let can_be_handled = signal != Signal::SIGPIPE && !signal_hook::consts::FORBIDDEN.contains(&number);
        if can_be_handled && ignored & (1 << (number - 1)) != 0 {
            signal_hook::flag::register(number, std::sync::Arc::default()).unwrap();
        }
    }
    SigSet::empty().thread_set_mask().unwrap();
}
