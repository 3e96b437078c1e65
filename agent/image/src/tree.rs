//! Lays one folder over another.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

/// What to do where the source has a folder and the destination has a symbolic link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// For a package's own folder: the source wins, and nothing is written through a link.
    Replace,
    /// For the host's `/`: links such as `/lib -> usr/lib` are followed, existing folders keep their mode and owner,
    /// and a folder and a file never replace each other.
    Follow,
}

/// Blocking. Lays `from` over `to`, which is created if need be, and otherwise keeps its own mode. Modes, owners, symbolic links and hard links are kept,
/// each file is replaced atomically, and nothing in `to` shares an inode with `from`. It does not sync.
pub fn copy_tree(from: &Path, to: &Path, links: Links) -> io::Result<()> {
    let source = fs::metadata(from).map_err(at(from))?;
    if let Some(parent) = to.parent() {
        fs::create_dir_all(parent).map_err(at(parent))?;
    }
    let mut copier = Copier {
        links,
        copied: HashMap::new(),
    };
    if fs::symlink_metadata(to).is_ok_and(|old| old.is_dir()) {
        copier.children(from, to)
    } else {
        copier.folder(from, to, &source)
    }
}

struct Copier {
    links: Links,
    /// Where each inode with several names went first.
    copied: HashMap<(u64, u64), PathBuf>,
}

impl Copier {
    fn folder(&mut self, from: &Path, to: &Path, source: &Metadata) -> io::Result<()> {
        self.make_folder(to, source).map_err(at(to))?;
        self.children(from, to)
    }

    fn children(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        for child in fs::read_dir(from).map_err(at(from))? {
            let child = child?;
            let (from, to, source) = (child.path(), to.join(child.file_name()), child.metadata()?);
            if source.is_dir() {
                self.folder(&from, &to, &source)?;
            } else if source.is_file() || source.is_symlink() {
                self.leaf(&from, &to, &source).map_err(at(&to))?;
            }
        }
        Ok(())
    }

    fn make_folder(&self, to: &Path, source: &Metadata) -> io::Result<()> {
        match (self.links, fs::symlink_metadata(to)) {
            (Links::Follow, Ok(_)) if to.is_dir() => return Ok(()),
            (Links::Follow, Ok(_)) => {
                return Err(io::Error::new(
                    io::ErrorKind::NotADirectory,
                    "it is not a folder",
                ));
            }
            (Links::Replace, Ok(old)) if old.is_dir() => {}
            (Links::Replace, Ok(_)) => fs::remove_file(to).and_then(|()| fs::create_dir(to))?,
            // Packages run in parallel, and may bring the same folder.
            (_, Err(_)) => fs::create_dir_all(to)?,
        }
        Access::of(source).set(to)
    }

