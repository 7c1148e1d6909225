use super::*;
use std::fs;
use std::process::Command;

struct Fixture {
    directory: tempfile::TempDir,
    job: Job,
}

impl Fixture {
    fn new(setup: &str, hide: &[&str], pin: &[&str]) -> Self {
        let mut it = Self { directory: tempfile::tempdir().unwrap(), job: Job::default() };
        it.sh(setup);
        let (root, hide) =
            (survey::directory(it.directory.path()).unwrap(), hide.iter().map(|&pattern| pattern.into()));
        it.job.workspace = Some(Workspace { root, hide: hide.collect(), ..Workspace::default() });
        let pins = pin
            .iter()
            .map(|pattern| survey::bind(&it.job, &Pin::of_all(pattern.to_string())).unwrap())
            .collect();
        it.job.workspace.as_mut().unwrap().pin = pins;
        it
    }

    fn sh(&self, line: &str) {
        assert!(
            Command::new("sh").args(["-ec", line]).current_dir(&self.directory).status().unwrap().success()
        );
    }

    fn tree(&self) -> Tree {
        Tree::open(&self.job).unwrap().unwrap()
    }
}

#[test]
fn the_hidden_list_follows_every_change_with_watches_with_too_few_and_with_none() {
    let changes = [
        ("mkdir -p a/b/c; touch a/b/c/.env", ".env a/b/c/.env"),
        ("mv a z; touch z/b/.env", ".env z/b/.env z/b/c/.env"),
        ("mv z/b a; mv z a/c/z; touch a/c/z/.env; rm .env", "a/.env a/c/.env a/c/z/.env"),
        ("rm a/.env; mkdir a/.env; touch a/.env/.env; rm -r a/c", "a/.env"),
        ("mv a/.env keys; touch keys/k", "keys"),
        ("mv keys open; ln -s open link", "open/.env"),
    ];
    for budget in [1000, 3, 0] {
        let fixture = Fixture::new("touch .env", &["**/.env", "keys/**"], &[]);
        let mut tree = Tree { index: Index::with_budget(budget), ..fixture.tree() };
        assert_eq!(tree.hidden().unwrap(), [Path::new(".env")]);
        for (change, hidden) in changes {
            fixture.sh(change);
            assert_eq!(
                tree.hidden().unwrap(),
                hidden.split(' ').map(Path::new).collect::<Vec<_>>(),
                "{change}"
            );
        }
    }
}

#[test]
fn a_secret_and_a_pin_are_not_missed_when_events_are_lost() {
    let fixture = Fixture::new("mkdir d t; touch d/a t/a", &["**/.env"], &["t"]);
    let mut tree = fixture.tree();
    tree.check_watched_pins().unwrap();
    let queue: usize =
        fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let names = ["d/a", "d/b"].map(|name| fixture.directory.path().join(name));
    (0..queue).for_each(|turn| fs::rename(&names[turn % 2], &names[1 - turn % 2]).unwrap());
    fixture.sh("touch d/.env; echo x >t/a");
    assert_eq!(tree.hidden().unwrap(), [Path::new("d/.env")]);
    assert_eq!(tree.check_watched_pins().unwrap_err().code, Code::PinChanged);
}

#[test]
fn a_pin_is_looked_at_again_only_after_an_event_that_concerns_it() {
    let fixture = Fixture::new("mkdir -p src t; touch t/conftest.py", &["**/.env"], &["**/conftest.py"]);
    let mut tree = fixture.tree();
    tree.check_watched_pins().unwrap();
    fixture.sh("mkdir src/new; echo x >src/new/a; echo x >t/b; chmod 700 t");
    tree.hidden().unwrap();
    assert!(tree.index.pins_hold || !index::can_watch(&tree.roots.root));
    fixture.sh("touch src/new/conftest.py");
    assert!(tree.check_watched_pins().unwrap_err().message.contains("`src/new/conftest.py`"));
    assert!(fixture.tree().check_watched_pins().unwrap_err().message.contains("`src/new/conftest.py`"));
}

#[test]
fn a_remembered_digest_never_hides_an_edit() {
    let fixture =
        Fixture::new("for n in $(seq 300); do printf a >$n; done; touch -r 299 time; sleep 0.05", &[], &[]);
    let (mut tree, check) = (fixture.tree(), Check::default());
    let first = tree.digest(&check).unwrap();
    assert_eq!(tree.digest(&check).unwrap(), first);
    fixture.sh("printf b >299; touch -r time 299");
    assert_ne!(tree.digest(&check).unwrap(), first);
    fixture.sh("printf a >299");
    assert_eq!(tree.digest(&check).unwrap(), first);
}

