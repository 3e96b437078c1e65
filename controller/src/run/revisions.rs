//! Storing revisions. The API server compares their data byte for byte, so no write here depends on its encoding.

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Resource as _, ResourceExt,
    api::{DeleteParams, Preconditions},
    core::{ObjectMeta, Request},
};
use nodewright_api::{
    crd::NodeWright,
    keys,
    protocol::{Revision, Unreadable},
    text,
};

use super::{Context, post_params};
use crate::catalog::Resource;

impl Context {
    /// Makes this the resource's latest revision. After a revert it is there already, and is made again: any update
    /// would encode its data anew, and be refused for that.
    pub(super) async fn store_revision(
        &self,
        resource: &Resource,
        object: &NodeWright,
        revision: &Revision,
    ) -> kube::Result<()> {
        let (name, mut content) = (revision.id(&resource.uid).to_string(), revision.clone());
        let old = self.cache().revisions.get(&name).cloned();
        if let Some(old) = old {
            match Revision::read(&old) {
                // Agents keep it by its name, so it stays as it was.
                Ok(stored) => content = stored,
                Err(Unreadable::Corrupt(_)) => {}
                Err(error) => return Err(kube::Error::Service(error.into())),
            }
            self.delete_revision(&old).await?;
        }
        let metadata = ObjectMeta {
            name: Some(name),
            labels: Some([(keys::RESOURCE_UID.into(), resource.uid.to_string())].into()),
            owner_references: object.owner_ref(&resource.group).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let new = ControllerRevision {
            metadata,
            revision: resource.generation,
            data: Some(content.to_data()),
        };
        // In Go's own encoding, so that others can still patch its metadata, as the garbage collector does.
        let json = serde_json::to_string(&new).map_err(kube::Error::SerdeError)?;
        let json =
            text::escape_in_json(&json, |character| "<>&\u{2028}\u{2029}".contains(character));
        let request = Request::new(self.at_home::<ControllerRevision>().resource_url())
            .create(&post_params(), json.into());
        let written = self
            .request(
                self.client
                    .request(request.map_err(kube::Error::BuildRequest)?),
            )
            .await?;
        self.cache().update_revision(written);
        Ok(())
    }

    /// Fails if it has been made again since this version.
    pub(super) async fn delete_revision(&self, revision: &ControllerRevision) -> kube::Result<()> {
        let preconditions = Some(Preconditions {
            uid: revision.uid(),
            resource_version: revision.resource_version(),
        });
        let params = DeleteParams {
            preconditions,
            ..DeleteParams::default()
        };
        match self
            .request(
                self.at_home::<ControllerRevision>()
                    .delete(&revision.name_any(), &params),
            )
            .await
        {
            Err(error) if !super::is_not_found(&error) => return Err(error),
            _ => self.cache().remove_revision(&revision.metadata),
        }
        Ok(())
    }
}
