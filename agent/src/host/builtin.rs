//! The packages of host-scripts/, which ship inside the agent.

use std::{fs, io, path::Path, sync::LazyLock};

use include_dir::{Dir, DirEntry, File, include_dir};
use nodewright_api::{spec::Builtin, text};

static PACKAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../host-scripts");

/// Changes with any built-in package, so that a new agent lays its own out again.
pub static DIGEST: LazyLock<String> = LazyLock::new(|| {
    text::short_hash(
        files(&PACKAGES)
            .into_iter()
            .flat_map(File::contents)
            .copied()
            .collect::<Vec<u8>>(),
    )
});

pub fn name(builtin: Builtin) -> String {
    serde_json::json!(builtin)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

/// Writes the package out as an image would have it, with the shared shell code among its steps.
pub fn unpack(builtin: Builtin, to: &Path) -> io::Result<()> {
    for (from, to) in [
        (name(builtin), to.to_owned()),
        ("_lib".into(), to.join("skyhook_dir")),
    ] {
        for file in PACKAGES.get_dir(&from).map(files).unwrap_or_default() {
            let path = to.join(file.path().strip_prefix(&from).map_err(io::Error::other)?);
            fs::create_dir_all(path.parent().unwrap_or(&to))?;
            fs::write(path, file.contents())?;
        }
    }
    Ok(())
}

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let within = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(folder) => files(folder),
        DirEntry::File(file) => vec![file],
    };
    folder.entries().iter().flat_map(within).collect()
}

#[cfg(test)]
mod tests {
    use crate::manifest::Manifest;

    #[test]
    fn every_built_in_package_is_valid() {
        let schema = schemars::schema_for!(nodewright_api::spec::Builtin);
        for builtin in schema.as_value()["enum"].as_array().unwrap() {
            let folder = tempfile::tempdir().unwrap();
            super::unpack(
                serde_json::from_value(builtin.clone()).unwrap(),
                folder.path(),
            )
            .unwrap();
            assert_ne!(
                Manifest::read(folder.path()).unwrap().all_steps().count(),
                0,
                "{builtin}"
            );
        }
    }
}
