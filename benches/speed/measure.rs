//! Timing things in turns, and the rows that come of it.

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Between the calls of an agent that is not in a hurry.
pub const PAUSE: Duration = Duration::from_millis(20);

pub struct Row {
    measure: String,
    ours: String,
    peer: String,
    ratio: Option<f64>,
    target: Option<(String, bool)>,
}

impl Row {
    pub fn ratio(measure: &str, ours: Duration, (name, peer): (&str, Duration), at_most: f64) -> Self {
        let ratio = ours.div_duration_f64(peer);
        let (peer, target) =
            (format!("{name}: {}", words(peer)), Some((format!("{at_most} ×"), ratio <= at_most)));
        Self { measure: measure.into(), ours: words(ours), peer, ratio: Some(ratio), target }
    }

    pub fn peak(measure: &str, bytes: u64, mebibytes: u64) -> Self {
        let (ours, target) =
            (format!("{} MiB", bytes >> 20), (format!("{mebibytes} MiB"), bytes < mebibytes << 20));
        Self { measure: measure.into(), ours, peer: String::new(), ratio: None, target: Some(target) }
    }

    pub fn reference(name: &str, time: Duration) -> Self {
        let (measure, peer) = ("For reference".into(), format!("{name}: {}", words(time)));
        Self { measure, ours: String::new(), peer, ratio: None, target: None }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratio = self.ratio.map(|it| format!("{it:.2} ×")).unwrap_or_default();
        let (target, met) =
            self.target.as_ref().map_or(("", ""), |(it, met)| (it, if *met { "yes" } else { "**no**" }));
        write!(f, "| {} | {} | {} | {ratio} | {target} | {met} |", self.measure, self.ours, self.peer)
    }
}

fn words(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        ms if ms < 100.0 => format!("{ms:.2} ms"),
        ms => format!("{ms:.0} ms"),
    }
}

pub fn time<T>(action: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = action();
    start.elapsed()
}

pub fn paused<T>(action: impl FnOnce() -> T) -> Duration {
    std::thread::sleep(PAUSE);
    time(action)
}

/// The median of each. They take turns, so that a change in the machine's load falls on all alike.
/// The first round warms caches and is left out.
pub fn medians<const N: usize>(
    rounds: usize,
    mut samplers: [&mut dyn FnMut() -> Duration; N],
) -> [Duration; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..=rounds {
        samples.iter_mut().zip(&mut samplers).for_each(|(samples, sample)| samples.push(sample()));
    }
    samples.map(|mut samples| {
        samples[1..].sort_unstable();
        samples[1 + rounds / 2]
    })
}

pub fn run(command: &mut Command) {
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|it| it.success()), "{command:?}: {status:?}");
}

/// A program that a step can run with no `tools`.
pub fn program(name: &str) -> Result<PathBuf, String> {
    let mut found =
        ["/usr/local/bin", "/usr/bin", "/usr/sbin"].into_iter().map(|it| PathBuf::from(it).join(name));
    found.find(|it| it.exists()).ok_or(format!("needs `{name}`"))
}

/// Something that `benches/peers.sh` fetches.
pub fn fetched(name: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/peers").join(name);
    path.exists().then_some(path).ok_or("needs `benches/peers.sh`".into())
}
