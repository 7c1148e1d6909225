//! Making an instance's directory, and refusing one that others could tamper with.

use super::{lock, users};
use crate::operate::style::shell_word;
use anyhow::{Context as _, Result, bail, ensure};
use nix::unistd::{getegid, geteuid};
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use writ_ipc::{Layout, files};
use writ_protocol::instance::{Account, Instance, Users};

const ROOT: Account = Account { uid: 0, gid: 0 };

/// Who may change the instance.
fn owner(instance: &Instance) -> Account {
    match instance.users {
        Users::Single { uid, gid } => Account { uid, gid },
        Users::Separate { .. } => ROOT,
    }
}

fn caller() -> Account {
    Account { uid: geteuid().as_raw(), gid: getegid().as_raw() }
}

/// The instance in this directory, or `None` if none has been made there.
pub fn load(layout: &Layout) -> Result<Option<Instance>> {
    match layout.instance_file().try_exists().map_err(files::at(layout.root()))? {
        true => trusted(layout).map(Some),
        false => Ok(None),
    }
}

/// The instance, if nobody but its owner could have written it.
pub fn trusted(layout: &Layout) -> Result<Instance> {
    let instance = layout.instance()?;
    let owner = owner(&instance);
    ensure!(
        owner.uid == 0 || owner.uid == caller().uid,
        "{} is a single-user instance of uid {}; only that user can start or change it",
        layout.root().display(),
        owner.uid
    );
    let root = layout.root().canonicalize()?;
    check_ancestors(&root, owner)?;
    check(&root, owner, false)?;
    check(&Layout::new(root).instance_file(), owner, false)?;
    Ok(instance)
}

/// Makes the directory itself, or takes over an empty one. Leaves one that holds an instance as it is.
pub fn claim(layout: &Layout) -> Result<()> {
    if load(layout)?.is_some() {
        return Ok(());
    }
    let absolute = std::path::absolute(layout.root())?;
    let existing = absolute.ancestors().skip(1).find_map(|ancestor| ancestor.canonicalize().ok());
    check_ancestors(&existing.unwrap_or_default().join("new"), caller())?;
    for missing in
        absolute.ancestors().take_while(|directory| !directory.exists()).collect::<Vec<_>>().into_iter().rev()
    {
        make_directory(missing, caller(), 0o755).map_err(files::at(missing))?;
    }
    let root = absolute.canonicalize()?;
    check_ancestors(&root, caller())?;
    let found = root.metadata()?.uid();
    ensure!(
        found == caller().uid,
        "{} belongs to uid {found}; name a directory that does not exist yet",
        root.display()
    );
    check_unused(&root)?;
    fs::set_permissions(&root, Permissions::from_mode(0o755))?;
    // Until just now, others may have been able to add to it.
    check_unused(&root)
}

/// Makes or mends the directories for `instance`, and stores it.
pub fn ensure(layout: &Layout, instance: &Instance) -> Result<()> {
    users::check(instance)?;
    claim(layout)?;
    let (owner, issuer, broker) = (owner(instance), instance.issuer(), instance.broker());
    // First, so that a crash leaves a directory that is known to be an instance's.
    if layout.instance().ok().as_ref() != Some(instance) {
        files::write_json(&layout.instance_file(), instance, 0o644)?;
    }
    for (path, account, mode) in [
        (layout.root().canonicalize()?, owner, 0o755),
        (layout.issuer_private(), issuer, 0o700),
        (layout.issuer_public(), issuer, 0o755),
        (layout.broker_private(), broker, 0o700),
        (layout.broker_public(), broker, 0o755),
        (layout.launcher_private(), owner, 0o700),
    ] {
        make_directory(&path, account, mode).map_err(files::at(&path))?;
    }
    Ok(())
}

/// Edits instance.json, one caller at a time. The servers see the change at their next request.
pub fn change(layout: &Layout, edit: impl FnOnce(&mut Instance) -> Result<()>) -> Result<Instance> {
    ensure!(
        owner(&trusted(layout)?).uid == caller().uid,
        "Only root can change this. Run the command with sudo."
    );
    let _turn = lock::take(&layout.root().join("instance.lock"), Duration::from_secs(30))?
        .context("another command is still changing the instance")?;
    let mut instance = trusted(layout)?;
    edit(&mut instance)?;
    ensure(layout, &instance)?;
    Ok(instance)
}

/// The outermost directory above `root` that other users cannot pass through.
pub fn closed_ancestor(root: &Path) -> Option<&Path> {
    root.ancestors()
        .skip(1)
        .filter(|directory| directory.metadata().is_ok_and(|found| found.mode() & 0o001 == 0))
        .last()
}

fn make_directory(path: &Path, account: Account, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => files::sync_parent(path)?,
        Err(_) if path.symlink_metadata().is_ok_and(|found| found.is_dir()) => {}
        Err(error) => return Err(error),
    }
    let found = path.symlink_metadata()?;
    // Only root's instance has accounts; a single user's group can differ from one login to the next.
    if found.uid() != account.uid || (found.gid() != account.gid && geteuid().is_root()) {
        std::os::unix::fs::lchown(path, Some(account.uid), Some(account.gid))?;
    }
    if found.mode() & 0o7777 != mode {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

fn check_unused(root: &Path) -> Result<()> {
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let ours =
            ["up.lock", "instance.json.new", "lost+found"].iter().any(|&name| entry.file_name() == name);
        ensure!(
            ours && [0, caller().uid].contains(&entry.metadata()?.uid()),
            "{} holds other files and no instance; name a new or empty directory",
            root.display()
        );
    }
    Ok(())
}

/// Whoever can rename a directory on the way can put an instance of their own in its place.
fn check_ancestors(root: &Path, owner: Account) -> Result<()> {
    root.ancestors().skip(1).try_for_each(|ancestor| check(ancestor, owner, true))
}

/// A directory `above` the instance may be writable by all if it is sticky, as /tmp is.
fn check(path: &Path, owner: Account, above: bool) -> Result<()> {
    let found = path.symlink_metadata().map_err(files::at(path))?;
    // Under an ACL the group's bits stand for every user that it names.
    let has_acl = rustix::fs::lgetxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    let group_is_owner = || !has_acl && users::is_private_group(found.gid(), owner.uid);
    let others = if found.mode() & 0o020 != 0 && !group_is_owner() { 0o022 } else { 0o002 };
    // In a rootless container the machine's root has no uid, and a single user must trust it all the same.
    let outside = || above && owner.uid != 0 && !users::is_mapped(found.uid());
    let (fault, remedy) = if ![0, owner.uid].contains(&found.uid()) && !outside() {
        (format!("belongs to uid {}", found.uid()), "Use".to_owned())
    } else if found.mode() & others != 0 && !(above && found.mode() & 0o1000 != 0) {
        let sudo = if [0, found.uid()].contains(&caller().uid) { "" } else { "sudo " };
        ("is writable by others".to_owned(), format!("Run `{sudo}chmod go-w {}`, or use", shell_word(path)))
    } else {
        return Ok(());
    };
    bail!(
        "{} {fault}, who could replace the instance's keys.\n{remedy} a directory such as /var/tmp/writ.",
        path.display()
    )
}
