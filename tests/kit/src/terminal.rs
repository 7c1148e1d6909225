//! A real terminal for commands that talk to a person.

use crate::{Writ, needs, wait};
use rustix::pty::{self, OpenptFlags};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
    /// How much of the screen earlier calls of `expect` have passed.
    passed: usize,
}

impl Writ {
    /// Runs `writ` as the operator, on a terminal of 40 rows and 100 columns.
    pub fn terminal(&self, args: &[&str]) -> Terminal {
        self.terminal_as(self.operator, self.exe(), args)
    }

    pub fn terminal_as(&self, uid: u32, program: impl AsRef<OsStr>, args: &[&str]) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&ours).unwrap();
        let size = rustix::termios::Winsize { ws_row: 40, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&ours, size).unwrap();
        let theirs = File::from(pty::ioctl_tiocgptpeer(&ours, flags).unwrap());
        std::os::unix::fs::fchown(&theirs, Some(uid), None).unwrap();

        let mut command = self.command_as(uid, needs::program("setsid"));
        command.arg("--ctty").arg(program).args(args).env("TERM", "xterm");
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs.try_clone().unwrap()).stderr(theirs);
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (ours.try_clone().unwrap(), Arc::clone(&screen));
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                shown.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Terminal { child: command.spawn().unwrap(), keyboard: ours, screen, reader, passed: 0 }
    }
}

impl Terminal {
    #[track_caller]
    pub fn process(&self) -> crate::process::Process {
        crate::process::Process::find(self.child.id()).expect("the command is running")
    }

    /// All that was printed, escape sequences included, with `\n` for line ends.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).replace("\r\n", "\n")
    }

    /// Waits for `words` to show after those expected last.
    #[track_caller]
    pub fn expect(&mut self, words: &str) -> &mut Self {
        let found = wait::within(wait::PATIENCE, || {
            let closed = self.reader.is_finished();
            let at = self.screen().get(self.passed..).and_then(|rest| rest.find(words));
            (at.is_some() || closed).then_some(at)
        });
        let Some(Some(at)) = found else { panic!("no {words:?} on the terminal:\n{}", self.screen()) };
        self.passed += at + words.len();
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\r"))
    }

    /// Waits for the end, and returns the exit status; `None` after a signal.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        let ended = || self.child.try_wait().unwrap().filter(|_| self.reader.is_finished());
        let Some(status) = wait::within(wait::PATIENCE, ended) else {
            panic!("the command does not end:\n{}", self.screen())
        };
        status.code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
