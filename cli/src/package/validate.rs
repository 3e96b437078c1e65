//! `package validate`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nodewright_agent::manifest::Manifest;

use crate::page::{Page, count};

pub fn read(folder: &Path) -> Result<Manifest> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    Manifest::read(folder).with_context(|| format!("{} is not a valid package", folder.display()))
}

pub fn run(folder: &Path) -> Result<()> {
    let (manifest, mut page) = (read(folder)?, Page::default());
    let steps = count(manifest.all_steps().count(), "step");
    page.line(format!(
        "{} {} is valid, with {steps}.",
        manifest.package_name, manifest.package_version
    ));
    for name in manifest
        .expected_config_files
        .iter()
        .filter(|name| !folder.join("configmaps").join(name).exists())
    {
        page.line(format!("A resource must give it the configMap key {name}."));
    }
    page.print()
}
