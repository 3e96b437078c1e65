//! The cache of unpacked packages: `<digest>` folders are complete, `<digest>.<random>` ones are work in progress.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::task::spawn_blocking;

use crate::{
    Error, ErrorKind,
    digest::Digest,
    download,
    layer::Unpacker,
    manifest::{self, Layer},
    name::{self, Name},
    registry::{Object, Repository},
    transport::Clients,
    tree,
};

/// One pass, one more for hard links that lead out of the package, and one for links among those.
const MAX_PASSES: usize = 3;

/// Which image to fetch. A digest wins over the tag.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub repository: String,
    pub tag: String,
    pub digest: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// A folder for the store alone: `collect` removes whatever else is in it.
    pub cache: PathBuf,
    /// Registry host to mirror URLs, tried before those that containerd knows.
    pub mirrors: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Of the manifest that the tag names: for a multi-architecture image, the index.
    pub digest: String,
    /// The unpacked `/skyhook-package`, to be copied and never changed.
    pub dir: PathBuf,
}

pub struct Store {
    cache: PathBuf,
    mirrors: Arc<BTreeMap<String, Vec<String>>>,
    clients: Clients,
    /// By folder name. Whoever holds one may create or remove that digest's folders.
    locks: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Store {
    pub fn new(settings: Settings) -> Self {
        let Settings { cache, mirrors } = settings;
        Self {
            cache,
            mirrors: Arc::new(mirrors),
            clients: Clients::default(),
            locks: Mutex::default(),
        }
    }

    /// `pull_secrets` are the contents of `.dockerconfigjson` or `.dockercfg` files.
    /// Concurrent calls for one digest share the work, and a cached digest needs no network.
    pub async fn fetch(&self, source: &Source, pull_secrets: &[Vec<u8>]) -> Result<Image, Error> {
        // A tag cannot hold the `+` of a version's build metadata; publishers write `_`, as Helm does.
        let tag = source.tag.replace('+', "_");
        let name = match &source.digest {
            Some(digest) => format!("{}@{digest}", source.repository),
            None => format!("{}:{tag}", source.repository),
        };
        self.fetch_tagged(source, &tag, pull_secrets)
            .await
            .map_err(|error| {
                if error.kind == ErrorKind::Unreachable {
                    self.clients.forget();
                }
                error.context(name)
            })
    }

    async fn fetch_tagged(
        &self,
        source: &Source,
        tag: &str,
        pull_secrets: &[Vec<u8>],
    ) -> Result<Image, Error> {
        let name = Name::parse(&source.repository)?;
        let pinned = source.digest.as_deref().map(Digest::parse).transpose()?;
        if let Some(digest) = &pinned {
            let _guard = self.lock(&digest.folder_name()).lock_owned().await;
            let image = self.image(digest);
            if image.dir.is_dir() {
                return Ok(image);
            }
        } else {
            name::check_tag(tag)?;
        }

        let mut repository =
            Repository::open(name, &self.mirrors, &self.clients, pull_secrets).await?;
        let top = repository
            .document(pinned.as_ref().map_or(Object::Tag(tag), Object::Manifest))
            .await?;
        let digest = pinned.unwrap_or_else(|| Digest::of(&top));
        let _guard = self.lock(&digest.folder_name()).lock_owned().await;
        let image = self.image(&digest);
        if !image.dir.is_dir() {
            let layers = manifest::layers(&mut repository, &top).await?;
            self.unpack(&mut repository, &layers, &digest)
                .await
                .map_err(|error| match error.kind {
                    ErrorKind::DiskFull | ErrorKind::Io => {
                        error.context(format!("cannot write to {}", self.cache.display()))
                    }
                    _ => error,
                })?;
        }
        Ok(image)
    }

    async fn unpack(
        &self,
        repository: &mut Repository<'_>,
        layers: &[Layer],
        digest: &Digest,
    ) -> Result<(), Error> {
        let mut borrowed = Vec::new();
        for _ in 0..MAX_PASSES {
            let (cache, name) = (self.cache.clone(), digest.folder_name());
            let mut unpacker =
                spawn_blocking(move || Unpacker::new(staging(&cache, &name)?, borrowed)).await??;
            for layer in layers {
                let applied = download::apply(repository, layer, unpacker).await;
                unpacker = applied.map_err(|error| {
                    error.context(format!("layer {:.19}", layer.digest.to_string()))
                })?;
            }
            let destination = self.image(digest).dir;
            match spawn_blocking(move || unpacker.finish(&destination)).await?? {
                Some(wanted) => borrowed = wanted,
                None => return Ok(()),
            }
        }
        Err(Error::invalid(
            "its hard links form too long a chain outside /skyhook-package",
        ))
    }

    /// Removes cached images other than these digests, and leftovers of interrupted fetches.
    /// A digest that is being fetched is left alone.
    pub async fn collect(&self, keep: &BTreeSet<String>) -> io::Result<()> {
        let keep: BTreeSet<_> = keep
            .iter()
            .filter_map(|text| Some(Digest::parse(text).ok()?.folder_name()))
            .collect();
        let mut entries = match tokio::fs::read_dir(&self.cache).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        while let Some(entry) = entries.next_entry().await? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if keep.contains(&name) {
                continue;
            }
            let Ok(guard) = self
                .lock(name.split('.').next().unwrap_or(&name))
                .try_lock_owned()
            else {
                continue;
            };
            let (path, doomed) = (entry.path(), entry.path().with_extension("old"));
            spawn_blocking(move || {
                let _guard = guard;
                if name.contains('.') {
                    return tree::remove(&path);
                }
                // Renamed first, so that a half-removed image is never taken for a whole one.
                tree::remove(&doomed)?;
                match fs::rename(&path, &doomed) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    renamed => renamed.and_then(|()| tree::remove(&doomed)),
                }
            })
            .await??;
        }
        Ok(())
    }

    fn image(&self, digest: &Digest) -> Image {
        Image {
            digest: digest.to_string(),
            dir: self.cache.join(digest.folder_name()),
        }
    }

    fn lock(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(name.to_owned(), Arc::downgrade(&lock));
        lock
    }
}

fn staging(cache: &Path, name: &str) -> io::Result<tempfile::TempDir> {
    if let Some(parent) = cache.parent() {
        fs::create_dir_all(parent)?;
    }
    // Images hold set-uid programs and private content, which local users have no business with.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(cache)?;
    tempfile::Builder::new()
        .prefix(&format!("{name}."))
        .tempdir_in(cache)
}
