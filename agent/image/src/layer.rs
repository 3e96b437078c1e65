//! Applies an image's layers, in order, to a private folder, keeping only `/skyhook-package`.

mod archive;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{self, Read, Write},
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use cap_std::fs::Dir;
#[cfg(target_os = "linux")]
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tar::{Entry, EntryType};
use tempfile::TempDir;

use crate::{
    Error, ErrorKind,
    tree::{self, Access},
};

const PACKAGE: &str = "skyhook-package";
/// Under `/skyhook-package`, over all layers. Driver bundles are a few GiB and some ten thousand files.
const MAX_BYTES: u64 = 64 << 30;
const MAX_ENTRIES: u64 = 1_000_000;
/// Of the names of files outside the package that it has hard links to, which are held in memory.
const MAX_BORROWED_BYTES: usize = 1 << 20;
/// Up to here syncing each file beats syncing the file system, which waits for other programs' writes too.
const FEW_ENTRIES: u64 = 64;
const WRITE_BYTES: usize = 256 << 10;
/// Writing back starts this often, so the final sync has little left to wait for.
const WRITE_BACK_BYTES: u64 = 8 << 20;

pub struct Unpacker {
    staging: TempDir,
    /// Stands for the image's `/`. Look-ups through it cannot leave it, whatever links a layer has made.
    root: Dir,
    /// Files outside the package that are kept aside, because an earlier pass saw hard links to them.
    borrowed: Vec<PathBuf>,
    /// Such files that this pass found it should have kept.
    missed: BTreeSet<PathBuf>,
    missed_bytes: usize,
    /// Hashes of the paths that the current layer has written, which its whiteouts spare. `None` over nothing.
    written: Option<HashSet<u64>>,
    hasher: RandomState,
    /// The last entry's folder, as named and as resolved. Archives list a folder's files together.
    last_parent: Option<(PathBuf, PathBuf)>,
    buffer: Vec<u8>,
    bytes: u64,
    entries: u64,
}

impl Unpacker {
    pub fn new(staging: TempDir, borrowed: Vec<PathBuf>) -> io::Result<Self> {
        fs::create_dir(staging.path().join("root"))?;
        Ok(Self {
            root: Dir::open_ambient_dir(staging.path().join("root"), cap_std::ambient_authority())?,
            staging,
            borrowed,
            missed: BTreeSet::new(),
            missed_bytes: 0,
            written: None,
            hasher: RandomState::new(),
            last_parent: None,
            buffer: vec![0; WRITE_BYTES],
            bytes: 0,
            entries: 0,
        })
    }

    pub fn apply(&mut self, layer: impl io::BufRead) -> Result<(), Error> {
        self.written = self.root.exists(PACKAGE).then(HashSet::new);
        archive::for_each(layer, |entry| {
            let name = entry.path()?.into_owned();
            self.entry(&name, entry)
                .map_err(|error| error.context(format!("{:.200}", name.to_string_lossy())))
        })
    }

    /// Syncs the package and renames it to `destination`. If hard links led to files that had already streamed past,
    /// it returns those instead, for another pass to borrow: that spares every other image storing its whole root.
    pub fn finish(self, destination: &Path) -> Result<Option<Vec<PathBuf>>, Error> {
        if !self.missed.is_empty() {
            return Ok(Some(
                self.borrowed
                    .into_iter()
                    .chain(self.missed)
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect(),
            ));
        }
        let package = self.top().join(PACKAGE);
        if !package.is_dir() {
            return Err(Error::invalid(
                "it has no /skyhook-package folder, so it is not a package",
            ));
        }
        if self.entries <= FEW_ENTRIES {
            sync_each(&package)?;
        } else {
            #[cfg(target_os = "linux")]
            nix::unistd::syncfs(File::open(&package)?).map_err(io::Error::from)?;
            #[cfg(not(target_os = "linux"))]
            sync_each(&package)?;
        }
        // The rename itself need not be synced: if it is lost, the image is fetched again.
        fs::rename(package, destination)?;
        Ok(None)
    }

    fn top(&self) -> PathBuf {
        self.staging.path().join("root")
    }

