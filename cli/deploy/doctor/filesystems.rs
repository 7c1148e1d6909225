//! Whether the instance and the workspaces are on filesystems that a view can be built from.

use super::finding::Finding;
use crate::operate::style::shell_word;
use std::path::Path;
use writ_protocol::text;

/// Below this, the next commit or view is likely to fail.
const LOW_SPACE: u64 = 256 << 20;
/// The first Linux with idmapped mounts of tmpfs.
const IDMAPPED_TMPFS: (u32, u32) = (6, 3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Overlay,
    Tmpfs,
    Fuse,
    /// Shared or stacked, with this name: it has no idmapped mounts and cannot be an upper layer.
    Unfit(&'static str),
    Local,
}

#[derive(Clone, Copy, Debug)]
pub struct Filesystem {
    kind: Kind,
    free: u64,
}

impl Filesystem {
    /// The one that holds `path`, or that would.
    pub fn observe(path: &Path) -> Option<Self> {
        let status =
            std::path::absolute(path).ok()?.ancestors().find_map(|at| rustix::fs::statfs(at).ok())?;
        let kind = match status.f_type as u32 {
            0x794c_7630 => Kind::Overlay,
            0x0102_1994 => Kind::Tmpfs,
            0x6573_5546 => Kind::Fuse,
            0x6969 => Kind::Unfit("NFS"),
            0xff53_4d42 | 0xfe53_4d42 => Kind::Unfit("SMB"),
            0x0102_1997 => Kind::Unfit("9p"),
            0xf15f => Kind::Unfit("eCryptfs"),
            0x786f_4256 => Kind::Unfit("vboxsf"),
            _ => Kind::Local,
        };
        Some(Self { kind, free: status.f_bavail.saturating_mul(status.f_bsize as u64) })
    }

    /// `linux` is the kernel's version, unless the instance has a single user and so needs no idmapped mount.
    pub fn judge_instance(self, path: &Path, linux: Option<(u32, u32)>) -> Finding {
        let (shown, free) = (path.display(), text::size(self.free));
        let elsewhere = format!("Mount ext4, XFS or Btrfs at {}.", shell_word(path));
        match self.kind {
            Kind::Overlay | Kind::Fuse | Kind::Unfit(_) => {
                let message = format!("{shown} is on {}, which cannot hold a step's changes", self.name());
                Finding::problem("filesystem", message, elsewhere)
            }
            Kind::Tmpfs if linux.is_some_and(|linux| linux < IDMAPPED_TMPFS) => {
                let message = format!("{shown} is on tmpfs, which has no idmapped mounts before Linux 6.3");
                Finding::problem("filesystem", message, elsewhere)
            }
            _ if self.free < LOW_SPACE => Finding::problem(
                "filesystem",
                format!("{shown} has only {free} free, and nothing runs that cannot be recorded"),
                "Free some space.",
            ),
            Kind::Tmpfs => {
                let message = format!("{shown} is on tmpfs: a reboot loses the keys and the journal");
                Finding::note("filesystem", message, elsewhere)
            }
            Kind::Local => Finding::ok("filesystem", format!("{shown} has {free} free")),
        }
    }

    /// For an instance with separate users, whose views need an idmapped mount.
    pub fn judge_workspace(self, path: &Path, linux: (u32, u32)) -> Option<Finding> {
        let idmaps = match self.kind {
            Kind::Local => true,
            Kind::Tmpfs => linux >= IDMAPPED_TMPFS,
            Kind::Overlay | Kind::Fuse | Kind::Unfit(_) => false,
        };
        let message = format!("{} is on {}, which has no idmapped mounts here", path.display(), self.name());
        let remedy = "Move the workspace to ext4, XFS or Btrfs, and authorize the job again.";
        (!idmaps).then(|| Finding::problem("filesystem", message, remedy))
    }

    fn name(self) -> &'static str {
        match self.kind {
            Kind::Overlay => "overlayfs",
            Kind::Tmpfs => "tmpfs",
            Kind::Fuse => "FUSE",
            Kind::Unfit(name) => name,
            Kind::Local => "a local disk",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_needs_room_on_a_filesystem_that_can_be_an_upper_layer() {
        let unfit = |kind, free| Filesystem { kind, free }.judge_instance(Path::new("/x"), None).is_problem();
        assert!(
            unfit(Kind::Overlay, 1 << 40)
                && unfit(Kind::Unfit("NFS"), 1 << 40)
                && unfit(Kind::Local, 1 << 20)
        );
        assert!(!unfit(Kind::Local, 1 << 30) && !unfit(Kind::Tmpfs, 1 << 30));
    }

    #[test]
    fn a_workspace_or_an_instance_on_tmpfs_needs_linux_6_3() {
        let tmpfs = Filesystem { kind: Kind::Tmpfs, free: 1 << 30 };
        assert!(tmpfs.judge_instance(Path::new("/tmp/x"), Some((6, 1))).is_problem());
        assert!(!tmpfs.judge_instance(Path::new("/tmp/x"), Some((6, 3))).is_problem());
        assert!(tmpfs.judge_workspace(Path::new("/tmp/x"), (6, 1)).is_some());
        assert!(tmpfs.judge_workspace(Path::new("/tmp/x"), (6, 3)).is_none());
    }
}
