use super::*;
use crate::{ChangeSet, Tree, survey};
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use writ_protocol::job::{Job, Workspace};

/// A workspace whose file `a` holds `old`, and the change set that makes it `new`.
struct Fixture {
    directory: tempfile::TempDir,
    plans: Plans,
    set: ChangeSet,
}

impl Fixture {
    fn new() -> Self {
        Self::holding("old", "new")
    }

    fn holding(old: &str, new: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [root, upper] = [("workspace", old), ("upper", new)].map(|(name, content)| {
            let path = directory.path().join(name);
            fs::create_dir(&path).and_then(|()| fs::write(path.join("a"), content)).unwrap();
            path
        });
        let workspace = Workspace { root: survey::directory(&root).unwrap(), ..Workspace::default() };
        let mut tree = Tree::open(&Job { workspace: Some(workspace), ..Job::default() }).unwrap().unwrap();
        let began = tree.begin().unwrap();
        let set = tree.changes(&began, &["**".into()], &upper, None, &crate::GitFacts::none()).unwrap();
        Self {
            plans: Plans {
                directory: directory.path().join("plans"),
                same_entries: |_, _, one, other| one == other,
            },
            directory,
            set,
        }
    }

    fn staged() -> Self {
        let fixture = Self::new();
        fixture.plans.stage("x", &fixture.set, Origin::Undo).unwrap();
        fixture
    }

    fn commit(&self) -> Result<Settled, Refusal> {
        self.plans.apply("x", |_| Ok(()))
    }

    fn applied(&self) -> Settled {
        Settled::Applied { changes: self.set.changes().collect(), unlisted: 0, summary: Default::default() }
    }

    fn content(&self) -> String {
        fs::read_to_string(self.directory.path().join("workspace/a")).unwrap()
    }

    fn overwrite(&self, old: &[u8], new: &[u8]) {
        let path = self.plans.path("x").unwrap();
        let at = fs::read(&path).unwrap().windows(old.len()).position(|window| window == old).unwrap();
        OpenOptions::new().write(true).open(path).unwrap().write_all_at(new, at as u64).unwrap();
    }
}

#[test]
fn a_commit_can_be_repeated_and_knows_whether_it_is_intact() {
    let fixture = Fixture::staged();
    assert_eq!((fixture.content().as_str(), fixture.plans.intact("x")), ("old", Ok(false)));
    let whole = Ok(fixture.applied());
    assert_eq!((fixture.commit(), fixture.plans.intact("x")), (whole.clone(), Ok(true)));
    fs::write(fixture.directory.path().join("workspace/a"), "theirs").unwrap();
    assert_eq!([fixture.commit(), fixture.plans.recover("x", WhenStuck::Ask)], [whole.clone(), whole]);
    assert_eq!((fixture.content().as_str(), fixture.plans.intact("x")), ("theirs", Ok(false)));
}

#[test]
fn once_recovery_says_untouched_a_dying_supervisor_can_neither_stage_nor_commit() {
    for fixture in [Fixture::new(), Fixture::staged()] {
        assert_eq!(fixture.plans.recover("x", WhenStuck::Ask), Ok(Settled::Untouched));
        assert!(fixture.plans.stage("x", &fixture.set, Origin::Undo).is_err() && fixture.commit().is_err());
        assert_eq!(fixture.content(), "old");
    }
}

#[test]
fn recovery_waits_for_a_supervisor_that_is_still_committing() {
    let fixture = Fixture::staged();
    let held = fixture.plans.lock("x").unwrap().unwrap();
    let waiter = format!(":{} ", fixture.plans.path("x").unwrap().metadata().unwrap().ino());
    std::thread::scope(|scope| {
        let recovery = scope.spawn(|| fixture.plans.recover("x", WhenStuck::Ask));
        let waits = |line: &str| line.contains("->") && line.contains(&waiter);
        while !recovery.is_finished() && !fs::read_to_string("/proc/locks").unwrap().lines().any(waits) {
            std::thread::yield_now();
        }
        held.set_state(State::Applying).unwrap();
        drop(held);
        assert_eq!(recovery.join().unwrap(), Ok(fixture.applied()));
    });
    assert_eq!(fixture.content(), "new");
}

