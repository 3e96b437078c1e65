//! Whether a controller is acting. A ready pod may be frozen, cut off from the API server, or standing by.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, api::GetParams, core::Request};
use nodewright_api::{
    crd::NodeWright,
    keys,
    protocol::LEADER_LEASE,
    time::{self, Timestamp},
};

use super::{last_write, last_write_of};
use crate::connection::Connection;

/// The Lease's own 15 s, and time for another replica to take it.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
/// Enough to decide on every node of a large fleet.
const LONGEST_DELAY: Duration = Duration::from_secs(60);

pub struct Leader {
    lease: Option<Lease>,
    /// By the API server's clock, which also dates each write. Ours may be far off.
    now: Timestamp,
}

impl Leader {
    pub async fn read(connection: &Connection) -> Result<Self> {
        let leases = connection.at_home::<Lease>();
        let request =
            Request::new(leases.resource_url()).get(LEADER_LEASE, &GetParams::default())?;
        let (head, body) = connection
            .client
            .send(request.map(Into::into))
            .await?
            .into_parts();
        let date = head
            .headers
            .get("date")
            .and_then(|date| time::from_http(date.to_str().ok()?));
        let lease = match head.status.as_u16() {
            200 => Some(
                serde_json::from_slice(&body.collect_bytes().await?)
                    .context("cannot read the leader's Lease")?,
            ),
            404 => None,
            _ => anyhow::bail!("cannot get the leader's Lease: {}", head.status),
        };
        Ok(Self {
            lease,
            now: date.unwrap_or_else(Timestamp::now),
        })
    }

    /// Why nothing moves, if that is so.
    pub fn idleness<'a>(
        &self,
        mut resources: impl Iterator<Item = &'a NodeWright>,
    ) -> Option<String> {
        let held = self
            .lease
            .as_ref()
            .and_then(|lease| Some((lease, lease.spec.as_ref()?.holder_identity.as_ref()?)));
        let Some((lease, holder)) = held else {
            return Some("no controller is acting: none has been elected".into());
        };
        let renewed = last_write(&lease.metadata);
        if time::after(renewed, LONGEST_SILENCE) < self.now {
            return Some(format!(
                "no controller is acting: the leader, {holder}, was last heard from at {renewed:.0}"
            ));
        }
        if let Some(why) = lease.annotations().get(keys::STANDING_BY) {
            return Some(format!("no controller is acting: {why}"));
        }
        let is_overdue = |object: &&NodeWright| {
            let edited = last_write_of(&object.metadata, |entry| entry.subresource.is_none());
            let seen = object
                .status
                .as_ref()
                .map(|status| status.observed_generation);
            seen != object.metadata.generation
                && object.metadata.deletion_timestamp.is_none()
                && time::after(edited, LONGEST_DELAY) < self.now
        };
        let name = resources.find(is_overdue)?.name_any();
        Some(format!(
            "no controller is acting on {name}: its status is still about an earlier edit; see the log of {holder}"
        ))
    }
}
