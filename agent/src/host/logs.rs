//! Steps' log files.

use std::{
    fs, io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use nodewright_api::time::Timestamp;
use nodewright_runner::journal::Fields;

use super::{entries, folder::is_folder, keep_newest, remove_tree};
use crate::{
    logbook::{self, KEPT, Logbook},
    plan::HostState,
};

/// Makes a step's next log file in `folder`, and enters it in its package's logbook under `root`.
pub fn create(root: &Path, folder: &Path, step_path: &str, fields: &Fields) -> io::Result<PathBuf> {
    let file = next_file(folder, step_path)?;
    fs::OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&file)?;
    let Fields {
        resource,
        package,
        version,
        stage,
        step,
    } = fields;
    let entered = Logbook::of(root, resource, package)
        .and_then(|book| book.enter(&file, stage, version, step));
    // A file system without hard links costs the plugin's view of the log, not the log.
    entered
        .inspect_err(|error| tracing::warn!(%error, "{} is not in the logbook", file.display()))
        .ok();
    Ok(file)
}

/// Keeps the logs of only the last few deleted resources, removed packages and versions of a package.
pub fn collect(root: &Path, state: &HostState) -> io::Result<()> {
    let name = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let logbooks = root.join(logbook::FOLDER);
    let deleted = entries(&logbooks).filter(|path| !state.resources.contains_key(&name(path)));
    keep_newest(deleted, KEPT, |books| {
        remove_tree(&root.join(name(books))).and_then(|()| remove_tree(books))
    })?;
    for (resource_name, resource) in &state.resources {
        let removed = entries(&logbooks.join(resource_name))
            .filter(|path| !resource.packages.contains_key(&name(path)));
        keep_newest(removed, KEPT, remove_tree)?;
        // Steps may keep logs of their own here.
        let is_version = |path: &PathBuf| {
            is_folder(path)
                && name(path)
                    .trim_start_matches('v')
                    .split('.')
                    .take(2)
                    .all(|it| it.parse::<u64>().is_ok())
        };
        for package in entries(&root.join(resource_name)).filter(|path| is_folder(path)) {
            keep_newest(entries(&package).filter(is_version), KEPT, remove_tree)?;
        }
    }
    Ok(())
}

/// Names a step's next log file in `folder`, and makes room for it among the five that are kept.
fn next_file(folder: &Path, step: &str) -> io::Result<PathBuf> {
    let prefix = format!("{}-", step.trim_start_matches("./").replace('/', "_"));
    let name = format!(
        "{prefix}{}.log",
        Timestamp::now().strftime("%Y-%m-%d-%H%M%S%.6f")
    );
    // `a.sh-b.sh` is another step, whose logs also start with `a.sh-`; their names are longer.
    let is_ours = |other: &str| other.starts_with(&prefix) && other.len() == name.len();
    fs::create_dir_all(folder)?;
    let mut old: Vec<PathBuf> = entries(folder)
        .filter(|path| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(is_ours)
        })
        .collect();
    old.sort();
    old.iter()
        .rev()
        .skip(KEPT - 1)
        .try_for_each(fs::remove_file)?;
    Ok(folder.join(name))
}
