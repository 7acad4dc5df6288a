//! What Akash's own charts and the Go provider have put in a cluster, as `adopt` and `doctor` need to know it.

pub(crate) mod node;
pub(crate) mod programs;

use node::StockNode;
use programs::{GoProgram, GoProviderError};
use serde_json::Value;

use super::client::{KubeClient, ResourceType};
use crate::{
    builder::crds::{MANIFEST_CRD, fields_lacking_in_manifest_crd},
    observed::go_provider::GoRole,
};

/// The webhook by which the Go provider adds its attestation sidecar. It refuses every pod that it cannot be asked about.
const WEBHOOK: &str = "akash-attestation-sidecar-injector";

/// A Go installation, or what is left of one.
pub(crate) struct GoInstallation {
    /// The provider and its hostname and IP operators, the provider first.
    pub programs: Vec<GoProgram>,
    pub node: Option<StockNode>,
    has_webhook: bool,
    /// The JSON patch that gives the `Manifest` CRD the fields that it lacks.
    crd_patch: Vec<Value>,
}

/// Something of the Go provider's that keeps Leasehold from running leases.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GoObstacle {
    /// `workloads` are as kubectl takes them.
    #[error("the Go provider or one of its operators still runs; stop it, and wait for its pods to go")]
    Running { workloads: Vec<String> },
    #[error(
        "the Go provider's attestation webhook is registered, and refuses every new pod of a lease once it has stopped"
    )]
    Webhook,
    #[error("the Manifest CRD is old: it has no {}, so no lease that uses that can be deployed", field_names(.patch))]
    OldCrd { patch: Vec<Value> },
}

fn field_names(patch: &[Value]) -> String {
    let paths = patch.iter().filter_map(|operation| operation.get("path")?.as_str());
    paths.filter_map(|path| path.rsplit('/').next()).collect::<Vec<_>>().join(" or ")
}

impl GoObstacle {
    /// The commands that remove it.
    pub fn commands(&self) -> Vec<String> {
        match self {
            Self::Running { workloads } => {
                workloads.iter().map(|workload| format!("kubectl scale {workload} --replicas 0")).collect()
            }
            Self::Webhook => vec![format!("kubectl delete mutatingwebhookconfiguration {WEBHOOK}")],
            // A patch only adds. A whole CRD could drop a version that is stored, or the fields of a newer release.
            Self::OldCrd { patch } => {
                vec![format!("kubectl patch crd {MANIFEST_CRD} --type json --patch '{}'", Value::from(patch.clone()))]
            }
        }
    }
}

impl GoInstallation {
    /// Looks for it in every namespace.
    pub async fn find(client: &KubeClient) -> Result<Self, GoProviderError> {
        let (programs, node) = programs::find(client).await?;
        let webhook = client.get(&ResourceType::MUTATING_WEBHOOK.collection(None).join(WEBHOOK)).await?;
        let crd = client.get(&ResourceType::CRD.collection(None).join(MANIFEST_CRD)).await?;
        let crd_patch = crd.as_ref().map(fields_lacking_in_manifest_crd).unwrap_or_default();
        Ok(Self { programs, node, has_webhook: webhook.is_some(), crd_patch })
    }

    pub fn provider(&self) -> Option<&GoProgram> {
        self.programs.iter().find(|program| program.role == GoRole::Provider)
    }

    /// What must be removed before Leasehold takes over, in the order to do it.
    pub fn obstacles(&self) -> Vec<GoObstacle> {
        let running = self.programs.iter().filter(|program| program.is_running);
        let workloads: Vec<String> = running.map(|program| program.kubectl_target.clone()).collect();
        let mut obstacles = Vec::new();
        if !self.crd_patch.is_empty() {
            obstacles.push(GoObstacle::OldCrd { patch: self.crd_patch.clone() });
        }
        if !workloads.is_empty() {
            obstacles.push(GoObstacle::Running { workloads });
        }
        if self.has_webhook {
            obstacles.push(GoObstacle::Webhook);
        }
        obstacles
    }
}
