use super::*;
use crate::{Tree, survey};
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
        let directory = tempfile::tempdir().unwrap();
        let [root, upper] = [("workspace", "old"), ("upper", "new")].map(|(name, content)| {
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
        let it = Self::new();
        it.plans.stage("x", &it.set, Origin::Undo).unwrap();
        it
    }

    fn commit(&self) -> Result<Settled, Refusal> {
        self.plans.apply("x", |_| Ok(()))
    }

    fn content(&self) -> String {
        fs::read_to_string(self.directory.path().join("workspace/a")).unwrap()
    }

    fn overwrite(&self, old: &[u8], new: &[u8]) {
        let path = self.plans.path("x").unwrap();
        let at = fs::read(&path).unwrap().windows(old.len()).position(|it| it == old).unwrap();
        OpenOptions::new().write(true).open(path).unwrap().write_all_at(new, at as u64).unwrap();
    }
}

#[test]
fn a_commit_can_be_repeated_and_knows_whether_it_is_intact() {
    let it = Fixture::staged();
    assert_eq!((it.content().as_str(), it.plans.intact("x")), ("old", Ok(false)));
    let whole = Ok(applied(it.set.changes()));
    assert_eq!((it.commit(), it.plans.intact("x")), (whole.clone(), Ok(true)));
    fs::write(it.directory.path().join("workspace/a"), "theirs").unwrap();
    assert_eq!([it.commit(), it.plans.recover("x", WhenStuck::Ask)], [whole.clone(), whole]);
    assert_eq!((it.content().as_str(), it.plans.intact("x")), ("theirs", Ok(false)));
}

#[test]
fn once_recovery_says_untouched_a_dying_supervisor_can_neither_stage_nor_commit() {
    for it in [Fixture::new(), Fixture::staged()] {
        assert_eq!(it.plans.recover("x", WhenStuck::Ask), Ok(Settled::Untouched));
        assert!(it.plans.stage("x", &it.set, Origin::Undo).is_err() && it.commit().is_err());
        assert_eq!(it.content(), "old");
    }
}

#[test]
fn recovery_waits_for_a_supervisor_that_is_still_committing() {
    let it = Fixture::staged();
    let held = it.plans.lock("x").unwrap().unwrap();
    let waiter = format!(":{} ", it.plans.path("x").unwrap().metadata().unwrap().ino());
    std::thread::scope(|scope| {
        let recovery = scope.spawn(|| it.plans.recover("x", WhenStuck::Ask));
        let waits = |line: &str| line.contains("->") && line.contains(&waiter);
        while !recovery.is_finished() && !fs::read_to_string("/proc/locks").unwrap().lines().any(waits) {
            std::thread::yield_now();
        }
        held.set_state(State::Applying).unwrap();
        drop(held);
        assert_eq!(recovery.join().unwrap(), Ok(applied(it.set.changes())));
    });
    assert_eq!(it.content(), "new");
}

#[test]
fn a_half_applied_plan_is_not_forgotten() {
    let it = Fixture::staged();
    it.plans.lock("x").unwrap().unwrap().set_state(State::Applying).unwrap();
    it.plans.forget(&["x".into()]).unwrap();
    assert_eq!(it.plans.recover("x", WhenStuck::Ask), Ok(applied(it.set.changes())));
    it.plans.forget(&["x".into(), "never".into()]).unwrap();
    assert_eq!(fs::read_dir(&it.plans.directory).unwrap().count(), 0);
}

#[test]
fn a_damaged_or_newer_plan_changes_nothing() {
    let cases: [(&[u8], &[u8], &str); 3] = [
        (b"plan 2", b"plan 3", "format 3"),
        (b"oldnew", b"oldNEW", "damaged"),
        (b"\"root\"", b"\"rot\"", "damaged"),
    ];
    for (old, new, words) in cases {
        let it = Fixture::staged();
        it.overwrite(old, new);
        let refusal = it.commit().unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
        assert_eq!(
            (it.content().as_str(), it.directory.path().join("workspace").read_dir().unwrap().count()),
            ("old", 1)
        );
    }
}

#[test]
fn an_execution_id_is_never_a_path() {
    let it = Fixture::staged();
    for id in ["", ".", "../workspace/a", "/etc/passwd", "x.new", "x\0"] {
        assert_eq!(it.plans.forget(&[id.into()]).unwrap_err().code, Code::InvalidRequest);
    }
}
