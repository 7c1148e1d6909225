//! The filesystem wall: a new root that holds only what the grant names.

use super::blueprint::{Blueprint, Source, View, open_path};
use super::idmap;
use super::landlock::Access;
use super::mount::{self, INERT, READ_ONLY};
use super::skeleton::{self, DEVICES};
use super::view::Builder;
use super::wall::Wall;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{MountAttrFlags, UnmountFlags};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use writ_core::Refusal;
use writ_core::terms::Limits;

const WALL: Wall = Wall { name: "filesystem", remedy: "The operator can run `writ doctor`." };

/// Read-only in every sandbox, where the machine has them.
pub const SYSTEM: [&str; 10] = [
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/sys/devices/system/cpu",
];

/// Parts of those that are shown as tools are: software installed there may keep its sockets there too.
pub const ADD_ONS: [&str; 2] = ["/opt", "/usr/local"];

/// What a `system` step has besides. A service's own tools open its logs even to test a setting.
const MACHINE: [(&str, Access); 5] = [
    ("/proc", Access::Read),
    ("/sys", Access::Read),
    ("/var", Access::Read),
    ("/var/log", Access::All),
    ("/run", Access::All),
];

/// Where a step sees the directory that its supervisor has filled with git's settings.
pub const GIT_SETTINGS: &str = "/.gitconfig.d";

/// How many files and directories go with `bytes` of disk: one for each 16 KiB, as ext4 reckons.
pub fn inodes(bytes: u64) -> u64 {
    (bytes >> 14).max(10_000)
}

/// Bytes and inodes of `/tmp`, `/dev/shm` and the home together, which are held in memory.
pub fn temporary_space(limits: &Limits) -> (u64, u64) {
    // The floor leaves room for what writ puts there itself.
    let bytes = limits.disk.min(limits.memory).clamp(1 << 20, 1 << 40);
    (bytes, inodes(bytes) + 50_000)
}

struct Mount {
    at: PathBuf,
    tree: OwnedFd,
    access: Access,
    /// It shows the machine's own files, so a mask may be needed inside it.
    real: bool,
}

/// The new root, entered, with all in place but the mounts inside views.
pub struct Root {
    /// What Landlock is to allow.
    pub rules: Vec<(PathBuf, Access)>,
    waiting: Vec<Mount>,
}

impl Root {
    pub fn enter(builder: &Builder) -> Result<Self, Refusal> {
        let (blueprint, stage) = (builder.blueprint, builder.stage);
        let (mut mounts, links) = of_the_machine(builder)?;
        let table = fs::read("/proc/self/mountinfo").map_err(WALL.cannot("list the machine's mounts"))?;
        let size = temporary_space(&blueprint.limits);
        let (bytes, inodes) = (size.0.to_string(), size.1.to_string());
        mount::new("tmpfs", &[("mode", "755"), ("size", &bytes), ("nr_inodes", &inodes)], INERT)
            .and_then(|tree| mount::attach(tree, open_path(stage)?))
            .map_err(WALL.cannot("mount a tmpfs for the new root"))?;
        let mut rules =
            skeleton::make(blueprint, stage, &links).map_err(WALL.cannot("lay out the new root"))?;
        for (number, view) in blueprint.tools.iter().enumerate() {
            mounts.extend(tool(builder, number, view, &String::from_utf8_lossy(&table))?);
        }
        for (number, view) in blueprint.views.iter().enumerate() {
            let tree = builder.build(number, view)?;
            mounts.push(Mount { at: view.at.clone(), tree, access: Access::All, real: false });
        }
        mounts.extend(private(blueprint, stage)?);
        mounts.sort_by_key(|mount| mount.at.components().count());
        for mask in &blueprint.masks {
            let shown_by = mounts.iter().rposition(|mount| mask.path.starts_with(&mount.at));
            if shown_by.is_some_and(|number| mounts[number].real) {
                let empty =
                    if mask.kind().is_dir() { skeleton::EMPTY_DIRECTORY } else { skeleton::EMPTY_FILE };
                let after = mounts
                    .partition_point(|mount| mount.at.components().count() <= mask.path.components().count());
                mounts.insert(after, staged(&stage.join(empty), &mask.path, Access::Read)?);
            }
        }
        pivot(&stage.join(skeleton::ROOT)).map_err(WALL.cannot("enter the new root"))?;

        let in_view = |mount: &Mount| {
            blueprint.views.iter().any(|view| mount.at != view.at && mount.at.starts_with(&view.at))
        };
        let (waiting, now): (Vec<_>, Vec<_>) = mounts.into_iter().partition(in_view);
        for mount in now {
            match mount.attach(blueprint, ResolveFlags::NO_MAGICLINKS) {
                // A home that does not exist, inside a read-only directory.
                Err(_) if mount.at == blueprint.home && !mount.at.exists() => continue,
                attached => attached?,
            }
            rules.push((mount.at, mount.access));
        }
        // The innermost come first, so that none is made by way of another. One that fails just leads nowhere.
        for (link, target) in blueprint.links.iter().rev() {
            let _ = make_link(link, target, blueprint);
        }
        Ok(Self { rules, waiting })
    }

