//! Publishes images in the lab's registry.

use anyhow::{Context, Result};
use nodewright_image::push::{Bundle, RegistryAuth, Target};
pub use nodewright_image::push::{Image, Layer};
use sha2::{Digest, Sha256};

use crate::layout::REGISTRY;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Where an image went.
pub struct Pushed {
    pub repository: String,
    pub digest: String,
}

pub struct Registry {
    address: &'static str,
}

impl Default for Registry {
    fn default() -> Self {
        Self { address: REGISTRY }
    }
}

impl Registry {
    pub async fn has(&self, name_and_tag: &str) -> Result<bool> {
        Ok(self.target(name_and_tag)?.0.digest().await?.is_some())
    }

    pub async fn push(&self, name_and_tag: &str, image: &Image) -> Result<Pushed> {
        self.send(name_and_tag, Bundle::single(image)).await
    }

    /// Publishes a multi-architecture index of `images`.
    pub async fn push_index(&self, name_and_tag: &str, images: &[Image]) -> Result<Pushed> {
        self.send(name_and_tag, Bundle::index(images)).await
    }

    async fn send(&self, name_and_tag: &str, bundle: Bundle) -> Result<Pushed> {
        let ((target, repository), digest) = (self.target(name_and_tag)?, bundle.digest());
        target
            .push(bundle)
            .await
            .with_context(|| format!("cannot push {name_and_tag}"))?;
        Ok(Pushed { repository, digest })
    }

    /// With its repository.
    fn target(&self, name_and_tag: &str) -> Result<(Target, String)> {
        let reference =
            format!("{}/{name_and_tag}", self.address).parse::<nodewright_image::push::Reference>();
        let reference = reference.with_context(|| format!("{name_and_tag:?} is not a NAME:TAG"))?;
        let repository = format!("{}/{}", self.address, reference.repository());
        Ok((
            Target::new(reference, RegistryAuth::Anonymous, true)?,
            repository,
        ))
    }
}
