//! Where to ask for a registry's images: mirrors first, then the registry, as containerd's `hosts.toml` says.

use std::{
    fs, io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;

use crate::{Error, ErrorKind, containerd, transport::Tls};

pub struct Endpoint {
    /// The API's root, usually ending in `/v2`.
    pub root: Url,
    /// Trusted to say which digest a tag stands for.
    pub resolves: bool,
    pub pulls: bool,
    pub tls: Tls,
    pub headers: HeaderMap,
}

impl Endpoint {
    fn new(address: &str, override_path: bool) -> Result<Self, Error> {
        let url = if address.contains("://") {
            address.to_owned()
        } else {
            format!("https://{address}")
        };
        let root = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut root =
            root.ok_or_else(|| setting(format!("{address:?} is not an http or https address")))?;
        let path = root.path().trim_end_matches('/').to_owned();
        root.set_path(&if override_path || path.ends_with("/v2") {
            path
        } else {
            format!("{path}/v2")
        });
        Ok(Self {
            root,
            resolves: true,
            pulls: true,
            tls: Tls::default(),
            headers: HeaderMap::new(),
        })
    }

    /// Host and port, as an image reference would spell them.
    pub fn host(&self) -> String {
        let host = self.root.host_str().unwrap_or_default();
        self.root
            .port()
            .map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
    }
}

/// Blocking. The endpoints for `registry`, in the order to try them.
pub fn discover(
    registry: &str,
    mirrors: &[String],
    config: &containerd::Config,
) -> Result<Vec<Endpoint>, Error> {
    let inline = |address: &str| {
        let mut endpoint = Endpoint::new(address, false)?;
        let tls = config.tls(&endpoint.host());
        let read = |path: &str| {
            if path.is_empty() {
                Ok(Vec::new())
            } else {
                read_pem(Path::new(path))
            }
        };
        endpoint.tls = Tls {
            authorities: read(&tls.ca_file)?,
            identity: [read(&tls.cert_file)?, read(&tls.key_file)?].concat(),
            skip_verify: tls.insecure_skip_verify,
        };
        Ok::<_, Error>(endpoint)
    };
    let mirrors = mirrors.iter().chain(config.mirrors(registry));
    let mut endpoints = mirrors
        .map(|address| inline(address))
        .collect::<Result<Vec<_>, _>>()?;
    let origin = if registry == "docker.io" {
        "registry-1.docker.io"
    } else {
        registry
    };

    if let Some(dir) = hosts_dir(registry, config) {
        let path = dir.join("hosts.toml");
        let found = match fs::read_to_string(&path) {
            Ok(text) => parse_hosts(&text, &dir, origin),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                certificate_files(&dir, origin).map(|e| vec![e])
            }
            Err(error) => Err(error.into()),
        };
        endpoints.extend(found.map_err(|error| error.context(path.display()))?);
    } else {
        let mut endpoint = inline(origin)?;
        // containerd lets a registry on the host itself go without a trusted certificate, or without TLS.
        let host = endpoint
            .root
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback());
        endpoint.tls.skip_verify |= is_local;
        endpoints.push(endpoint);
        if is_local {
            endpoints.push(Endpoint::new(&format!("http://{registry}"), false)?);
        }
    }
    Ok(endpoints)
}

fn hosts_dir(registry: &str, config: &containerd::Config) -> Option<PathBuf> {
    let portable = registry
        .rsplit_once(':')
        .map(|(host, port)| format!("{host}_{port}_"));
    let names: Vec<&str> = portable
        .as_deref()
        .into_iter()
        .chain([registry, "_default"])
        .collect();
    config
        .hosts_roots()
        .flat_map(|root| names.iter().map(|name| root.join(name)))
        .find(|dir| dir.is_dir())
}