    /// Attaching these looks inside a view, so it waits until the step starts.
    /// A link there is not followed: whoever made it could have a cache mounted over the step's program.
    pub fn complete(self, blueprint: &Blueprint) -> Result<(), Refusal> {
        self.waiting.iter().try_for_each(|mount| mount.attach(blueprint, ResolveFlags::NO_SYMLINKS))
    }
}

type Links = Vec<(&'static str, PathBuf)>;

/// The mounts that show real files, and the system directories that are only links.
fn of_the_machine(builder: &Builder) -> Result<(Vec<Mount>, Links), Refusal> {
    let blueprint = builder.blueprint;
    let (mut mounts, mut links) = (Vec::new(), Vec::new());
    let mut bind = |at: &Path, source: io::Result<OwnedFd>, access, attributes| {
        let tree = source.and_then(mount::copy).map_err(WALL.cannot(format!("bind {}", at.display())))?;
        mount::restrict(&tree, attributes, None)
            .map_err(WALL.cannot(format!("restrict {}", at.display())))?;
        mounts.push(Mount { at: at.to_owned(), tree, access, real: true });
        Ok::<_, Refusal>(())
    };
    let machine = MACHINE.into_iter().filter(|_| blueprint.system);
    for (path, access) in SYSTEM.map(|path| (path, Access::Read)).into_iter().chain(machine) {
        match open_path(path.as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
                links.extend(fs::read_link(path).ok().map(|target| (path, target)));
            }
            source => {
                bind(path.as_ref(), source, access, if access == Access::All { INERT } else { READ_ONLY })?
            }
        }
    }
    for device in DEVICES.map(Path::new) {
        bind(device, open_path(device), Access::Device, READ_ONLY - MountAttrFlags::MOUNT_ATTR_NODEV)?;
    }
    for (at, source) in &blueprint.sockets {
        mounts.push(Mount {
            at: at.clone(),
            tree: socket(builder, source)?,
            access: Access::All,
            real: false,
        });
    }
    Ok((mounts, links))
}

/// A directory is an overlay, which shows no mount inside it. A system directory must be whole, so
/// it stays the bind mount that it is if an overlay will not do.
fn tool(builder: &Builder, number: usize, tool: &View, mount_table: &str) -> Result<Option<Mount>, Refusal> {
    let (Some(source), at) = (&tool.lower, tool.at.clone()) else { return Ok(None) };
    let real = source.open().map_err(WALL.cannot(format!("open {}", at.display())))?;
    if !source.kind().is_dir() {
        let tree =
            mount::copy_one(real).and_then(|tree| mount::restrict(&tree, READ_ONLY, None).map(|()| tree));
        let tree = tree.map_err(WALL.cannot(format!("bind {} read-only", at.display())))?;
        return Ok(Some(Mount { at, tree, access: Access::Read, real: true }));
    }
    let overlay = || builder.read_only(number, tool, &real);
    let tree = if is_system(&at) {
        let inside = format!("{}/", at.display());
        let mut points = mount_table.lines().filter_map(|line| line.split(' ').nth(4));
        if points.any(|point| point.starts_with(&inside)) { None } else { overlay().ok() }
    } else if tool.is_setting {
        overlay().ok()
    } else {
        let remedy =
            "Name a directory on a local filesystem. In single-user mode it must have no mount inside it.";
        Some(overlay().map_err(Wall { remedy, ..WALL }.cannot(format!("show the tool {}", at.display())))?)
    };
    Ok(tree.map(|tree| Mount { at, tree, access: Access::Read, real: false }))
}

pub fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

/// A socket that not everyone may use is shown as the step's own. The approvers could all use it.
fn socket(builder: &Builder, source: &Source) -> Result<OwnedFd, Refusal> {
    let path = source.path.display();
    let tree = source.open().and_then(mount::copy_one).map_err(WALL.cannot(format!("bind {path}")))?;
    let idmap =
        builder.idmaps.get(source.owner, builder.blueprint.identity).filter(|_| source.mode & 0o002 == 0);
    let remedy = "Let all users write to the socket, or give the step `system = true` and a `user` who can.";
    mount::restrict(&tree, READ_ONLY, idmap)
        .map_err(Wall { remedy, ..idmap::WALL }.cannot(format!("let the step's uid use {path}")))?;
    Ok(tree)
}

