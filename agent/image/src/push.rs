//! Builds images, and publishes them.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};
use oci_client::{
    Client, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::{
        IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE,
        OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    },
};
pub use oci_client::{Reference, secrets::RegistryAuth};
use serde_json::{Value, json};

use crate::{digest::Digest, manifest::host_architecture};

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

fn digest(bytes: &[u8]) -> String {
    Digest::of(bytes).to_string()
}

/// A layer as the registry stores it.
#[derive(Clone)]
pub struct Layer {
    pub media_type: String,
    pub blob: Vec<u8>,
    /// The digest of the uncompressed archive.
    pub diff_id: String,
}

impl Layer {
    pub fn uncompressed(tar: Vec<u8>) -> Self {
        Self {
            media_type: IMAGE_LAYER_MEDIA_TYPE.into(),
            diff_id: digest(&tar),
            blob: tar,
        }
    }

    pub fn gzip(tar: &[u8]) -> Result<Self> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(tar)?;
        Ok(Self {
            media_type: IMAGE_LAYER_GZIP_MEDIA_TYPE.into(),
            diff_id: digest(tar),
            blob: encoder.finish()?,
        })
    }

    /// `folder` without any `.git`, placed at `path` in the image. Modes and symbolic links are kept. Owners are root
    /// and times are fixed, so the same files always make the same layer.
    pub fn of_folder(folder: &Path, path: &str) -> Result<Self> {
        let mut tar = tar::Builder::new(Vec::new());
        let mut pending = vec![(folder.canonicalize()?, PathBuf::from(path))];
        while let Some((from, to)) = pending.pop() {
            let inside = append(&mut tar, &from, &to)
                .with_context(|| format!("cannot read {}", from.display()))?;
            pending.extend(
                inside
                    .iter()
                    .rev()
                    .map(|name| (from.join(name), to.join(name))),
            );
        }
        Self::gzip(&tar.into_inner()?)
    }

    /// Executable files, each given as its path and content.
    pub fn of_files(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Self> {
        let mut tar = tar::Builder::new(Vec::new());
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.as_ref().len() as u64);
            header.set_mode(0o755);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            tar.append_data(&mut header, path.as_ref(), content.as_ref())?;
        }
        Self::gzip(&tar.into_inner()?)
    }
}

/// Returns the names in a folder, sorted.
fn append(tar: &mut tar::Builder<Vec<u8>>, from: &Path, to: &Path) -> Result<Vec<OsString>> {
    let (metadata, mut header) = (from.symlink_metadata()?, tar::Header::new_gnu());
    header.set_metadata_in_mode(&metadata, tar::HeaderMode::Deterministic);
    header.set_mode(metadata.mode() & 0o7777);
    let mut names = Vec::new();
    if metadata.is_symlink() {
        tar.append_link(&mut header, to, from.read_link()?)?;
    } else if metadata.is_dir() {
        tar.append_data(&mut header, to, io::empty())?;
        names = from
            .read_dir()?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<_>>()?;
    } else {
        ensure!(metadata.is_file(), "it is not a file, a folder or a link");
        tar.append_data(&mut header, to, File::open(from)?)?;
    }
    names.retain(|name| name != ".git");
    names.sort();
    Ok(names)
}

#[derive(Clone)]
pub struct Image {
    pub architecture: String,
    pub layers: Vec<Layer>,
    pub command: Vec<String>,
}

impl Image {
    /// An image for this machine's architecture.
    pub fn new(layers: Vec<Layer>) -> Self {
        Self {
            architecture: host_architecture().into(),
            layers,
            command: Vec::new(),
        }
    }
}

/// All that a tag stands for, ready to be sent.
#[derive(Default)]
pub struct Bundle {
    /// By digest.
    blobs: BTreeMap<String, Vec<u8>>,
    /// Each with its media type. The tag names the last.
    manifests: Vec<(&'static str, String)>,
}

impl Bundle {
    pub fn single(image: &Image) -> Self {
        let mut bundle = Self::default();
        bundle.add_image(image);
        bundle
    }

