//! Whose each mark on a Node is.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_api::{
    claims::{self, Wanted},
    keys,
    ledger::{Claim, Mark},
    node::NodeView,
};
use nodewright_controller::settings::Settings;
use serde::Serialize;

#[derive(Serialize)]
pub struct Owned {
    pub mark: String,
    /// Whether NodeWright takes it off again.
    ours: bool,
    pub owner: String,
}

pub fn of(node: &NodeView, stored: &Node, settings: &Settings) -> Vec<Owned> {
    let without_claims = claims::apply(node, Wanted::default());
    let owned = |mark: Mark| {
        let claims = node.ledger().into_iter().flat_map(|ledger| &ledger.claims);
        let reasons: Vec<String> = claims
            .filter(|(_, marks)| marks.contains(&mark))
            .map(|(it, _)| reason(it))
            .collect();
        let is_gate = matches!(&mark, Mark::Taint(taint) if settings.gates().contains(taint));
        let ours = !without_claims.has(&mark);
        let owner = match &mark {
            _ if is_gate => {
                "the gate: NodeWright removes it when every required resource is complete".into()
            }
            _ if ours => format!("NodeWright, for {}", reasons.join(" and ")),
            Mark::Cordon if node.annotations.contains_key(keys::HAND_OFF) => {
                "the hand-off: it waits for someone else to uncordon the node".into()
            }
            Mark::Cordon if node.keeps_cordon() => {
                "whoever annotated the node with keep-cordoned".into()
            }
            _ => match manager(stored, &mark) {
                Some(keys::MANAGER) => {
                    "set by NodeWright, and left for someone else to remove".into()
                }
                Some(manager) => format!("someone else: {manager}"),
                None => "someone else".into(),
            },
        };
        Owned {
            mark: mark.to_string(),
            ours: ours || is_gate,
            owner,
        }
    };
    crate::cluster::marks(node).map(owned).collect()
}

fn reason(claim: &Claim) -> String {
    match claim {
        Claim::Gate => "the gate".into(),
        Claim::HandOff => "the hand-off".into(),
        Claim::Candidate => "a disruption that is next in line".into(),
        Claim::Disruption => "a disruption".into(),
        Claim::Shared => "another tool that counts on the cordon".into(),
        Claim::Inherited => "work that upstream's operator had begun".into(),
        Claim::Quarantine(rule) => format!("quarantine rule {rule}"),
    }
}

/// Taints are one list, whose manager says nothing of any one of them.
fn manager<'a>(node: &'a Node, mark: &Mark) -> Option<&'a str> {
    let field = match mark {
        Mark::Cordon => "/f:spec/f:unschedulable".to_owned(),
        Mark::Annotation(key) => format!("/f:metadata/f:annotations/f:{}", key.replace('/', "~1")),
        Mark::Taint(_) => return None,
    };
    let mut entries = node.managed_fields().iter();
    entries
        .find(|entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|it| it.0.pointer(&field).is_some())
        })?
        .manager
        .as_deref()
}
