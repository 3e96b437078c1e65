//! Removing what the host no longer needs: old results, packages' folders, logs, and images.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use nodewright_api::{protocol::Failure, time::Timestamp};

use super::{
    HOME, LinuxHost, blocking, entries,
    folder::{self, Stamp},
    io_failure, logs, make_private, remove_tree, retained,
    stage::check_run,
};
use crate::plan::{DAY, HostState, Record, ResourceRecord};

/// Where a package's folder belongs.
enum Place {
    InUse,
    /// Its package was left on the host, and may soon be adopted with all that its steps wrote here.
    Parked,
    Nowhere,
}

impl LinuxHost {
    pub(super) async fn collect(&self, state: Arc<HostState>) -> Result<(), Failure> {
        let (root, runs) = (self.settings.copy_dir_root.clone(), self.runs());
        let log_root = self.settings.agent_log_root.clone();
        // An image that was fetched ahead of need has no folder yet.
        let waiting = state.resources.values().any(|resource| !resource.complete);
        let mut keep = blocking("remove unused folders", move || {
            collect_runs(&runs, &state)?;
            let digests = collect_folders(&root, &state)?;
            logs::collect(&log_root, &state)?;
            Ok(digests)
        })
        .await?;
        {
            let mut fetched = self.fetched.lock().expect("no holder panics");
            fetched.retain(|_, _| waiting);
            keep.extend(fetched.values().map(|image| image.digest.clone()));
        }
        self.images
            .collect(&keep)
            .await
            .map_err(|error| io_failure("remove unused images", &error))
    }
}

fn collect_runs(runs: &Path, state: &HostState) -> io::Result<()> {
    let mut live = BTreeSet::new();
    for (name, resource) in &state.resources {
        for (key, record) in &resource.packages {
            live.extend(record.run.map(|run| runs.join(run.to_string())));
            live.insert(runs.join(check_run(name, key)));
        }
    }
    entries(runs)
        .filter(|run| !live.contains(run))
        .try_for_each(|run| remove_tree(&run))
}

/// Returns the digests of the folders that are in use.
fn collect_folders(root: &Path, state: &HostState) -> io::Result<BTreeSet<String>> {
    let parking = retained::parking(root);
    let names = entries(root)
        .chain(entries(&parking))
        .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let mut digests = BTreeSet::new();
    for name in BTreeSet::from_iter(names)
        .into_iter()
        .filter(|name| name != HOME)
    {
        let (home, parked) = (root.join(&name), parking.join(&name));
        let live = state.resources.get(&name);
        let deleted = if live.is_none() {
            retained::read(root, &name)?
        } else {
            None
        };
        for (path, stamp) in Vec::from_iter(folder::stamped(&home).chain(folder::stamped(&parked)))
        {
            match place(&stamp, live, deleted.as_ref().map(|it| &it.resource)) {
                Place::InUse => {
                    make_private(&folder::move_into(&home, &path)?)?;
                    digests.insert(stamp.digest);
                }
                Place::Parked if path.starts_with(&home) || !has_expired(&path)? => {
                    drop(folder::move_into(&parked, &path)?)
                }
                Place::Parked | Place::Nowhere => remove_tree(&path)?,
            }
        }
        shorten_links(&home)?;
        // Each stays if anything is left in it, such as packages' own files.
        fs::remove_dir(&parked).ok();
        if live.is_none() {
            fs::remove_dir(&home).ok();
        }
    }
    Ok(digests)
}

fn place(stamp: &Stamp, live: Option<&ResourceRecord>, deleted: Option<&ResourceRecord>) -> Place {
    let owns = |resource: &ResourceRecord, record: Option<&Record>| {
        // An upgrade may look into the old version's folder.
        record.is_some_and(|record| {
            *resource.lineage_of(record) == stamp.lineage
                && (record.spec().version == stamp.version || !record.todo.is_empty())
        })
    };
    let is_package = |resource: &ResourceRecord| owns(resource, resource.packages.get(&stamp.key));
    let is_left = |resource: &ResourceRecord| owns(resource, resource.left.get(&stamp.key));
    if live.is_some_and(is_package) {
        Place::InUse
    } else if deleted.is_some_and(is_package) || live.or(deleted).is_some_and(is_left) {
        Place::Parked
    } else {
        Place::Nowhere
    }
}

/// Moving a folder sets its change time.
fn has_expired(parked: &Path) -> io::Result<bool> {
    Ok(Timestamp::now().as_second() - fs::metadata(parked)?.ctime() >= DAY.as_secs() as i64)
}

/// The first release renamed a folder at each edit, and left a chain of links that the kernel follows only so far.
/// Each is made to lead straight to the folder, and goes with it.
fn shorten_links(resource_folder: &Path) -> io::Result<()> {
    let target = |path: &Path| {
        fs::read_link(path)
            .ok()
            .filter(|to| is_folder_name(to))
            .map(|to| resource_folder.join(to))
    };
    let is_ours = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| is_folder_name(name.as_ref()))
            && target(path).is_some()
    };
    let links: Vec<PathBuf> = entries(resource_folder).filter(is_ours).collect();
    for link in &links {
        let end = std::iter::successors(target(link), |path| target(path))
            .take(links.len() + 1)
            .last();
        match end.filter(|end| folder::is_folder(end)) {
            Some(end) if target(link).as_ref() == Some(&end) => {}
            Some(end) => {
                let new = resource_folder.join(".link");
                remove_tree(&new)?;
                symlink(end.file_name().unwrap_or_default(), &new)?;
                fs::rename(new, link)?;
            }
            None => fs::remove_file(link)?,
        }
    }
    Ok(())
}

/// Whether it ends as `<key>-<version>-<uid>-<generation>` does. Packages keep links of their own beside ours.
fn is_folder_name(name: &Path) -> bool {
    let name = name.to_string_lossy();
    let mut parts = name.rsplit('-');
    !name.contains('/')
        && parts
            .next()
            .is_some_and(|generation| generation.parse::<u64>().is_ok())
        && parts.take(5).map(str::len).eq([12, 4, 4, 4, 8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_links_from_the_first_release_works_again_and_goes_with_its_folder() {
        let resource = tempfile::tempdir().unwrap();
        let name =
            |generation: u32| format!("a-1.0.0-3f2b8c1e-5d4a-4b6f-9c7d-0a1b2c3d4e5f-{generation}");
        let path = |name: String| resource.path().join(name);
        (1..46)
            .for_each(|generation| symlink(name(generation + 1), path(name(generation))).unwrap());
        symlink("missing", path("current".into())).unwrap();
        fs::create_dir(path(name(46))).unwrap();
        assert!(!path(name(1)).exists());

        shorten_links(resource.path()).unwrap();
        assert!((1..=46).all(|generation| path(name(generation)).is_dir()));
        fs::remove_dir(path(name(46))).unwrap();
        shorten_links(resource.path()).unwrap();
        assert_eq!(
            Vec::from_iter(entries(resource.path())),
            [path("current".into())]
        );
    }
}