    /// A multi-architecture index.
    pub fn index(images: &[Image]) -> Self {
        let mut bundle = Self::default();
        let entries: Vec<Value> = images.iter().map(|image| bundle.add_image(image)).collect();
        let index = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": entries});
        bundle
            .manifests
            .push((OCI_IMAGE_INDEX_MEDIA_TYPE, index.to_string()));
        bundle
    }

    pub fn digest(&self) -> String {
        self.manifests
            .last()
            .map(|(_, manifest)| digest(manifest.as_bytes()))
            .unwrap_or_default()
    }

    /// Returns its entry for an index.
    fn add_image(&mut self, image: &Image) -> Value {
        let layers: Vec<Value> = image
            .layers
            .iter()
            .map(|it| self.add_blob(&it.media_type, &it.blob))
            .collect();
        let diff_ids: Vec<_> = image.layers.iter().map(|layer| &layer.diff_id).collect();
        let config = json!({
            "os": "linux", "architecture": image.architecture,
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
            "config": {"Env": [PATH], "Cmd": image.command},
        });
        let config = self.add_blob(IMAGE_CONFIG_MEDIA_TYPE, config.to_string().as_bytes());
        let manifest = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": config, "layers": layers});
        let manifest = manifest.to_string();
        let mut entry = describe(
            OCI_IMAGE_MEDIA_TYPE,
            &digest(manifest.as_bytes()),
            manifest.len(),
        );
        entry["platform"] = json!({"os": "linux", "architecture": image.architecture});
        self.manifests.push((OCI_IMAGE_MEDIA_TYPE, manifest));
        entry
    }

    fn add_blob(&mut self, media_type: &str, blob: &[u8]) -> Value {
        let digest = digest(blob);
        self.blobs
            .entry(digest.clone())
            .or_insert_with(|| blob.to_vec());
        describe(media_type, &digest, blob.len())
    }
}

fn describe(media_type: &str, digest: &str, size: usize) -> Value {
    json!({"mediaType": media_type, "digest": digest, "size": size})
}

/// One tag in one registry.
pub struct Target {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
}

impl Target {
    pub fn new(reference: Reference, login: RegistryAuth, plain_http: bool) -> Result<Self> {
        let client = Client::try_from(ClientConfig {
            protocol: if plain_http {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            use_monolithic_push: true,
            connect_timeout: Some(Duration::from_secs(10)),
            ..ClientConfig::default()
        })?;
        Ok(Self {
            client,
            reference,
            login,
        })
    }

    /// The digest that the tag stands for now, if the registry shows one.
    pub async fn digest(&self) -> Result<Option<String>> {
        use OciDistributionError::*;
        use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, NotFound};
        match self
            .client
            .fetch_manifest_digest(&self.reference, &self.login)
            .await
        {
            Ok(digest) => Ok(Some(digest)),
            // Some registries answer for a repository that does not exist yet as for a private one.
            Err(
                ImageManifestNotFoundError(_)
                | ServerError { code: 404, .. }
                | UnauthorizedError { .. },
            ) => Ok(None),
            Err(RegistryError { envelope, .. })
                if envelope.errors.iter().all(|it| {
                    matches!(it.code, ManifestUnknown | NameUnknown | NotFound | Denied)
                }) =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn push(&self, bundle: Bundle) -> Result<()> {
        let Self {
            client,
            reference,
            login,
        } = self;
        client
            .auth(reference, login, RegistryOperation::Push)
            .await?;
        for (digest, blob) in bundle.blobs {
            client.push_blob(reference, blob, &digest).await?;
        }
        let last = bundle.manifests.len().saturating_sub(1);
        for (place, (media_type, manifest)) in bundle.manifests.into_iter().enumerate() {
            let by_digest = reference.clone_with_digest(digest(manifest.as_bytes()));
            let name = if place == last { reference } else { &by_digest };
            client
                .push_manifest_raw(name, manifest, media_type.parse()?)
                .await?;
        }
        Ok(())
    }
}
