//! A package's folder on the host: `$SKYHOOK_DIR`.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_api::{id::ResourceUid, spec::Origin};
use nodewright_image::{Image, Links, copy_tree};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    builtin, entries, make_private,
    manifest::{self, Manifest},
    remove_tree, retained,
};
use crate::plan::Job;

/// Our own files inside the folder: the stamp, and the image's configmaps/ as it came.
const OURS: &str = ".nodewright";
/// A larger step is taken to be a program, not a script.
const SCRIPT_LIMIT: u64 = 4 << 20;

/// Says whose folder this is and what it was made from. Folders without one are never ours to remove.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub lineage: ResourceUid,
    pub key: String,
    pub version: String,
    pub source: String,
    /// Empty until the files are all there.
    pub digest: String,
}

impl Stamp {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(OURS).join("stamp.json")).ok()?).ok()
    }

    fn write(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder.join(OURS))?;
        fs::write(
            folder.join(OURS).join("stamp.json"),
            serde_json::to_vec(self)?,
        )
    }

    fn of(job: &Job, digest: &str) -> Self {
        let spec = job.record.spec();
        let source = match spec.origin() {
            Origin::Image(repository) => format!(
                "{repository}@{}",
                spec.container_sha.as_deref().unwrap_or_default()
            ),
            Origin::Builtin(name) => format!("{}@{}", builtin::name(name), *builtin::DIGEST),
        };
        Self {
            lineage: job.lineage.clone(),
            key: job.key.clone(),
            version: spec.version.clone(),
            source,
            digest: digest.into(),
        }
    }
}

/// It is named when it is made, and keeps that name through edits: steps give out paths into it.
pub fn path(root: &Path, job: &Job) -> PathBuf {
    let (package, resource) = (&job.record.package, root.join(&job.resource));
    let name = format!(
        "{}-{}-{}-{}",
        job.key,
        package.spec.version,
        job.applied_by(),
        package.generation
    );
    find(&resource, job).map_or(resource.join(name), |(path, _)| path)
}

/// The packages' folders in a resource's.
pub fn stamped(resource: &Path) -> impl Iterator<Item = (PathBuf, Stamp)> + use<> {
    entries(resource)
        .filter(|path| is_folder(path))
        .filter_map(|path| Some((path.clone(), Stamp::read(&path)?)))
}

fn find(resource: &Path, job: &Job) -> Option<(PathBuf, Stamp)> {
    let ours = |it: &Stamp| {
        (&it.lineage, &it.key, &it.version) == (&job.lineage, &job.key, &job.record.spec().version)
    };
    let prefix = format!("{}-{}-", job.key, job.record.spec().version);
    let named = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    let mut folders = entries(resource)
        .filter(named)
        .filter(|path| is_folder(path));
    folders.find_map(|path| Some((path.clone(), Stamp::read(&path).filter(ours)?)))
}

/// This version's folder. That of a package which has just been adopted may still be parked.
fn existing(root: &Path, job: &Job) -> Option<(PathBuf, Stamp)> {
    let parked = || {
        find(&retained::parking(root).join(&job.resource), job)
            .filter(|_| job.record.lineage.is_some())
    };
    find(&root.join(&job.resource), job).or_else(parked)
}

/// Returns where the folder is now.
pub fn move_into(parent: &Path, folder: &Path) -> io::Result<PathBuf> {
    let moved = parent.join(folder.file_name().unwrap_or_default());
    if moved != folder {
        fs::create_dir_all(parent)?;
        remove_tree(&moved)?;
        fs::rename(folder, &moved)?;
    }
    Ok(moved)
}

/// The folder, if it holds the package whole and from the wanted source. Then no registry is needed.
pub fn usable(root: &Path, job: &Job) -> Option<PathBuf> {
    let (path, stamp) = existing(root, job)?;
    (!stamp.digest.is_empty() && stamp == Stamp::of(job, &stamp.digest)).then_some(path)
}

/// The configmaps/ that came with the package in `folder`.
pub fn own_config_files(folder: &Path) -> PathBuf {
    if Stamp::read(folder).is_some() {
        folder.join(OURS).join("configmaps")
    } else {
        folder.join("configmaps")
    }
}

/// Makes the folder right for the job. Without `image`, an image's files stay as they are.
pub fn lay_out(root: &Path, job: &Job, image: Option<&Image>, node: &Node) -> io::Result<()> {
    let old = existing(root, job);
    let folder = match &old {
        Some((old, _)) => move_into(&root.join(&job.resource), old)?,
        None => path(root, job),
    };
    make_private(&folder)?;
    let origin = job.record.spec().origin();
    let digest = if let Origin::Builtin(_) = origin {
        Some("builtin")
    } else {
        image.map(|image| image.digest.as_str())
    };
    let new = digest
        .map(|digest| Stamp::of(job, digest))
        .filter(|new| old.is_none_or(|(_, old)| old != *new));
    if new.is_some() {
        Stamp::of(job, "").write(&folder)?;
        for stale in ["configmaps", "root_dir", "skyhook_dir"] {
            remove_tree(&folder.join(stale))?;
        }
        match (origin, image) {
            (Origin::Builtin(name), _) => builtin::unpack(name, &folder)?,
            (_, Some(image)) => copy_tree(&image.dir, &folder, Links::Replace)?,
            (_, None) => {}
        }
        // The image may have brought anything under our name, links included.
        remove_tree(&folder.join(OURS))?;
        Stamp::of(job, "").write(&folder)?;
        if is_folder(&folder.join("configmaps")) {
            fs::rename(folder.join("configmaps"), own_config_files(&folder))?;
        }
        make_steps_runnable(&folder).map_err(io::Error::other)?;
    }
    write_config(&folder, job)?;
    write_metadata(&folder, job, node)?;
    // After a power cut the stamp is trusted, and a run that had begun goes on with the files as it finds them.
    // Unsynced, they could be empty, and an empty script succeeds.
    if new.is_some() || has_steps(&folder, job) {
        nix::unistd::syncfs(File::open(&folder)?)?;
    }
    new.map_or(Ok(()), |stamp| stamp.write(&folder))
}

