//! A network of a test's own, with a name server, private addresses, and an account for its servers.

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use writ_testkit::process::Process;
use writ_testkit::*;

const NAMES: [(&str, [u8; 4]); 3] =
    [("db.internal", [10, 0, 0, 7]), ("web.internal", [10, 0, 0, 8]), ("other.internal", [10, 0, 0, 9])];

pub struct Lan {
    pub writ: Writ,
    /// The home of the account `server`, which exists only here.
    pub home: Workspace,
    lookups: Arc<Mutex<Vec<String>>>,
}

pub fn on_a_lan(test: impl FnOnce(&Lan) + Send) {
    in_own_mounts(|| {
        keep_to_loopback();
        Command::new("ip").args(["address", "add", "10.0.0.1/24", "dev", "lo"]).run().ok();
        std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
        let writ = Setup::default().stopped();
        let home = writ.workspace_of(writ.stranger(), "server");
        let account = format!("server:*:{0}:{0}::{1}:/bin/sh\n", home.owner, home.root.display());
        // OpenSSH's programs serve no user without an account.
        let operator = format!("operator-here:*:{0}:{0}::/nonexistent:/bin/sh\n", writ.operator);
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap() + &account + &operator;
        for (name, text) in [("passwd", &*accounts), ("resolv.conf", "nameserver 127.0.0.1\n")] {
            let own = writ.scratch.join(name);
            std::fs::write(&own, text).unwrap();
            Command::new("mount").arg("--bind").arg(own).arg(format!("/etc/{name}")).run().ok();
        }
        let (socket, lookups) = (UdpSocket::bind("127.0.0.1:53").unwrap(), Arc::default());
        let log = Arc::downgrade(&lookups);
        std::thread::spawn(move || serve_names(&socket, &log));
        writ.restart();
        test(&Lan { writ, home, lookups });
    });
}

fn serve_names(socket: &UdpSocket, log: &Weak<Mutex<Vec<String>>>) {
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let mut bytes = [0; 1500];
    while let Some(log) = log.upgrade() {
        let Ok((length, asker)) = socket.recv_from(&mut bytes) else { continue };
        let query = Packet::parse(&bytes[..length]).unwrap();
        let (question, mut reply) = (query.questions[0].clone(), Packet::new_reply(query.id()));
        let name = question.qname.to_string();
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        match NAMES.iter().find(|(known, _)| *known == name) {
            Some((_, address)) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let data = RData::A(Ipv4Addr::from(*address).into());
                reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data));
            }
            Some(_) => {}
            None => *reply.rcode_mut() = RCODE::NameError,
        }
        reply.questions.push(question);
        log.lock().unwrap().push(name);
        socket.send_to(&reply.build_bytes_vec().unwrap(), asker).unwrap();
    }
}

impl Lan {
    /// Each name that the name server has been asked for.
    pub fn lookups(&self) -> Vec<String> {
        self.lookups.lock().unwrap().clone()
    }

    /// Runs a shell line as the servers' account.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        self.writ.sh(&self.home, line).stdout
    }

    /// Starts a server under that account, and waits until it listens at `address`.
    pub fn serve(&self, address: &str, line: &str) -> Daemon {
        let mut command = self.writ.command_as(self.home.owner, "sh");
        command.current_dir(&self.home.root).args(["-c", &format!("exec {line} >>log 2>&1")]);
        let mut daemon = Daemon(command.stdin(Stdio::null()).spawn().unwrap());
        eventually(&format!("`{line}` listens"), || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", self.home.read("log"));
            TcpStream::connect(address).is_ok()
        });
        daemon
    }
}

/// It is told to end when it is dropped.
pub struct Daemon(Child);

impl Daemon {
    /// The processes that serve its connections.
    pub fn sessions(&self) -> Vec<Process> {
        Process::find(self.0.id()).unwrap().descendants()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(process) = Process::find(self.0.id()) {
            process.signal(rustix::process::Signal::TERM);
        }
        self.0.wait().unwrap();
    }
}
