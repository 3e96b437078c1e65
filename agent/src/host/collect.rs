//! Removing what the host no longer needs: old results, packages' folders, and images.

use std::{collections::BTreeSet, io, path::Path, sync::Arc};

use nodewright_api::protocol::Failure;

use super::{LinuxHost, blocking, entries, folder::Stamp, io_failure, remove_tree};
use crate::plan::HostState;

impl LinuxHost {
    pub(super) async fn collect(&self, state: Arc<HostState>) -> Result<(), Failure> {
        let (root, runs) = (self.settings.copy_dir_root.clone(), self.runs());
        // An image that was fetched ahead of need has no folder yet.
        let waiting = state.resources.values().any(|resource| !resource.complete);
        let mut keep = blocking("remove unused folders", move || {
            let records = state.resources.values().flat_map(|resource| resource.packages.values());
            let live: Vec<String> = records.filter_map(|record| Some(record.run?.to_string())).collect();
            entries(&runs)
                .filter(|run| !live.iter().any(|name| run.ends_with(name)))
                .try_for_each(|run| remove_tree(&run))?;
            collect_folders(&root, &state)
        })
        .await?;
        {
            let mut fetched = self.fetched.lock().expect("no holder panics");
            fetched.retain(|_, _| waiting);
            keep.extend(fetched.values().map(|image| image.digest.clone()));
        }
        self.images.collect(&keep).await.map_err(|error| io_failure("remove unused images", &error))
    }
}

/// Returns the digests of the folders that stay.
fn collect_folders(root: &Path, state: &HostState) -> io::Result<BTreeSet<String>> {
    let mut digests = BTreeSet::new();
    for resource_folder in entries(root) {
        let resource = resource_folder.file_name().and_then(|name| state.resources.get(name.to_str()?));
        let stamped: Vec<_> = entries(&resource_folder).filter_map(|path| Some((Stamp::read(&path)?, path))).collect();
        for (stamp, path) in stamped {
            let record = resource.filter(|it| it.lineage == stamp.lineage).and_then(|it| it.packages.get(&stamp.key));
            // An upgrade may look into the old version's folder.
            if record.is_some_and(|record| record.spec().version == stamp.version || !record.todo.is_empty()) {
                digests.insert(stamp.digest);
            } else {
                remove_tree(&path)?;
            }
        }
        if resource.is_none() && !resource_folder.ends_with(".nodewright") {
            // It stays if packages have left files of their own in it.
            std::fs::remove_dir(&resource_folder).ok();
        }
    }
    Ok(digests)
}