/// What each sandbox has for itself.
fn private(blueprint: &Blueprint, stage: &Path) -> Result<Vec<Mount>, Refusal> {
    let new = |kind: &str, at: &str, options: &[(&str, &str)], attributes, access| {
        let tree =
            mount::new(kind, options, attributes).map_err(WALL.cannot(format!("mount a private {at}")))?;
        Ok::<_, Refusal>(Mount { at: at.into(), tree, access, real: false })
    };
    let terminals = [("ptmxmode", "0666"), ("mode", "0620"), ("max", "256")];
    let mut mounts =
        vec![new("devpts", "/dev/pts", &terminals, MountAttrFlags::MOUNT_ATTR_NOSUID, Access::Device)?];
    if !blueprint.system {
        mounts.push(new("proc", "/proc", &[], INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC, Access::Device)?);
    }
    mounts.push(staged(&blueprint.git_settings, GIT_SETTINGS.as_ref(), Access::Read)?);
    let is_home = |tool: &View| {
        blueprint.home.starts_with(&tool.at) && !ADD_ONS.iter().any(|add_on| tool.at == Path::new(add_on))
    };
    let in_view = |path: &Path| blueprint.views.iter().any(|view| path.starts_with(&view.at));
    if !in_view(&blueprint.home) && !blueprint.tools.iter().any(is_home) {
        mounts.push(staged(&stage.join(skeleton::HOME), &blueprint.home, Access::All)?);
    }
    // A file that is masked stays masked.
    let is_replaced = |file: &Source| {
        !in_view(&file.path) && !blueprint.masks.iter().any(|mask| file.path.starts_with(&mask.path))
    };
    for file in blueprint.accounts.iter().filter(|file| is_replaced(file)) {
        let made = skeleton::account(blueprint, stage, &file.path)
            .map_err(WALL.cannot(format!("add the step's user to its {}", file.path.display())))?;
        mounts.push(staged(&made, &file.path, Access::Read)?);
    }
    for (number, (file, text)) in
        blueprint.resolver.iter().enumerate().filter(|(_, (file, _))| is_replaced(file))
    {
        let made = stage.join(format!("resolver-{number}"));
        skeleton::file(&made, text.as_bytes()).map_err(WALL.cannot("write the resolver's settings"))?;
        mounts.push(staged(&made, &file.path, Access::Read)?);
    }
    Ok(mounts)
}

fn staged(made: &Path, at: &Path, access: Access) -> Result<Mount, Refusal> {
    let attributes = if access == Access::All { INERT } else { READ_ONLY };
    let tree = open_path(made).and_then(mount::copy_one);
    let tree = tree.and_then(|tree| mount::restrict(&tree, attributes, None).map(|()| tree));
    let tree = tree.map_err(WALL.cannot(format!("make the step's own {}", at.display())))?;
    Ok(Mount { at: at.to_owned(), tree, access, real: false })
}

fn pivot(root: &Path) -> io::Result<()> {
    let place = open_path(root)?;
    let tree = mount::copy_one(&place)?;
    mount::attach(&tree, place)?;
    rustix::process::fchdir(&tree)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

impl Mount {
    /// Runs inside the new root, where no link can lead to the machine's files.
    fn attach(&self, blueprint: &Blueprint, resolve: ResolveFlags) -> Result<(), Refusal> {
        let open =
            || rustix::fs::openat2(CWD, &self.at, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
        let attach = || {
            let place = match open() {
                Err(rustix::io::Errno::NOENT) => {
                    let kind = FileType::from_raw_mode(rustix::fs::fstat(&self.tree)?.st_mode);
                    make_place(&self.at, kind.is_dir(), blueprint)?;
                    open()?
                }
                place => place?,
            };
            mount::attach(&self.tree, place)
        };
        attach().map_err(WALL.cannot(format!("mount {}", self.at.display())))
    }
}

/// Runs inside the new root, and makes a link only on the sandbox's own tmpfs.
fn make_link(link: &Path, target: &Path, blueprint: &Blueprint) -> io::Result<()> {
    let (Some(parent), Some(existing)) = (link.parent(), link.ancestors().find(|path| path.exists())) else {
        return Ok(());
    };
    if existing == link || rustix::fs::fstat(open_path(existing)?)?.st_dev != rustix::fs::stat("/")?.st_dev {
        return Ok(());
    }
    if existing != parent {
        make_place(parent, true, blueprint)?;
    }
    std::os::unix::fs::symlink(target, link)
}

fn make_place(path: &Path, is_directory: bool, blueprint: &Blueprint) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
        make_place(parent, true, blueprint)?;
    }
    if is_directory {
        DirBuilder::new().mode(0o755).create(path)?;
    } else {
        File::create_new(path)?;
    }
    // With `~/.cargo/bin` as a tool, `~/.cargo` must still be the step's to write in.
    if path.starts_with(&blueprint.home) {
        std::os::unix::fs::lchown(path, Some(blueprint.identity.uid), Some(blueprint.identity.gid))?;
    }
    Ok(())
}
