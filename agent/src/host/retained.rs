//! Where deleted resources' records wait, and the folders of packages that were left on the host.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nodewright_api::{protocol, text};
use nodewright_runner::durable;

use super::{HOME, entries, keep_newest, make_private, remove_tree};
use crate::plan::Retained;

/// Deleted resources whose records are kept.
const KEPT: usize = 256;

fn records(root: &Path) -> PathBuf {
    root.join(HOME).join("retained")
}

/// A resource's name may take all the room that a file's name has.
fn file(root: &Path, resource: &str) -> PathBuf {
    records(root).join(format!("{}.json", text::fit(resource, 200)))
}

/// Has a folder for each resource, as the root has.
pub fn parking(root: &Path) -> PathBuf {
    root.join(HOME).join("parked")
}

/// Records that are damaged are as good as none, as with the state file.
pub fn read(root: &Path, resource: &str) -> io::Result<Option<Retained>> {
    match fs::read(file(root, resource)) {
        Ok(bytes) => Ok(protocol::decode(&String::from_utf8_lossy(&bytes)).ok()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn write(root: &Path, resource: &str, retained: &Retained) -> io::Result<()> {
    if retained.resource.packages.is_empty() && retained.resource.left.is_empty() {
        return remove_tree(&file(root, resource));
    }
    make_private(&records(root))?;
    durable::write(
        &file(root, resource),
        protocol::encode(retained).as_bytes(),
        0o600,
    )?;
    keep_newest(entries(&records(root)), KEPT, remove_tree)
}

/// Without the state file nothing says whether they are still true.
pub fn clear(root: &Path) -> io::Result<()> {
    remove_tree(&records(root))
}
