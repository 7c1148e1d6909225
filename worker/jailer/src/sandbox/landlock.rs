//! The Landlock wall: file access by path, whatever the mounts and the modes would allow.

use super::wall::Wall;
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use std::path::PathBuf;
use writ_core::Refusal;

const WALL: Wall = Wall {
    name: "Landlock",
    remedy: "writ needs Linux 6.1 or later, with `landlock` among the kernel's `lsm=` modules.",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    List,
    /// Read and execute.
    Read,
    /// Connect to the Unix sockets there, on kernels whose Landlock covers that.
    Connect,
    /// Read and write what is there.
    Device,
    All,
}

/// The highest ABI that both the kernel and this program know.
pub fn abi() -> Result<ABI, Refusal> {
    // ABI 1 forbids every rename from one directory to another.
    let found = crate::sys::landlock_abi().filter(|&abi| abi >= 2);
    let found = found.ok_or("the kernel does not offer it").map_err(WALL.cannot("use Landlock ABI 2"))?;
    Ok(ABI::from(found as i32))
}

/// With `scoped`, signals and abstract sockets also stop at the sandbox, where the kernel can do that.
pub fn restrict(rules: &[(PathBuf, Access)], scoped: bool) -> Result<(), Refusal> {
    let abi = abi()?;
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))
        .map_err(WALL.cannot("take over file access"))?;
    if scoped && !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi)).map_err(WALL.cannot("scope signals and sockets"))?;
    }
    let mut ruleset = ruleset.create().map_err(WALL.cannot("make a ruleset"))?;
    for (path, access) in rules {
        // What is not there, or cannot be reached, is not allowed.
        let Ok(opened) = PathFd::new(path) else { continue };
        let possible = if path.is_dir() { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
        let rule = PathBeneath::new(opened, rights(*access, abi) & possible);
        ruleset = ruleset.add_rule(rule).map_err(WALL.cannot(format!("allow {}", path.display())))?;
    }
    ruleset.restrict_self().map(drop).map_err(WALL.cannot("enforce the ruleset"))
}

fn rights(access: Access, abi: ABI) -> BitFlags<AccessFs> {
    use AccessFs::{IoctlDev, MakeBlock, MakeChar, ReadDir, ReadFile, Truncate, WriteFile};
    match access {
        Access::List => ReadDir.into(),
        Access::Read => AccessFs::from_read(abi),
        Access::Connect => ReadDir | AccessFs::ResolveUnix,
        Access::Device => ReadDir | ReadFile | WriteFile | Truncate | IoctlDev,
        Access::All => AccessFs::from_all(abi) & !(MakeChar | MakeBlock),
    }
}