    fn leaf(&mut self, from: &Path, to: &Path, source: &Metadata) -> io::Result<()> {
        if self.links == Links::Replace && fs::symlink_metadata(to).is_ok_and(|old| old.is_dir()) {
            fs::remove_dir_all(to)?;
        }
        let inode = (source.dev(), source.ino());
        let make = |path: &Path| {
            match self
                .copied
                .get(&inode)
                .map(|first| fs::hard_link(first, path))
            {
                // The host's folders may be on different file systems.
                Some(Err(error)) if error.kind() == io::ErrorKind::CrossesDevices => {}
                Some(linked) => return linked,
                None => {}
            }
            if source.is_symlink() {
                symlink(fs::read_link(from)?, path)?;
                return Access::of(source).set_owner(path);
            }
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?;
            let filled = io::copy(&mut File::open(from)?, &mut file)
                .and_then(|_| file.set_modified(source.modified()?))
                .and_then(|()| Access::of(source).set(path));
            // On a full disk, a partial copy for each attempt would keep it full.
            filled.inspect_err(|_| drop(fs::remove_file(path)))
        };
        let folder = to.parent().unwrap_or(to);
        tempfile::Builder::new()
            .prefix(".nodewright-")
            .make_in(folder, make)?
            .persist(to)?;
        if source.nlink() > 1 {
            self.copied.entry(inode).or_insert_with(|| to.to_owned());
        }
        Ok(())
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A file's mode and owner.
pub(crate) struct Access {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Access {
    fn of(metadata: &Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            uid: metadata.uid(),
            gid: metadata.gid(),
        }
    }

    /// Not for a symbolic link. The owner goes first, because changing it clears the set-uid bit.
    pub fn set(&self, path: &Path) -> io::Result<()> {
        self.set_owner(path)?;
        fs::set_permissions(path, Permissions::from_mode(self.mode & 0o7777))
    }

    /// Like `tar`, it keeps owners only when run by root.
    pub fn set_owner(&self, path: &Path) -> io::Result<()> {
        if nix::unistd::geteuid().is_root() {
            lchown(path, Some(self.uid), Some(self.gid))
        } else {
            Ok(())
        }
    }
}

/// Removes whatever is at `path`, if anything, without following a link.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    let removed = fs::symlink_metadata(path).and_then(|found| {
        if found.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
    });
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A source with `lib/tool`, and a destination whose `lib` is a link to `elsewhere`.
    fn scene() -> (tempfile::TempDir, [PathBuf; 3]) {
        let dir = tempfile::tempdir().unwrap();
        let [from, to, elsewhere] = ["from", "to", "elsewhere"].map(|name| dir.path().join(name));
        for folder in [&from.join("lib"), &to, &elsewhere] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(from.join("lib/tool"), "new").unwrap();
        fs::set_permissions(&elsewhere, Permissions::from_mode(0o1777)).unwrap();
        symlink(&elsewhere, to.join("lib")).unwrap();
        (dir, [from, to, elsewhere])
    }

    #[test]
    fn replace_never_writes_through_a_link() {
        let (_dir, [from, to, elsewhere]) = scene();
        fs::write(from.join("file"), "new").unwrap();
        symlink(elsewhere.join("file"), to.join("file")).unwrap();
        copy_tree(&from, &to, Links::Replace).unwrap();
        assert_eq!(fs::read_dir(elsewhere).unwrap().count(), 0);
        assert_eq!(fs::read(to.join("lib/tool")).unwrap(), b"new");
    }

    #[test]
    fn follow_keeps_the_hosts_links_and_folder_modes() {
        let (_dir, [from, to, elsewhere]) = scene();
        copy_tree(&from, &to, Links::Follow).unwrap();
        assert!(to.join("lib").is_symlink());
        assert_eq!(fs::read(elsewhere.join("tool")).unwrap(), b"new");
        assert_eq!(fs::metadata(elsewhere).unwrap().mode() & 0o7777, 0o1777);
    }

    #[test]
    fn follow_never_puts_a_file_in_a_folders_place() {
        let (_dir, [from, to, _]) = scene();
        fs::write(from.join("etc"), "").unwrap();
        fs::create_dir_all(to.join("etc/kept")).unwrap();
        let error = copy_tree(&from, &to, Links::Follow).unwrap_err();
        assert!(error.to_string().contains("to/etc"), "{error}");
        assert!(to.join("etc/kept").is_dir());
    }

    #[test]
    fn modes_and_links_survive_a_repeated_copy() {
        let (_dir, [from, to, _]) = scene();
        fs::set_permissions(from.join("lib/tool"), Permissions::from_mode(0o4750)).unwrap();
        fs::hard_link(from.join("lib/tool"), from.join("twin")).unwrap();
        symlink("/nowhere", from.join("dangling")).unwrap();
        copy_tree(&from, &to, Links::Replace).unwrap();
        copy_tree(&from, &to, Links::Replace).unwrap();
        let [original, tool, twin] = [from.join("twin"), to.join("lib/tool"), to.join("twin")]
            .map(|path| fs::metadata(path).unwrap());
        assert_eq!(tool.mode() & 0o7777, 0o4750);
        assert_eq!(tool.ino(), twin.ino());
        assert_ne!(tool.ino(), original.ino());
        assert_eq!(
            fs::read_link(to.join("dangling")).unwrap(),
            Path::new("/nowhere")
        );
        assert_eq!(fs::read_dir(to).unwrap().count(), 3);
    }
}