/// Docker's layout, which containerd falls back to: `*.crt` are authorities, `x.cert` and `x.key` a client's.
fn certificate_files(dir: &Path, origin: &str) -> Result<Endpoint, Error> {
    let mut endpoint = Endpoint::new(origin, false)?;
    for authority in containerd::expand(&dir.join("*.crt")) {
        endpoint.tls.authorities.extend(read_pem(&authority)?);
    }
    if let Some(certificate) = containerd::expand(&dir.join("*.cert")).first() {
        endpoint.tls.identity = [
            read_pem(certificate)?,
            read_pem(&certificate.with_extension("key"))?,
        ]
        .concat();
    }
    Ok(endpoint)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Host {
    server: String,
    capabilities: Vec<String>,
    ca: Strings,
    client: Strings,
    skip_verify: bool,
    override_path: bool,
    header: std::collections::BTreeMap<String, Strings>,
    /// The mirrors, in the file's order.
    host: toml::Table,
}

/// The format takes a string, a list, or for `client` a list of pairs.
#[derive(Deserialize)]
#[serde(untagged)]
enum Strings {
    One(String),
    Many(Vec<Strings>),
}

impl Default for Strings {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Strings {
    fn all(&self) -> Vec<&str> {
        match self {
            Self::One(text) if text.is_empty() => Vec::new(),
            Self::One(text) => vec![text],
            Self::Many(items) => items.iter().flat_map(Self::all).collect(),
        }
    }

    fn first(&self) -> &Self {
        match self {
            Self::Many(items) => items.first().unwrap_or(self),
            Self::One(_) => self,
        }
    }
}

fn parse_hosts(text: &str, dir: &Path, origin: &str) -> Result<Vec<Endpoint>, Error> {
    let malformed = |error: toml::de::Error| setting(error.message());
    let file: Host = toml::from_str(text).map_err(malformed)?;
    let mut endpoints = Vec::new();
    for (address, table) in &file.host {
        endpoints.push(
            table
                .clone()
                .try_into::<Host>()
                .map_err(malformed)?
                .endpoint(address, dir)?,
        );
    }
    endpoints.push(file.endpoint(
        if file.server.is_empty() {
            origin
        } else {
            &file.server
        },
        dir,
    )?);
    Ok(endpoints)
}

impl Host {
    fn endpoint(&self, address: &str, dir: &Path) -> Result<Endpoint, Error> {
        let can = |what| {
            self.capabilities.is_empty()
                || self
                    .capabilities
                    .iter()
                    .any(|c| c.eq_ignore_ascii_case(what))
        };
        let read = |files: &Strings| {
            files
                .all()
                .iter()
                .map(|file| read_pem(&dir.join(file)))
                .collect::<Result<Vec<_>, _>>()
                .map(|p| p.concat())
        };
        let mut headers = HeaderMap::new();
        for (name, values) in &self.header {
            for value in values.all() {
                let header = HeaderName::try_from(name)
                    .ok()
                    .zip(HeaderValue::try_from(value).ok());
                let (name, value) =
                    header.ok_or_else(|| setting(format!("header {name:?} is malformed")))?;
                headers.append(name, value);
            }
        }
        let tls = Tls {
            authorities: read(&self.ca)?,
            identity: read(self.client.first())?,
            skip_verify: self.skip_verify,
        };
        let root = Endpoint::new(address, self.override_path)?.root;
        Ok(Endpoint {
            root,
            resolves: can("resolve"),
            pulls: can("pull"),
            tls,
            headers,
        })
    }
}

/// Ends with a line break, so that files can be joined.
fn read_pem(path: &Path) -> Result<Vec<u8>, Error> {
    let mut pem = fs::read(path)
        .map_err(|error| setting(format!("cannot read {}: {error}", path.display())))?;
    pem.push(b'\n');
    Ok(pem)
}

fn setting(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Io, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `discover` makes of these files under containerd's `config_path`.
    fn discovered(registry: &str, files: &[(&str, &str)]) -> Result<Vec<Endpoint>, Error> {
        let dir = tempfile::tempdir().unwrap();
        let settings = format!("plugins.cri.registry.config_path = {:?}", dir.path());
        for (name, content) in [("config.toml", settings.as_str())].iter().chain(files) {
            fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            fs::write(dir.path().join(name), content).unwrap();
        }
        discover(
            registry,
            &[],
            &containerd::Config::load(&dir.path().join("config.toml"))?,
        )
    }

    fn roots(endpoints: &[Endpoint]) -> Vec<&str> {
        endpoints
            .iter()
            .map(|endpoint| endpoint.root.as_str())
            .collect()
    }

    #[test]
    fn mirrors_keep_their_order_and_the_server_comes_last() {
        let hosts = r#"
            server = "http://origin.example"
            [host."z.example/cache"]
            capabilities = ["pull"]
            ca = ["ca.pem"]
            client = [["c.pem", "k.pem"], ["other.pem", ""]]
            header = { x-team = ["a", "b"] }
            [host."http://a.example:81/v2/proxy/"]
            override_path = true
            skip_verify = true"#;
        let files = [
            ("r.example_5000_/hosts.toml", hosts),
            ("r.example_5000_/ca.pem", "CA"),
            ("r.example_5000_/c.pem", "CERT"),
            ("r.example_5000_/k.pem", "KEY"),
        ];
        let found = discovered("r.example:5000", &files).unwrap();
        let expected = [
            "https://z.example/cache/v2",
            "http://a.example:81/v2/proxy",
            "http://origin.example/v2",
        ];
        assert_eq!(roots(&found), expected);
        assert!(
            !found[0].resolves && found[0].pulls && found[1].resolves && found[1].tls.skip_verify
        );
        assert_eq!(found[0].tls.authorities, b"CA\n");
        assert_eq!(found[0].tls.identity, b"CERT\nKEY\n");
        assert_eq!(found[0].headers.get_all("x-team").iter().count(), 2);
    }

    #[test]
    fn the_default_folder_serves_registries_without_their_own() {
        let files = [
            ("_default/hosts.toml", "[host.'https://all.example']"),
            ("own.example/ca.crt", "CA"),
        ];
        let other = discovered("other.example", &files).unwrap();
        assert_eq!(
            roots(&other),
            ["https://all.example/v2", "https://other.example/v2"]
        );
        let own = discovered("own.example", &files).unwrap();
        assert_eq!(roots(&own), ["https://own.example/v2"]);
        assert_eq!(own[0].tls.authorities, b"CA\n");
    }

    #[test]
    fn only_a_registry_on_the_host_itself_goes_unverified() {
        for (registry, is_local) in [
            ("localhost:5000", true),
            ("[::1]:5000", true),
            ("localhost.example", false),
        ] {
            let found = discovered(registry, &[]).unwrap();
            assert_eq!(
                (found[0].tls.skip_verify, found.len() == 2),
                (is_local, is_local),
                "{registry}"
            );
        }
    }

    #[test]
    fn a_broken_file_is_named() {
        for text in ["server = ", "ca = 'missing.pem'", "[host.'ftp://x']"] {
            let error = discovered("r.example", &[("r.example/hosts.toml", text)])
                .err()
                .unwrap();
            assert!(error.message.contains("r.example/hosts.toml"), "{error}");
        }
    }
}
