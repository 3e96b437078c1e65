//! `package init`.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result, ensure};
use regex::Regex;

use crate::page::Page;

/// What stands for the package's name in them.
const NAME: &str = "my-package";
const FILES: [(&str, &str); 5] = [
    ("config.json", include_str!("../../template/config.json")),
    (
        "skyhook_dir/apply.sh",
        include_str!("../../template/skyhook_dir/apply.sh"),
    ),
    (
        "skyhook_dir/apply_check.sh",
        include_str!("../../template/skyhook_dir/apply_check.sh"),
    ),
    (
        "skyhook_dir/uninstall.sh",
        include_str!("../../template/skyhook_dir/uninstall.sh"),
    ),
    (
        "skyhook_dir/uninstall_check.sh",
        include_str!("../../template/skyhook_dir/uninstall_check.sh"),
    ),
];

/// Whether a resource can have a package under this key.
pub fn is_key(name: &str) -> bool {
    Regex::new("^[a-z][-a-z0-9]{0,42}$").is_ok_and(|key| key.is_match(name))
}

pub fn run(folder: &Path, name: Option<String>, dry_run: bool) -> Result<()> {
    let of_folder = || {
        Some(
            std::path::absolute(folder)
                .ok()?
                .file_name()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    let name = name.or_else(of_folder).unwrap_or_default();
    ensure!(
        is_key(&name),
        "{name:?} cannot name a package; give --name up to 43 lower-case letters, digits and '-', a letter first"
    );
    for path in FILES.map(|(path, _)| folder.join(path)) {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists already, and nothing was written",
            path.display()
        );
    }
    let mut page = Page::default();
    for (path, text) in FILES {
        let (mode, path) = (
            if text.starts_with("#!") { 0o755 } else { 0o644 },
            folder.join(path),
        );
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let mut file = fs::OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(&path)?;
            file.write_all(text.replace(NAME, &name).as_bytes())
        };
        if !dry_run {
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        page.line(format!(
            "wrote {}{}",
            path.display(),
            if dry_run { " (dry run)" } else { "" }
        ));
    }
    page.line(format!(
        "\nEdit the steps, then: kubectl nodewright package push {} REGISTRY/{name}",
        folder.display()
    ));
    page.print()
}
