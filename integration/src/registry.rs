//! Builds images, and publishes them in the lab's registry.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::layout::{REGISTRY, SYSTEM_PATH};
use crate::tools;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

/// A layer as the registry stores it. The fields are public so that a test can build an odd one.
#[derive(Clone)]
pub struct Layer {
    pub media_type: String,
    pub blob: Vec<u8>,
    /// The digest of the uncompressed archive.
    pub diff_id: String,
}

impl Layer {
    pub fn uncompressed(tar: Vec<u8>) -> Self {
        Self { media_type: IMAGE_LAYER_MEDIA_TYPE.into(), diff_id: digest(&tar), blob: tar }
    }

    pub fn gzip(tar: &[u8]) -> Result<Self> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(tar)?;
        Ok(Self { media_type: IMAGE_LAYER_GZIP_MEDIA_TYPE.into(), diff_id: digest(tar), blob: encoder.finish()? })
    }

    /// `folder`, placed at `path` in the image, with its modes and symbolic links.
    pub fn of_folder(folder: &Path, path: &str) -> Result<Self> {
        let mut tar = tar::Builder::new(Vec::new());
        tar.follow_symlinks(false);
        tar.append_dir_all(path, folder).with_context(|| format!("cannot read {}", folder.display()))?;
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

#[derive(Clone)]
pub struct Image {
    pub architecture: String,
    pub layers: Vec<Layer>,
    pub command: Vec<String>,
}

impl Image {
    /// An image for this machine's architecture.
    pub fn new(layers: Vec<Layer>) -> Self {
        Self { architecture: tools::architecture().into(), layers, command: Vec::new() }
    }
}

/// Where an image went.
pub struct Pushed {
    pub repository: String,
    pub digest: String,
}

pub struct Registry(Client);

impl Default for Registry {
    fn default() -> Self {
        Self(Client::new(ClientConfig {
            protocol: ClientProtocol::Http,
            use_monolithic_push: true,
            ..Default::default()
        }))
    }
}

impl Registry {
    pub async fn has(&self, name_and_tag: &str) -> Result<bool> {
        Ok(self.0.fetch_manifest_digest(&reference(name_and_tag)?, &RegistryAuth::Anonymous).await.is_ok())
    }

    pub async fn push(&self, name_and_tag: &str, image: &Image) -> Result<Pushed> {
        let target = reference(name_and_tag)?;
        let manifest = self.push_blobs(&target, image).await?;
        self.push_manifest(&target, manifest, OCI_IMAGE_MEDIA_TYPE).await
    }

    /// Publishes a multi-architecture index of `images`.
    pub async fn push_index(&self, name_and_tag: &str, images: &[Image]) -> Result<Pushed> {
        let target = reference(name_and_tag)?;
        let mut entries = Vec::new();
        for image in images {
            let manifest = self.push_blobs(&target, image).await?;
            let digest = digest(manifest.as_bytes());
            entries.push(json!({
                "mediaType": OCI_IMAGE_MEDIA_TYPE, "digest": digest, "size": manifest.len(),
                "platform": {"os": "linux", "architecture": image.architecture},
            }));
            self.push_manifest(&target.clone_with_digest(digest), manifest, OCI_IMAGE_MEDIA_TYPE).await?;
        }
        let index = json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": entries});
        self.push_manifest(&target, index.to_string(), OCI_IMAGE_INDEX_MEDIA_TYPE).await
    }

    /// Returns the manifest that names them.
    async fn push_blobs(&self, target: &Reference, image: &Image) -> Result<String> {
        let mut layers = Vec::new();
        for layer in &image.layers {
            layers.push(self.push_blob(target, &layer.media_type, layer.blob.clone()).await?);
        }
        let diff_ids: Vec<_> = image.layers.iter().map(|layer| &layer.diff_id).collect();
        let config = json!({
            "os": "linux", "architecture": image.architecture,
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
            "config": {"Env": [format!("PATH={SYSTEM_PATH}")], "Cmd": image.command},
        });
        let config = self.push_blob(target, IMAGE_CONFIG_MEDIA_TYPE, config.to_string().into_bytes()).await?;
        Ok(json!({"schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": config, "layers": layers})
            .to_string())
    }

    async fn push_blob(&self, target: &Reference, media_type: &str, blob: Vec<u8>) -> Result<Value> {
        let (digest, size) = (digest(&blob), blob.len());
        self.0.push_blob(target, blob, &digest).await.with_context(|| format!("cannot push {target}"))?;
        Ok(json!({"mediaType": media_type, "digest": digest, "size": size}))
    }

    async fn push_manifest(&self, target: &Reference, manifest: String, media_type: &str) -> Result<Pushed> {
        let digest = digest(manifest.as_bytes());
        let pushed = self.0.push_manifest_raw(target, manifest, media_type.parse()?).await;
        pushed.with_context(|| format!("cannot push {target}"))?;
        Ok(Pushed { repository: format!("{REGISTRY}/{}", target.repository()), digest })
    }
}

fn reference(name_and_tag: &str) -> Result<Reference> {
    format!("{REGISTRY}/{name_and_tag}").parse().with_context(|| format!("{name_and_tag:?} is not a NAME:TAG"))
}