#[test]
fn a_half_applied_plan_is_not_forgotten() {
    let fixture = Fixture::staged();
    fixture.plans.lock("x").unwrap().unwrap().set_state(State::Applying).unwrap();
    fixture.plans.forget(&["x".into()]).unwrap();
    assert_eq!(fixture.plans.recover("x", WhenStuck::Ask), Ok(fixture.applied()));
    fixture.plans.forget(&["x".into(), "never".into()]).unwrap();
    assert_eq!(fs::read_dir(&fixture.plans.directory).unwrap().count(), 0);
}

#[test]
fn a_damaged_or_newer_plan_changes_nothing() {
    let cases: [(&[u8], &[u8], &str); 3] = [
        (b"plan 3", b"plan 4", "format 4"),
        (b"oldnew", b"oldNEW", "damaged"),
        (b"\"root\"", b"\"rot\"", "damaged"),
    ];
    for (old, new, words) in cases {
        let fixture = Fixture::staged();
        fixture.overwrite(old, new);
        let refusal = fixture.commit().unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
        assert_eq!(
            (
                fixture.content().as_str(),
                fixture.directory.path().join("workspace").read_dir().unwrap().count()
            ),
            ("old", 1)
        );
    }
}

#[test]
fn an_execution_id_is_never_a_path() {
    let fixture = Fixture::staged();
    for id in ["", ".", "../workspace/a", "/etc/passwd", "x.new", "x\0"] {
        assert_eq!(fixture.plans.forget(&[id.into()]).unwrap_err().code, Code::InvalidRequest);
    }
}

/// A change of one byte in a content of three chunks, two of which are alike.
fn large() -> (Fixture, String, String) {
    let old = "a".repeat(2 * chunks::CHUNK_BYTES) + "old";
    let new = old.replace("old", "odd");
    let fixture = Fixture::holding(&old, &new);
    fixture.plans.stage("x", &fixture.set, Origin::Undo).unwrap();
    (fixture, old, new)
}

#[test]
fn a_shared_chunk_stays_until_the_last_plan_that_holds_it_is_forgotten() {
    let (fixture, _, new) = large();
    let plans = &fixture.plans;
    plans.stage("y", &fixture.set, Origin::Undo).unwrap();
    assert!(chunks::usage(&plans.directory).unwrap() < chunks::CHUNK_BYTES as u64 + 10_000);
    plans.forget(&["x".into()]).unwrap();
    assert_eq!(plans.apply("y", |_| Ok(())), Ok(fixture.applied()));
    assert!(fixture.content() == new);
    plans.forget(&["y".into()]).unwrap();
    assert_eq!(fs::read_dir(&plans.directory).unwrap().count(), 0);
}

#[test]
fn a_damaged_chunk_changes_nothing_and_spoils_no_later_plan() {
    let (fixture, old, new) = large();
    let chunk = chunks::path(&fixture.plans.path("x").unwrap(), &writ_protocol::Digest::of("odd"));
    fs::write(chunk, "bad").unwrap();
    assert!(fixture.commit().unwrap_err().message.contains("damaged"));
    assert!(fixture.content() == old);
    fixture.plans.stage("y", &fixture.set, Origin::Undo).unwrap();
    assert_eq!(fixture.plans.apply("y", |_| Ok(())), Ok(fixture.applied()));
    assert!(fixture.content() == new);
}

#[test]
fn the_chunks_of_a_writer_that_was_killed_are_deleted_but_not_those_of_one_at_work() {
    let (fixture, ..) = large();
    let (plans, path) = (&fixture.plans, fixture.plans.path("x").unwrap());
    fs::rename(&path, store::partial_path(&path)).unwrap();
    let usage = chunks::usage(&plans.directory).unwrap();
    plans.forget(&["other".into()]).unwrap();
    assert_eq!(chunks::usage(&plans.directory).unwrap(), usage);
    plans.forget(&["x".into()]).unwrap();
    assert_eq!(fs::read_dir(&plans.directory).unwrap().count(), 0);
}

#[test]
fn plans_of_earlier_formats_are_committed() {
    for format in [b"plan 1", b"plan 2"] {
        let fixture = Fixture::staged();
        fixture.overwrite(b"plan 3", format);
        assert_eq!(fixture.commit(), Ok(fixture.applied()));
        assert_eq!(fixture.content(), "new");
    }
}
