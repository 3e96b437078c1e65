//! From an image's top manifest to the layers for this host.

use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Error, ErrorKind,
    digest::Digest,
    registry::{Object, Repository},
};

/// Indexes may nest, though builders make only one level.
const MAX_INDEX_DEPTH: usize = 4;
/// Runtimes stop at about 128.
const MAX_LAYERS: usize = 512;

pub struct Layer {
    pub digest: Digest,
    pub size: u64,
}

/// An index or a manifest, OCI's or Docker's. `mediaType` is optional, so the fields tell them apart.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// An image that names no platform holds only scripts, and suits any.
    fn suits(&self, architecture: &str) -> bool {
        let named = match self.architecture.as_str() {
            "x86_64" | "x86-64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        matches!(self.os.as_str(), "linux" | "") && (named == architecture || named.is_empty())
    }
}

/// This host's architecture, as images spell it.
pub fn host_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        "x86" => "386",
        other => other,
    }
}

pub async fn layers(repository: &mut Repository<'_>, top: &[u8]) -> Result<Vec<Layer>, Error> {
    let architecture = host_architecture();
    let mut document: Document = parse(top, "manifest")?;
    let mut platform_is_known = false;
    for _ in 0..MAX_INDEX_DEPTH {
        let Some(entries) = &document.manifests else {
            break;
        };
        let entry = choose(entries, architecture)?;
        platform_is_known = entry.platform.is_some();
        document = parse(
            &repository
                .document(Object::Manifest(&Digest::parse(&entry.digest)?))
                .await?,
            "manifest",
        )?;
    }
    let (Some(config), Some(layers)) = (document.config, document.layers) else {
        return Err(Error::invalid(
            "the manifest is not that of an OCI or Docker (schema 2) image",
        ));
    };
    if layers.len() > MAX_LAYERS {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("{} layers; the limit is {MAX_LAYERS}", layers.len()),
        ));
    }
    if !platform_is_known {
        let config = repository
            .document(Object::Blob(&Digest::parse(&config.digest)?))
            .await?;
        let platform: Platform = parse(&config, "image config")?;
        if !platform.suits(architecture) {
            return Err(wrong_architecture([&platform].into_iter(), architecture));
        }
    }
    layers
        .iter()
        .map(|layer| {
            Ok(Layer {
                digest: Digest::parse(&layer.digest)?,
                size: layer.size,
            })
        })
        .collect()
}

fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T, Error> {
    // A registry that is down for maintenance, or a proxy before it, may answer with a page for people.
    if json.trim_ascii_start().starts_with(b"<") {
        return Err(Error::new(
            ErrorKind::Unreachable,
            format!("the registry sends a web page for the {what}"),
        ));
    }
    serde_json::from_slice(json)
        .map_err(|error| Error::invalid(format!("malformed {what}: {:.200}", error.to_string())))
}

/// The lowest variant wins, since every processor of the architecture runs it.
fn choose<'a>(entries: &'a [Descriptor], architecture: &str) -> Result<&'a Descriptor, Error> {
    let suitable = entries.iter().filter(|entry| {
        entry
            .platform
            .as_ref()
            .is_none_or(|p| p.suits(architecture))
    });
    suitable
        .min_by_key(|entry| {
            (
                entry.platform.is_none(),
                entry.platform.as_ref().map(|platform| &platform.variant),
            )
        })
        .ok_or_else(|| {
            wrong_architecture(
                entries.iter().filter_map(|entry| entry.platform.as_ref()),
                architecture,
            )
        })
}

fn wrong_architecture<'a>(
    offered: impl Iterator<Item = &'a Platform>,
    architecture: &str,
) -> Error {
    // Attestations are listed as unknown/unknown.
    let offered = offered.filter(|platform| platform.os != "unknown").take(16);
    let offered: Vec<_> = offered
        .map(|platform| format!("{:.16}/{:.16}", platform.os, platform.architecture))
        .collect();
    let message = format!(
        "this host is linux/{architecture}, but the image is built for [{}]",
        offered.join(", ")
    );
    Error::new(ErrorKind::WrongArchitecture, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(platforms: &[&str]) -> Vec<Descriptor> {
        let entry = |name: &&str| {
            let mut parts = name.split('/').map(String::from);
            let (os, architecture) = (parts.next().unwrap(), parts.next().unwrap());
            let platform = Some(Platform {
                os,
                architecture,
                variant: parts.next(),
            });
            Descriptor {
                digest: name.to_string(),
                size: 0,
                platform,
            }
        };
        platforms.iter().map(entry).collect()
    }

    #[test]
    fn the_baseline_variant_for_the_host_is_chosen() {
        let index = entries(&[
            "unknown/unknown",
            "windows/amd64",
            "linux/amd64/v3",
            "linux/amd64",
            "linux/arm64/v8",
        ]);
        assert_eq!(choose(&index, "amd64").unwrap().digest, "linux/amd64");
        assert_eq!(choose(&index, "arm64").unwrap().digest, "linux/arm64/v8");
    }

    #[test]
    fn a_missing_platform_lists_those_on_offer() {
        let error = choose(&entries(&["linux/s390x", "unknown/unknown"]), "amd64")
            .err()
            .unwrap();
        assert_eq!(error.kind, ErrorKind::WrongArchitecture);
        assert!(error.message.ends_with("[linux/s390x]"), "{error}");
    }
}