#[test]
fn remembered_names_never_hide_a_file_that_comes_goes_or_moves() {
    let fixture = Fixture::new("mkdir d; for n in $(seq 300); do printf $n >d/$n; done", &[], &[]);
    let (mut tree, check) = (fixture.tree(), Check::default());
    for change in ["touch d/new", "rm d/7", "mv d/8 d/9", "rm d/10; mkdir d/10; touch d/10/a", "mv d e"] {
        fixture.sh("sleep 0.05");
        let before = [(); 2].map(|()| tree.digest(&check).unwrap());
        fixture.sh(&format!("was=$(stat -c %y d); {change}; touch -c -d \"$was\" d"));
        let after = tree.digest(&check).unwrap();
        assert!(before[0] == before[1] && after != before[0], "{change}");
        assert_eq!(after, fixture.tree().digest(&check).unwrap(), "{change}");
    }
}

#[test]
fn a_checks_inputs_are_only_what_its_patterns_cover() {
    let fixture = Fixture::new("mkdir -p src .git", &[], &[]);
    let mut tree = fixture.tree();
    let cases = [
        ("src/**", "docs", false),
        ("src/**", "src/a", true),
        ("**", ".git/a", false),
        (".git/HEAD", ".git/HEAD", true),
    ];
    for (input, file, counts) in cases {
        let check = Check { inputs: vec![input.into()], ..Check::default() };
        let before = tree.digest(&check).unwrap();
        fixture.sh(&format!("echo x >{file}"));
        assert_eq!(tree.digest(&check).unwrap() != before, counts, "{file} in {input}");
    }
}

#[test]
fn links_that_get_round_hide_or_pin_are_warned_of() {
    let setup = "mkdir keys; touch keys/k real script; ln keys/k copy; ln -s real .env; ln -s script run";
    let warnings = survey::warnings(&Fixture::new(setup, &["keys", ".env"], &["run"]).job);
    assert_eq!(
        warnings.iter().filter_map(|warning| warning.split('`').nth(1)).collect::<Vec<_>>(),
        ["keys/k", ".env", "run"]
    );
}

#[test]
fn an_input_or_a_pinned_file_that_is_changed_and_put_back_during_a_step_is_noticed() {
    let (check, upper) = (Check::default(), tempfile::tempdir().unwrap());
    for change in ["", "echo b >t/a; echo a >t/a", "mv t u; mv u t", "touch t/b; rm t/b"] {
        let fixture = Fixture::new("mkdir t; echo a >t/a", &[], &["t"]);
        let mut tree = fixture.tree();
        let (began, before) = (tree.begin().unwrap(), tree.digest(&check).unwrap());
        fixture.sh(change);
        let refused = tree
            .changes(&began, &[], upper.path(), None, &GitFacts::none())
            .err()
            .map(|refusal| refusal.code);
        assert_eq!(refused, (!change.is_empty()).then_some(Code::PinChanged), "{change}");
        assert_eq!(tree.digest_after(&check, &began).unwrap() == before, change.is_empty(), "{change}");
    }
}

#[test]
fn a_huge_sparse_file_is_not_read_and_an_edit_to_it_is_still_noticed() {
    let fixture = Fixture::new("truncate -s 1T huge; sleep 0.02", &[], &[]);
    let (mut tree, check) = (fixture.tree(), Check::default());
    let before = tree.digest(&check).unwrap();
    fixture.sh("printf x 1<>huge");
    assert_ne!(tree.digest(&check).unwrap(), before);
}

#[test]
fn a_mirror_opens_no_directory_until_the_files_have_changed() {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    let fixture = Fixture::new("mkdir still busy", &[], &[]);
    let tree = fixture.tree();
    let mut mirror = Mirror::of(&tree).unwrap();
    let openings = inotify::init(CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&openings, fixture.directory.path().join("still"), WatchFlags::OPEN).unwrap();
    let was_walked = || rustix::io::read(&openings, &mut [0; 1024]).is_ok();

    assert_eq!(mirror.catch_up(&tree).unwrap(), Some([].into()));
    assert_eq!(was_walked(), !index::can_watch(&tree.roots.root));
    fixture.sh("touch busy/new");
    assert_eq!(mirror.catch_up(&tree).unwrap(), Some([PathBuf::from("busy/new")].into()));
    assert!(was_walked());
}