    fn entry(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<(), Error> {
        let path = confined(name)?;
        let (Some(parent), Some(file_name)) = (path.parent(), path.file_name()) else {
            return Ok(());
        };
        if let Some(hidden) = file_name.as_bytes().strip_prefix(b".wh.") {
            return self.whiteout(parent, OsStr::from_bytes(hidden));
        }
        let kind = entry.header().entry_type();
        let destination = if path.starts_with(PACKAGE) {
            if path == Path::new(PACKAGE) && kind != EntryType::Directory {
                return Err(Error::invalid("/skyhook-package must be a folder"));
            }
            self.make_parent(parent)?.join(file_name)
        } else if let Some(aside) = self.aside(&path) {
            aside
        } else {
            return Ok(());
        };
        self.count(entry.size())?;
        if let Some(written) = &mut self.written {
            // Its folders are this layer's too, even if the archive does not list them.
            destination
                .ancestors()
                .all(|path| written.insert(self.hasher.hash_one(path)));
        }

        // Nothing is opened in place: what is there may be a link, or share its content with one.
        match fs::symlink_metadata(&destination) {
            Ok(old) if old.is_dir() && kind == EntryType::Directory => {}
            Ok(_) => self.remove(&destination)?,
            Err(_) => {}
        }
        let header = entry.header();
        let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok()).unwrap_or(0);
        let access = Access {
            mode: header.mode()?,
            uid: id(header.uid()),
            gid: id(header.gid()),
        };
        match kind {
            EntryType::Directory => {
                fs::create_dir_all(&destination)?;
                access.set(&destination)?;
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.write_file(entry, &destination)?;
                access.set(&destination)?;
            }
            EntryType::Symlink => {
                symlink(link_name(entry)?, &destination)?;
                access.set_owner(&destination)?;
            }
            EntryType::Link => self.hard_link(&confined(&link_name(entry)?)?, &destination)?,
            // Devices and pipes, as in a bundled root's /dev.
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, size: u64) -> Result<(), Error> {
        self.bytes = self.bytes.saturating_add(size);
        self.entries += 1;
        if self.bytes > MAX_BYTES || self.entries > MAX_ENTRIES {
            let message = format!(
                "the package is over the limit of {} GiB or {MAX_ENTRIES} files",
                MAX_BYTES >> 30
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(())
    }

    fn aside(&self, path: &Path) -> Option<PathBuf> {
        let index = self
            .borrowed
            .binary_search_by(|borrowed| borrowed.as_path().cmp(path))
            .ok()?;
        Some(self.staging.path().join(index.to_string()))
    }

    fn make_parent(&mut self, parent: &Path) -> Result<PathBuf, Error> {
        if let Some((_, resolved)) = self
            .last_parent
            .as_ref()
            .filter(|(named, _)| named == parent)
        {
            return Ok(resolved.clone());
        }
        if parent.as_os_str().is_empty() {
            return Ok(self.top());
        }
        let resolved = match self.resolve(parent)? {
            Some(resolved) => resolved,
            None => {
                let above = self.make_parent(parent.parent().unwrap_or(Path::new("")))?;
                let folder = above.join(parent.file_name().unwrap_or_default());
                // A file or a dangling link gives way, as it would under an overlay mount.
                self.remove(&folder)?;
                fs::create_dir(&folder)?;
                Access {
                    mode: 0o755,
                    uid: 0,
                    gid: 0,
                }
                .set(&folder)?;
                self.count(0)?;
                folder
            }
        };
        self.last_parent = Some((parent.to_owned(), resolved.clone()));
        Ok(resolved)
    }

    /// Where a folder of the package really is, with no link left in its path; `None` if there is no such folder.
    fn resolve(&self, folder: &Path) -> Result<Option<PathBuf>, Error> {
        let outside =
            || Error::invalid("its path goes through a link that leads out of /skyhook-package");
        match self.root.canonicalize(folder) {
            Ok(real) if real.starts_with(PACKAGE) => {
                Ok(Some(self.top().join(real)).filter(|real| real.is_dir()))
            }
            Ok(_) => Err(outside()),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(None),
                io::ErrorKind::PermissionDenied => Err(outside()),
                _ => Err(Error::invalid(error.to_string())),
            },
        }
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.last_parent = None;
        tree::remove(path)
    }

    fn write_file(
        &mut self,
        entry: &mut Entry<impl Read>,
        destination: &Path,
    ) -> Result<(), Error> {
        let mut file = File::create_new(destination)?;
        // Dirty pages are not dropped by this advice; the kernel only starts to write them.
        #[cfg(target_os = "linux")]
        let write_back = |file: &File, from: u64| {
            posix_fadvise(file, from as _, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)
        };
        #[cfg(not(target_os = "linux"))]
        let write_back = |_: &File, _: u64| nix::Result::Ok(());
        let (mut length, mut flushed) = (0, 0);
        loop {
            let count = fill(entry, &mut self.buffer)?;
            file.write_all(&self.buffer[..count])?;
            length += count as u64;
            if count < self.buffer.len() {
                break;
            }
            if length - flushed >= WRITE_BACK_BYTES {
                let _ = write_back(&file, flushed);
                flushed = length;
            }
        }
        if length != entry.size() {
            return Err(Error::invalid("the layer ends in the middle of this file"));
        }
        // Builds and bytecode caches compare times.
        if let Some(time) = entry
            .header()
            .mtime()
            .ok()
            .and_then(|s| UNIX_EPOCH.checked_add(Duration::from_secs(s)))
        {
            file.set_modified(time)?;
        }
        if self.entries <= FEW_ENTRIES || length >= WRITE_BYTES as u64 {
            let _ = write_back(&file, flushed);
        }
        Ok(())
    }

    fn hard_link(&mut self, target: &Path, destination: &Path) -> Result<(), Error> {
        let source = if target.starts_with(PACKAGE) {
            let folder = self.resolve(target.parent().unwrap_or(target))?;
            folder.map(|folder| folder.join(target.file_name().unwrap_or_default()))
        } else if let Some(aside) = self.aside(target) {
            Some(aside)
        } else {
            if self.missed.insert(target.to_owned()) {
                self.missed_bytes += target.as_os_str().len();
            }
            if self.missed_bytes > MAX_BORROWED_BYTES {
                let message =
                    "the package has hard links to files outside it whose names take over 1 MiB";
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            // A stand-in, so that links to this link work for the rest of the pass.
            return Ok(File::create_new(destination).map(drop)?);
        };
        match source
            .filter(|source| fs::symlink_metadata(source).is_ok_and(|found| !found.is_dir()))
        {
            Some(source) => Ok(fs::hard_link(source, destination)?),
            None => Err(Error::invalid(format!(
                "hard link to {:.200}, which is not a file of the image",
                target.to_string_lossy()
            ))),
        }
    }

    fn whiteout(&mut self, parent: &Path, hidden: &OsStr) -> Result<(), Error> {
        if matches!(hidden.as_bytes(), b"" | b"." | b"..") {
            return Err(Error::invalid("the whiteout names no file"));
        }
        let folder = match parent.components().next() {
            None => Some(self.top()),
            Some(first) if first.as_os_str() == PACKAGE => self.resolve(parent)?,
            Some(_) => None,
        };
        match folder {
            Some(folder) if hidden == ".wh..opq" => self.hide_children(&folder)?,
            Some(folder) => self.hide(&folder.join(hidden))?,
            None => {}
        }
        Ok(())
    }

    /// Removes what lower layers put at `path`. A whiteout may come after this layer's own files.
    fn hide(&mut self, path: &Path) -> io::Result<()> {
        let Some(written) = &self.written else {
            return Ok(());
        };
        if !written.contains(&self.hasher.hash_one(path)) {
            self.remove(path)
        } else if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
            self.hide_children(path)
        } else {
            Ok(())
        }
    }

    fn hide_children(&mut self, folder: &Path) -> io::Result<()> {
        fs::read_dir(folder)?.try_for_each(|child| self.hide(&child?.path()))
    }
}

/// The path from the image's root. A leading `/` means that root, as it does to runtimes.
fn confined(name: &Path) -> Result<PathBuf, Error> {
    /// Deeper than any real tree, and shallow enough for the functions that recurse over one.
    const MAX_DEPTH: usize = 256;
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(Error::invalid("a path in a layer may not contain `..`"));
    }
    if name.components().count() > MAX_DEPTH {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("the path is over {MAX_DEPTH} folders deep"),
        ));
    }
    Ok(name
        .components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .collect())
}

fn link_name(entry: &Entry<impl Read>) -> Result<PathBuf, Error> {
    Ok(entry
        .link_name()?
        .ok_or_else(|| Error::invalid("the link has no target"))?
        .into_owned())
}

/// Decoders yield a little at a time, and each write is a system call.
fn fill(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..])? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

fn sync_each(folder: &Path) -> io::Result<()> {
    for child in fs::read_dir(folder)? {
        let child = child?;
        match child.file_type()? {
            kind if kind.is_dir() => sync_each(&child.path())?,
            kind if kind.is_file() => File::open(child.path())?.sync_all()?,
            _ => {}
        }
    }
    File::open(folder)?.sync_all()
}
