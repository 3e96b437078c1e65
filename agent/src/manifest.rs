//! A package's config.json.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Component, Path},
};

use anyhow::{Context, ensure};
use serde::Deserialize;

/// Room for thousands of steps. Parsed, the densest text takes ten times as much.
const SIZE_LIMIT: u64 = 1 << 20;
const MODES: [&str; 5] = ["apply", "upgrade", "config", "post-interrupt", "uninstall"];

#[derive(Debug, Deserialize)]
pub struct Manifest {
    schema_version: String,
    pub package_name: String,
    pub package_version: String,
    pub expected_config_files: Vec<String>,
    modes: BTreeMap<String, Vec<Step>>,
}

#[derive(Debug, Deserialize)]
pub struct Step {
    pub name: String,
    /// Inside `skyhook_dir/`.
    pub path: String,
    #[serde(default)]
    pub arguments: Vec<String>,
    #[serde(default = "only_zero")]
    pub returncodes: Vec<i32>,
    /// The step may run any number of times.
    #[serde(default)]
    pub idempotence: bool,
    #[serde(default)]
    pub upgrade_step: bool,
    pub env: Option<BTreeMap<String, String>>,
    on_host: Option<bool>,
}

fn only_zero() -> Vec<i32> {
    vec![0]
}

impl Manifest {
    /// Reads the config.json of the package in `folder`, and checks that its steps are there.
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(inside(folder, "config.json")?)?
                .take(SIZE_LIMIT + 1)
                .read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= SIZE_LIMIT,
                "it is larger than {} MiB",
                SIZE_LIMIT >> 20
            );
            let manifest = Self::parse(&bytes)?;
            for step in manifest.all_steps() {
                inside(folder, &format!("skyhook_dir/{}", step.path))
                    .with_context(|| format!("step {}", step.name))?;
            }
            Ok(manifest)
        };
        read().context("config.json")
    }

    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        // It goes by a byte order mark, if there is one.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!malformed, "it is not saved as UTF-8");
        let manifest: Self = serde_json::from_str(&text)?;
        ensure!(
            manifest.schema_version == "v1",
            "schema_version is {:?}, and must be \"v1\"",
            manifest.schema_version
        );
        for mode in manifest.modes.keys() {
            ensure!(
                MODES.contains(&mode.strip_suffix("-check").unwrap_or(mode)),
                "{mode:?} is not a mode"
            );
        }
        for mode in MODES {
            let checked = manifest.steps(mode).is_empty()
                || !manifest.steps(&format!("{mode}-check")).is_empty();
            ensure!(checked, "mode {mode} has steps, and so needs {mode}-check");
        }
        for step in manifest.all_steps() {
            ensure!(
                step.on_host != Some(false),
                "step {} has on_host: false, but steps run only on the host",
                step.name
            );
            ensure!(
                is_relative(&step.path),
                "step {}: path {:?} is not inside skyhook_dir/",
                step.name,
                step.path
            );
        }
        // These become paths under the log folder and configmaps/.
        for name in manifest
            .expected_config_files
            .iter()
            .chain([&manifest.package_name, &manifest.package_version])
        {
            ensure!(
                is_relative(name),
                "{name:?} cannot be used as a file's name"
            );
        }
        Ok(manifest)
    }

    pub fn steps(&self, mode: &str) -> &[Step] {
        self.modes.get(mode).map_or(&[], Vec::as_slice)
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.modes.values().flatten()
    }
}

fn is_relative(path: &str) -> bool {
    !path.is_empty()
        && !path.contains('\0')
        && Path::new(path)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// The regular file that `path` leads to, if links do not take it out of `folder`.
pub fn inside(folder: &Path, path: &str) -> anyhow::Result<std::path::PathBuf> {
    let file = folder
        .join(path)
        .canonicalize()
        .with_context(|| format!("the package has no {path}"))?;
    ensure!(
        file.starts_with(folder.canonicalize()?) && file.is_file(),
        "{path} is not a file inside the package"
    );
    Ok(file)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    fn config(modes: Value) -> String {
        let config = json!({"schema_version": "v1", "package_name": "p", "package_version": "1", "expected_config_files": [], "modes": modes, "root_dir": "/"});
        format!("{config:#}")
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let text = config(json!({"apply-check": [{"name": "a", "path": "a.sh"}]}));
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.into_bytes(),
        ] {
            assert_eq!(
                Manifest::parse(&bytes).unwrap().steps("apply-check")[0].returncodes,
                [0]
            );
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (modes, cause) in [
            (
                json!({"apply": [{"name": "a", "path": "a.sh"}]}),
                "needs apply-check",
            ),
            (json!({"aply-check": []}), "not a mode"),
            (
                json!({"apply-check": [{"name": "a", "path": "../a.sh"}]}),
                "not inside",
            ),
            (
                json!({"apply-check": [{"name": "a", "path": "/bin/sh"}]}),
                "not inside",
            ),
            (
                json!({"apply-check": [{"name": "a", "path": "a.sh", "on_host": false}]}),
                "on_host",
            ),
        ] {
            let error = Manifest::parse(config(modes).as_bytes())
                .unwrap_err()
                .to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_accepted_names_only_paths_inside_its_folder(
            names in vec(r"(a|\.|\.\.|/|\\|\x00| ){0,4}", 3),
            damage in vec((any::<usize>(), select(&b"\"{}[],:\\/.-0e\xff"[..])), 0..3),
        ) {
            let mut bytes = json!({
                "schema_version": "v1", "package_name": names[0], "package_version": "1",
                "expected_config_files": [names[1]],
                "modes": {"apply-check": [{"name": "a", "path": names[2], "returncodes": [1], "env": {"a": "b"}}]},
            }).to_string().into_bytes();
            let length = bytes.len();
            damage.iter().for_each(|(at, byte)| bytes[at % length] = *byte);
            if let Ok(read) = Manifest::parse(&bytes) {
                let paths = read.all_steps().map(|step| &step.path).chain(&read.expected_config_files);
                for path in paths.chain([&read.package_name, &read.package_version]) {
                    prop_assert!(!path.is_empty() && !path.starts_with('/') && path.split('/').all(|part| part != ".."));
                }
            }
        }
    }
}
