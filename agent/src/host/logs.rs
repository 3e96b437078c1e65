//! Steps' log files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nodewright_api::time::Timestamp;

use super::entries;

const KEPT: usize = 5;

/// Names a step's next log file in `folder`, and makes room for it among the five that are kept.
pub fn next_file(folder: &Path, step: &str) -> io::Result<PathBuf> {
    let prefix = format!("{}-", step.trim_start_matches("./").replace('/', "_"));
    let name = format!("{prefix}{}.log", Timestamp::now().strftime("%Y-%m-%d-%H%M%S%.6f"));
    // `a.sh-b.sh` is another step, whose logs also start with `a.sh-`; their names are longer.
    let is_ours = |other: &str| other.starts_with(&prefix) && other.len() == name.len();
    fs::create_dir_all(folder)?;
    let mut old: Vec<PathBuf> =
        entries(folder).filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_ours)).collect();
    old.sort();
    old.iter().rev().skip(KEPT - 1).try_for_each(fs::remove_file)?;
    Ok(folder.join(name))
}