fn has_steps(folder: &Path, job: &Job) -> bool {
    // A mode with steps always has a check.
    let checks = job
        .record
        .stage()
        .map(|stage| format!("{}-check", stage.as_str()));
    checks.is_some_and(|mode| {
        Manifest::read(folder).is_ok_and(|manifest| !manifest.steps(&mode).is_empty())
    })
}

pub fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

fn make_steps_runnable(folder: &Path) -> anyhow::Result<()> {
    for step in Manifest::read(folder)?.all_steps() {
        let path = manifest::inside(folder, &format!("skyhook_dir/{}", step.path))?;
        let metadata = fs::metadata(&path)?;
        if metadata.len() <= SCRIPT_LIMIT
            && let Some(clean) = unix_script(&fs::read(&path)?)
        {
            fs::write(&path, clean)?;
        }
        fs::set_permissions(
            &path,
            Permissions::from_mode(metadata.permissions().mode() | 0o111),
        )?;
    }
    Ok(())
}

/// The step as it was meant, if a Windows editor has saved it. No shell could run it as it is.
fn unix_script(saved: &[u8]) -> Option<Vec<u8>> {
    let decoded = Encoding::for_bom(saved).map(|(encoding, _)| encoding.decode(saved).0);
    let text = decoded.as_deref().map_or(saved, str::as_bytes);
    let first = text
        .split_inclusive(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    // A program has zeros in it.
    let crlf = first.ends_with(b"\r\n") && !text.contains(&0);
    (crlf || decoded.is_some()).then(|| unix_lines(text))
}

/// The last line loses its CR even without an LF, which a template may have trimmed.
fn unix_lines(text: &[u8]) -> Vec<u8> {
    let lines = text
        .split(|byte| *byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.collect::<Vec<_>>().join(&b'\n')
}

fn write_config(folder: &Path, job: &Job) -> io::Result<()> {
    let config = fresh_folder(folder, "configmaps")?;
    if own_config_files(folder).exists() {
        copy_tree(&own_config_files(folder), &config, Links::Replace)?;
    }
    for (name, content) in &job.record.spec().config_map {
        if Path::new(name)
            .file_name()
            .is_none_or(|file| file != name.as_str())
        {
            return Err(io::Error::other(format!(
                "configMap key {name:?} is not a file's name"
            )));
        }
        let script = name
            .ends_with(".sh")
            .then(|| unix_lines(content.trim_start_matches('\u{feff}').as_bytes()));
        remove_tree(&config.join(name))?;
        fs::write(
            config.join(name),
            script.as_deref().unwrap_or(content.as_bytes()),
        )?;
    }
    Ok(())
}

fn write_metadata(folder: &Path, job: &Job, node: &Node) -> io::Result<()> {
    let metadata = fresh_folder(folder, "node-metadata")?;
    let packages = job
        .revision
        .iter()
        .flat_map(|revision| &revision.packages)
        .chain([(&job.key, &job.record.package)]);
    let packages: serde_json::Map<_, _> = packages
        .map(|(key, it)| {
            let image = it.spec.repository().unwrap_or_default();
            (
                key.clone(),
                json!({"name": key, "version": it.spec.version, "image": image}),
            )
        })
        .collect();
    let packages = json!({"agentVersion": env!("CARGO_PKG_VERSION"), "packages": packages});
    [
        ("labels.json", json!(node.labels())),
        ("annotations.json", json!(node.annotations())),
        ("packages.json", packages),
    ]
    .iter()
    .try_for_each(|(name, content)| fs::write(metadata.join(name), content.to_string()))
}

fn fresh_folder(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let path = parent.join(name);
    remove_tree(&path)?;
    fs::create_dir(&path)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::unix_script;

    #[test]
    fn scripts_from_windows_editors_are_mended_and_other_files_left_alone() {
        let (saved, meant) = ("\u{feff}#!/bin/sh\r\necho é\r\n", "#!/bin/sh\necho é\n");
        let utf_16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [saved.as_bytes(), &saved.as_bytes()[3..], &utf_16] {
            assert_eq!(unix_script(bytes).unwrap(), meant.as_bytes());
        }
        assert_eq!(
            unix_script(b"#!/bin/sh\r\n# caf\xe9\r\n").unwrap(),
            b"#!/bin/sh\n# caf\xe9\n"
        );
        assert_eq!(unix_script("\u{feff}".as_bytes()).unwrap(), b"");
        for bytes in [
            meant.as_bytes(),
            b"#!/bin/sh\nprintf '\r\n'",
            b"\x7fELF\0\r\n",
        ] {
            assert_eq!(unix_script(bytes), None);
        }
    }
}
