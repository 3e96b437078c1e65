//! The registry settings in containerd's `config.toml`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::credentials::Login;

const DEFAULT_HOSTS_ROOTS: &str = "/etc/containerd/certs.d:/etc/docker/certs.d";
/// The image plug-in's name in versions 1, 2 and 3 of the file.
const PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    config_path: String,
    mirrors: BTreeMap<String, Mirror>,
    configs: BTreeMap<String, HostConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mirror {
    endpoint: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostConfig {
    auth: Option<Login>,
    tls: InlineTls,
}

/// TLS settings in the form that came before `hosts.toml`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct InlineTls {
    pub ca_file: String,
    pub cert_file: String,
    pub key_file: String,
    pub insecure_skip_verify: bool,
}

impl Config {
    /// Blocking. A missing file means another runtime, or containerd's defaults.
    pub fn load(path: &Path) -> Self {
        let mut config = Self::default();
        for import in config.merge(path) {
            for file in expand(&path.with_file_name("").join(import)) {
                config.merge(&file);
            }
        }
        config
    }

    /// Returns the file's imports.
    fn merge(&mut self, path: &Path) -> Vec<String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct File {
            imports: Vec<String>,
            plugins: toml::Table,
        }
        let Ok(text) = fs::read_to_string(path) else { return Vec::new() };
        let file: File = toml::from_str(&text).unwrap_or_else(|error| {
            // Only the message: the full error quotes the line, which may hold a password.
            tracing::warn!(path = %path.display(), error = error.message(), "ignoring containerd's settings");
            File::default()
        });
        let tables = PLUGINS.iter().filter_map(|name| file.plugins.get(*name)?.get("registry"));
        for found in tables.filter_map(|table| table.clone().try_into::<Self>().ok()) {
            if !found.config_path.is_empty() {
                self.config_path = found.config_path;
            }
            self.mirrors.extend(found.mirrors);
            self.configs.extend(found.configs);
        }
        file.imports
    }

    /// The folders that hold one folder for each registry.
    pub fn hosts_roots(&self) -> impl Iterator<Item = &Path> {
        let roots = if self.config_path.is_empty() { DEFAULT_HOSTS_ROOTS } else { &self.config_path };
        roots.split(':').map(Path::new)
    }

    pub fn mirrors(&self, registry: &str) -> &[String] {
        self.mirrors.get(registry).or_else(|| self.mirrors.get("*")).map_or(&[], |mirror| &mirror.endpoint)
    }

    pub fn tls(&self, host: &str) -> InlineTls {
        self.configs.get(host).map(|config| config.tls.clone()).unwrap_or_default()
    }

    pub fn login(&self, host: &str) -> Option<&Login> {
        self.configs.get(host)?.auth.as_ref()
    }
}

/// The files whose names match the last part of `pattern`, in order.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let (Some(folder), Some(name)) = (pattern.parent(), pattern.file_name()) else { return Vec::new() };
    let name = WildMatch::new(&name.to_string_lossy());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.filter(|entry| name.matches(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_override_the_main_file() {
        let dir = tempfile::tempdir().unwrap();
        let main = r#"
            imports = ["*.d.toml"]
            [plugins."io.containerd.grpc.v1.cri".registry]
            config_path = "/old"
            mirrors."*".endpoint = ["https://any.example"]
            configs."any.example".auth = { username = "u", password = "p" }"#;
        fs::write(dir.path().join("config.toml"), main).unwrap();
        let import = "[plugins.'io.containerd.cri.v1.images'.registry]\nconfig_path = '/a:/b'";
        fs::write(dir.path().join("1.d.toml"), import).unwrap();
        let config = Config::load(&dir.path().join("config.toml"));
        assert_eq!(config.hosts_roots().collect::<Vec<_>>(), [Path::new("/a"), Path::new("/b")]);
        assert_eq!(config.mirrors("registry.example"), ["https://any.example"]);
        assert!(config.login("any.example").is_some());
    }
}
