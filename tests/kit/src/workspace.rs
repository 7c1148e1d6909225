//! A directory whose files belong to one ordinary user.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{self as unix, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Workspace {
    pub root: PathBuf,
    pub owner: u32,
}

impl Workspace {
    pub(crate) fn create(root: PathBuf, owner: u32) -> Self {
        let workspace = Self { root, owner };
        workspace.make_directory(&workspace.root);
        workspace
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    pub fn mkdir(&self, name: impl AsRef<Path>) -> &Self {
        self.make_directory(&self.path(name));
        self
    }

    /// Makes parent directories too.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        self.add(name.as_ref(), |path| fs::write(path, content))
    }

    /// Writes an executable file.
    pub fn script(&self, name: impl AsRef<Path>, content: &str) -> &Self {
        self.write(&name, content).chmod(name, 0o755)
    }

    pub fn symlink(&self, name: impl AsRef<Path>, target: impl AsRef<Path>) -> &Self {
        self.add(name.as_ref(), |path| unix::symlink(target, path))
    }

    pub fn chmod(&self, name: impl AsRef<Path>, mode: u32) -> &Self {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        match fs::read_to_string(self.path(&name)) {
            Ok(text) => text,
            Err(error) => panic!("{}: {error}", name.as_ref().display()),
        }
    }

    pub fn exists(&self, name: impl AsRef<Path>) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    /// Each entry's mode, with its type bits, and its content or a link's target.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let (mut entries, mut directories) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
                let (path, metadata) = (entry.path(), entry.metadata().unwrap());
                let content = match metadata.file_type() {
                    kind if kind.is_file() => fs::read(&path).unwrap(),
                    kind if kind.is_symlink() => fs::read_link(&path).unwrap().into_os_string().into_vec(),
                    _ => Vec::new(),
                };
                entries.insert(path.strip_prefix(&self.root).unwrap().to_owned(), (metadata.mode(), content));
                directories.extend(metadata.is_dir().then_some(path));
            }
        }
        entries
    }

    fn add(&self, name: &Path, create: impl FnOnce(&Path) -> std::io::Result<()>) -> &Self {
        let path = self.path(name);
        self.make_directory(path.parent().unwrap());
        create(&path).unwrap();
        self.give(&path);
        self
    }

    fn make_directory(&self, path: &Path) {
        if !path.is_dir() {
            self.make_directory(path.parent().unwrap());
            fs::create_dir(path).unwrap();
            self.give(path);
        }
    }

    fn give(&self, path: &Path) {
        if crate::needs::is_root() {
            unix::lchown(path, Some(self.owner), Some(self.owner)).unwrap();
        }
    }
}
