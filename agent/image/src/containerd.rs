//! The registry settings in containerd's `config.toml`.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::{Error, ErrorKind, credentials::Login};

const DEFAULT_HOSTS_ROOTS: &str = "/etc/containerd/certs.d:/etc/docker/certs.d";
/// The image plug-in's name in versions 1, 2 and 3 of the file.
const PLUGINS: [&str; 3] = [
    "cri",
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.images",
];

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
    ///
    /// One that cannot be read is an error: without its mirrors, the image could come from somewhere else.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut config = Self::default();
        for import in config.merge(path)? {
            for file in expand(&path.with_file_name("").join(import)) {
                config.merge(&file)?;
            }
        }
        Ok(config)
    }

    /// Returns the file's imports.
    fn merge(&mut self, path: &Path) -> Result<Vec<String>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct File {
            imports: Vec<String>,
            plugins: toml::Table,
        }
        let unusable = |why: &str| Error::new(ErrorKind::Io, why).context(path.display());
        let text = match fs::read(path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(unusable(&error.to_string())),
        };
        // Only the message: the full error quotes the line, which may hold a password.
        let file: File = toml::from_str(&text).map_err(|error| unusable(error.message()))?;
        for (plugin, table) in PLUGINS
            .iter()
            .filter_map(|name| Some((name, file.plugins.get(*name)?.get("registry")?)))
        {
            // Here even the message quotes the value, up to what was expected in its place.
            let found: Self = table.clone().try_into().map_err(|error| {
                let expected = error
                    .message()
                    .rsplit_once(", expected ")
                    .map_or("another value", |(_, it)| it);
                unusable(&format!(
                    "the table plugins.{plugin:?}.registry is malformed: expected {expected}"
                ))
            })?;
            if !found.config_path.is_empty() {
                self.config_path = found.config_path;
            }
            self.mirrors.extend(found.mirrors);
            self.configs.extend(found.configs);
        }
        Ok(file.imports)
    }

    /// The folders that hold one folder for each registry.
    pub fn hosts_roots(&self) -> impl Iterator<Item = &Path> {
        let roots = if self.config_path.is_empty() {
            DEFAULT_HOSTS_ROOTS
        } else {
            &self.config_path
        };
        roots.split(':').map(Path::new)
    }

    pub fn mirrors(&self, registry: &str) -> &[String] {
        self.mirrors
            .get(registry)
            .or_else(|| self.mirrors.get("*"))
            .map_or(&[], |mirror| &mirror.endpoint)
    }

    pub fn tls(&self, host: &str) -> InlineTls {
        self.configs
            .get(host)
            .map(|config| config.tls.clone())
            .unwrap_or_default()
    }

    pub fn login(&self, host: &str) -> Option<&Login> {
        self.configs.get(host)?.auth.as_ref()
    }
}

/// The files whose names match the last part of `pattern`, in order.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let (Some(folder), Some(name)) = (pattern.parent(), pattern.file_name()) else {
        return Vec::new();
    };
    let name = WildMatch::new(&name.to_string_lossy());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| name.matches(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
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
        let config = Config::load(&dir.path().join("config.toml")).unwrap();
        assert_eq!(
            config.hosts_roots().collect::<Vec<_>>(),
            [Path::new("/a"), Path::new("/b")]
        );
        assert_eq!(config.mirrors("registry.example"), ["https://any.example"]);
        assert!(config.login("any.example").is_some());
    }
}
