//! Measures writ beside its peers in one run, and prints a Markdown table.
//! `cargo bench -- WORD` runs only the groups whose name has that word.

mod commits;
mod drafts;
mod front;
mod hermes;
mod history;
mod job;
mod measure;
mod pack;
mod peers;
mod saving;
mod search;
mod servers;
mod steps;
mod workloads;

use measure::Row;

/// An error says what the group needs that this machine lacks.
type Group = fn() -> Result<Vec<Row>, String>;

const GROUPS: [(&str, Group); 18] = [
    ("step", steps::against_bubblewrap),
    ("workspace", steps::in_a_large_workspace),
    ("journal", steps::with_a_long_journal),
    ("history", history::reports),
    ("search", search::against_ripgrep),
    ("commit", commits::small_files),
    ("undo", commits::many_files),
    ("stdout", saving::two_gigabytes),
    ("pack", pack::git_add),
    ("cargo", workloads::cargo_test),
    ("draft", drafts::commands_and_starts),
    ("shell", workloads::cargo_test_in_the_shell),
    ("hermes", hermes::tools),
    ("python", workloads::python_suite),
    ("tunnel", workloads::tunnel),
    ("mcp", servers::a_call),
    ("front", front::start),
    ("peers", peers::cold_starts),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this too, without the flag.
    if !arguments.iter().any(|it| it == "--bench") {
        return;
    }
    let words: Vec<_> = arguments.iter().filter(|it| !it.starts_with('-')).collect();
    let _scratch = writ_testkit::Scratch::create(env!("CARGO_BIN_EXE_writ"));
    println!("{}\n", machine());
    println!("| Measure | writ | Compared with | Ratio | Target | Met |\n|---|--:|---|--:|---|---|");
    for (name, group) in
        GROUPS.into_iter().filter(|it| words.is_empty() || words.iter().any(|word| it.0.contains(*word)))
    {
        match group() {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(why) => println!("| `{name}` | not run | {why} | | | |"),
        }
    }
}

fn machine() -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let processors = read("/proc/cpuinfo");
    let model = processors.lines().find_map(|it| it.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} cores of {}, Linux {}, {}, load {} at the start.",
        std::thread::available_parallelism().map_or(1, usize::from),
        model.map_or(std::env::consts::ARCH, |it| it.1),
        read("/proc/sys/kernel/osrelease").trim(),
        if writ_testkit::needs::is_root() { "separate uids" } else { "single-user mode" },
        read("/proc/loadavg").split(' ').next().unwrap_or_default(),
    )
}
