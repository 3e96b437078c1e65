//! Names in a built-in package's spec that it would pass over, and so succeed without doing what was meant.

use std::collections::BTreeSet;

use super::{Builtin, Origin, Package};
use crate::text;

/// The keys that `script` runs.
pub const SCRIPTS: [&str; 10] = [
    "apply.sh",
    "apply_check.sh",
    "upgrade.sh",
    "upgrade_check.sh",
    "config.sh",
    "config_check.sh",
    "post_interrupt.sh",
    "post_interrupt_check.sh",
    "uninstall.sh",
    "uninstall_check.sh",
];

/// Words for a script's job that are far from its name, or nearer to the wrong one.
const SYNONYMS: [(&[&str], &str); 5] = [
    (
        &["install", "setup", "run", "main", "init", "script"],
        "apply.sh",
    ),
    (
        &["check", "verify", "test", "install_check", "install-check"],
        "apply_check.sh",
    ),
    (&["configure"], "config.sh"),
    (&["update"], "upgrade.sh"),
    (&["remove", "cleanup", "delete"], "uninstall.sh"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Typo {
    #[error("configMap key {key} would never run, and no script names it; did you mean {meant}?")]
    IdleScript { key: String, meant: &'static str },
    #[error("this built-in does not read configMap key {key}; did you mean {meant}?")]
    UnknownKey { key: String, meant: &'static str },
    #[error("this built-in reads no configMap, and so not key {0}")]
    NoKeys(String),
    #[error("this built-in needs configMap key {0}")]
    MissingKey(&'static str),
    #[error("this built-in does not read env {name}; did you mean {meant}?")]
    UnknownVariable { name: String, meant: &'static str },
}

impl Package {
    pub fn typo(&self) -> Option<Typo> {
        let Origin::Builtin(builtin) = self.origin() else {
            return None;
        };
        match builtin {
            Builtin::Script => self.idle_script(),
            Builtin::Files => self.missing_key("files.conf"),
            Builtin::KernelModules => self.unknown_key(&["load", "blacklist"]),
            Builtin::KernelCmdline => self.unknown_key(&["arguments"]),
            Builtin::OsPackages => self.unknown_key(&["packages"]),
            Builtin::RebootRequired => self
                .unknown_key(&[])
                .or_else(|| self.unknown_variable(&["SENTINEL_FILE", "SENTINEL_COMMAND"])),
            // These read every key.
            Builtin::Sysctl | Builtin::SystemdUnit => None,
        }
    }

    fn keys(&self) -> Vec<&str> {
        self.config_map.keys().map(String::as_str).collect()
    }

    fn missing_key(&self, meant: &'static str) -> Option<Typo> {
        if self.config_map.contains_key(meant) {
            return None;
        }
        Some(match text::misspelling_of(meant, &self.keys()) {
            Some(key) => Typo::UnknownKey {
                key: key.into(),
                meant,
            },
            None => Typo::MissingKey(meant),
        })
    }

    fn unknown_key(&self, known: &[&'static str]) -> Option<Typo> {
        let key = self
            .config_map
            .keys()
            .find(|key| !known.contains(&key.as_str()))?
            .clone();
        Some(match text::nearest(&key, known) {
            Some(meant) => Typo::UnknownKey { key, meant },
            None => Typo::NoKeys(key),
        })
    }

    fn unknown_variable(&self, known: &[&'static str]) -> Option<Typo> {
        self.env.iter().find_map(|variable| {
            Some(Typo::UnknownVariable {
                name: variable.name.clone(),
                meant: text::misspelling_of(&variable.name, known)?,
            })
        })
    }

    /// A key that looks like a script, and that neither we nor any script would run.
    fn idle_script(&self) -> Option<Typo> {
        let (unnamed, texts) = self.unnamed_keys();
        let is_any_used = texts.iter().any(|text| computes_names(text));
        unnamed.into_iter().find_map(|key| {
            let (stem, is_shell) = match key.rsplit_once('.') {
                Some((stem, "sh" | "bash")) => (stem, true),
                _ => (key, false),
            };
            let as_script = format!("{stem}.sh");
            let exact = SCRIPTS.into_iter().find(|script| *script == as_script);
            let synonym = SYNONYMS
                .iter()
                .find(|(words, _)| words.contains(&stem))
                .map(|(_, meant)| *meant);
            let slip = exact
                .or(text::misspelling_of(key, &SCRIPTS))
                .filter(|_| synonym.is_none());
            let is_script = is_shell || self.config_map[key].starts_with("#!");
            let is_idle = if is_any_used {
                is_shell && slip.is_some()
            } else {
                is_script || slip.is_some()
            };
            let meant = slip.or(synonym).or(text::nearest(key, &SCRIPTS))?;
            is_idle.then(|| Typo::IdleScript {
                key: key.into(),
                meant,
            })
        })
    }

    /// The keys that no script or variable names, directly or through other keys; and the texts of all the rest.
    fn unnamed_keys(&self) -> (BTreeSet<&str>, Vec<&str>) {
        let mut unnamed: BTreeSet<&str> = self.keys().into_iter().collect();
        let mut texts: Vec<&str> = self
            .env
            .iter()
            .map(|variable| variable.value.as_str())
            .collect();
        texts.extend(
            SCRIPTS
                .iter()
                .filter_map(|script| self.config_map.get(unnamed.take(script)?))
                .map(String::as_str),
        );
        let mut read = 0;
        while let Some(text) = texts.get(read).copied() {
            for word in text.split(|character| !is_in_name(character)) {
                // As in `${HELPER:-helper.sh}`.
                if let Some(key) = unnamed
                    .take(word)
                    .or_else(|| unnamed.take(word.trim_matches(['-', '.'])))
                {
                    texts.push(&self.config_map[key]);
                }
            }
            read += 1;
        }
        (unnamed, texts)
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

/// Whether a script reaches keys by a glob or a variable, so that any key may be in use.
fn computes_names(script: &str) -> bool {
    let leads_to_one_key = |after: &str| {
        let name = after
            .trim_start_matches(['"', '\''])
            .strip_prefix('/')
            .unwrap_or_default();
        let rest = name.trim_start_matches(is_in_name);
        rest.len() < name.len() && !rest.starts_with(['*', '?', '[', '{', '$'])
    };
    // A script's own directory is that of the keys.
    ["dirname", "BASH_SOURCE", "${0%"]
        .iter()
        .any(|own_directory| script.contains(own_directory))
        || script
            .split("configmaps")
            .skip(1)
            .any(|after| !leads_to_one_key(after))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn complaint(builtin: &str, config_map: Value) -> String {
        let package: Package =
            from_value(json!({"version": "1", "builtin": builtin, "configMap": config_map}))
                .unwrap();
        package
            .typo()
            .map(|typo| typo.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn a_key_that_would_do_nothing_is_refused_with_the_name_that_was_meant() {
        for (builtin, config_map, meant) in [
            ("script", json!({"install.sh": "true"}), "mean apply.sh?"),
            (
                "script",
                json!({"install.sh": "true", "uninstall.sh": "echo uninstall.sh"}),
                "mean apply.sh?",
            ),
            (
                "script",
                json!({"apply.sh": "true", "apply-check.sh": "true"}),
                "mean apply_check.sh?",
            ),
            (
                "script",
                json!({"apply.sh": "ls configmaps/*", "apply-check.sh": ""}),
                "mean apply_check.sh?",
            ),
            ("script", json!({"apply": "true"}), "mean apply.sh?"),
            ("script", json!({"Apply.sh": "true"}), "mean apply.sh?"),
            ("script", json!({"apply.bash": "true"}), "mean apply.sh?"),
            (
                "script",
                json!({"apply.py": "#!/usr/bin/python3"}),
                "mean apply.sh?",
            ),
            (
                "script",
                json!({"post-interrupt.sh": "true"}),
                "mean post_interrupt.sh?",
            ),
            (
                "script",
                json!({"a.sh": ". b.sh", "b.sh": ". a.sh"}),
                "would never run",
            ),
            (
                "files",
                json!({"file.conf": "motd /etc/motd", "motd": ""}),
                "key file.conf; did you mean files.conf?",
            ),
            ("files", json!({}), "needs configMap key files.conf"),
            (
                "kernel-modules",
                json!({"blocklist": "nouveau"}),
                "mean blacklist?",
            ),
            (
                "kernel-cmdline",
                json!({"args": "iommu=pt"}),
                "mean arguments?",
            ),
            ("os-packages", json!({"package": "jq"}), "mean packages?"),
            (
                "reboot-required",
                json!({"sentinel": ""}),
                "reads no configMap",
            ),
        ] {
            let complaint = complaint(builtin, config_map.clone());
            assert!(complaint.contains(meant), "{config_map}: {complaint}");
        }
    }

    #[test]
    fn helpers_and_data_are_fine() {
        for config_map in [
            json!({"apply.sh": r#". "$SKYHOOK_DIR/configmaps/lib.sh""#, "lib.sh": "bash install.sh", "install.sh": ""}),
            json!({"apply.sh": r#"for f in "$SKYHOOK_DIR"/configmaps/*.sh; do . "$f"; done"#, "10-gpu.sh": ""}),
            json!({"apply.sh": r#"cd $SKYHOOK_DIR/configmaps; bash "$(uname -m).sh""#, "x86_64.sh": ""}),
            json!({"apply.sh": r#"bash configmaps/tune-$GPU.sh"#, "tune-h100.sh": ""}),
            json!({"apply.sh": "cp configmaps/* /etc/app", "config": "", "run.sh": ""}),
            json!({"apply.sh": "true", "limits.conf": "", "config.yaml": "", "note": ""}),
            json!({}),
        ] {
            assert_eq!(complaint("script", config_map), "");
        }
    }
}
