//! Getting a package ready to run: its values, its image, and its folder.

use std::{path::Path, sync::Arc};

use nodewright_api::{
    protocol::{Failure, FailureReason},
    spec::Origin,
};
use nodewright_image::{ErrorKind, Image, Links, Source, copy_tree};

use super::{LinuxHost, blocking, env, folder, runner::Scope};
use crate::{manifest::Manifest, plan::Job, values::Values};

impl LinuxHost {
    /// Finds every fault that can be found without touching the host, so that no node is drained in vain.
    pub(super) async fn prepare(&self, job: &Job, values: &Values) -> Result<(), Failure> {
        tokio::join!(
            self.examine(job, values),
            self.warm_up(Scope::of(job.record.spec()))
        )
        .0
    }

    async fn examine(&self, job: &Job, values: &Values) -> Result<(), Failure> {
        let spec = job.record.spec();
        env::resolve(&spec.env, values, &self.settings.host_ip)?;
        self.probe_disk().await?;
        let Some(source) = source(job) else {
            return Ok(());
        };
        let files = match folder::usable(&self.settings.copy_dir_root, job) {
            Some(folder) if !job.record.refetch => folder,
            _ => self.fetch(source, values).await?.dir,
        };
        let shipped = folder::own_config_files(&files);
        let missing =
            |name: &&String| !spec.config_map.contains_key(*name) && !shipped.join(name).exists();
        match read_manifest(&files)?
            .expected_config_files
            .iter()
            .find(missing)
        {
            Some(name) => Err(Failure::new(
                FailureReason::InvalidPackage,
                format!("the package expects configMap key {name}"),
            )),
            None => Ok(()),
        }
    }

    async fn fetch(&self, source: Source, values: &Values) -> Result<Image, Failure> {
        let image = self
            .images
            .fetch(&source, &values.pull_secrets()?)
            .await
            .map_err(|error| {
                let reason = match error.kind {
                    ErrorKind::NotFound => FailureReason::ImageNotFound,
                    ErrorKind::Unauthorized => FailureReason::Unauthorized,
                    ErrorKind::RateLimited => FailureReason::RateLimited,
                    ErrorKind::WrongArchitecture => FailureReason::WrongArchitecture,
                    ErrorKind::DigestMismatch => FailureReason::DigestMismatch,
                    ErrorKind::DiskFull => FailureReason::DiskFull,
                    ErrorKind::TooLarge => FailureReason::ImageTooLarge,
                    ErrorKind::InvalidImage => FailureReason::InvalidImage,
                    ErrorKind::Unreachable => FailureReason::RegistryUnreachable,
                    ErrorKind::Io => FailureReason::HostError,
                };
                Failure::new(reason, error.message)
            })?;
        self.fetched
            .lock()
            .expect("no holder panics")
            .insert(source, image.clone());
        Ok(image)
    }

    /// Makes the package's folder right, and copies its root_dir/ over the host if asked to.
    pub(super) async fn lay_out(
        &self,
        job: &Arc<Job>,
        values: &Values,
        root_dir: bool,
    ) -> Result<(), Failure> {
        let root = self.settings.copy_dir_root.clone();
        let mut image = None;
        if let Some(source) =
            source(job).filter(|_| job.record.refetch || folder::usable(&root, job).is_none())
        {
            let prepared = self
                .fetched
                .lock()
                .expect("no holder panics")
                .get(&source)
                .cloned();
            image = Some(match prepared.filter(|image| image.dir.exists()) {
                Some(image) => image,
                None => self.fetch(source, values).await?,
            });
        }
        let (job, node) = (job.clone(), values.node.clone());
        blocking("lay out the package's folder", move || {
            folder::lay_out(&root, &job, image.as_ref(), &node)?;
            let folder = folder::path(&root, &job);
            let overlay = folder.join("root_dir");
            if root_dir && folder::is_folder(&overlay) {
                copy_tree(&overlay, Path::new("/"), Links::Follow)?;
                nodewright_runner::durable::sync_host(&folder)?;
            }
            Ok(())
        })
        .await
    }
}

fn source(job: &Job) -> Option<Source> {
    let spec = job.record.spec();
    let Origin::Image(repository) = spec.origin() else {
        return None;
    };
    Some(Source {
        repository: repository.into(),
        tag: spec.version.clone(),
        digest: spec.container_sha.clone(),
    })
}

pub fn read_manifest(folder: &Path) -> Result<Manifest, Failure> {
    Manifest::read(folder).map_err(|error| Failure::new(FailureReason::InvalidPackage, error))
}
