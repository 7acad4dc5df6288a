//! Reads what the checks need to know of the cluster.

use serde_json::Value;

use super::objects::{self, RouterObject, ServerVersion};
use crate::{
    builder::{network_policy::ROUTER_LABEL, object::Kind, route::INGRESS_CLASS},
    capacity::{ledger::Ledger, ledger_object::LedgerObject},
    cluster::{
        client::{ApiPath, KubeClient, KubeError, ResourceType},
        environment,
    },
    observed::{
        node::Node,
        pod::Pod,
        runtime_class::RuntimeClass,
        storage::{ReportedStorage, StorageClass},
    },
    settings::{Settings, value::IngressMode},
};

/// The state of the cluster that the checks judge.
pub(super) struct Survey {
    /// The settings, with the addresses that the daemon would add to them.
    pub settings: Settings,
    pub version: ServerVersion,
    pub nodes: Vec<Node>,
    pub storage_classes: Vec<StorageClass>,
    pub runtime_classes: Vec<RuntimeClass>,
    /// What the cluster has to sell, as the daemon would see it. It has no pods and no leases.
    pub ledger: Ledger,
    pub router: Option<RouterObject>,
    /// The number of ready router pods that leases' policies let in.
    pub ready_router_pods: usize,
}

impl Survey {
    /// Reads the cluster once.
    pub async fn take(client: &KubeClient, settings: &Settings) -> Result<Self, KubeError> {
        let ready_router_pods = count_ready_router_pods(client, settings).await?;
        Ok(Self {
            settings: environment::read_once(client, settings).await?,
            version: ServerVersion::read(&client.get(&ApiPath::version()).await?.unwrap_or_default()),
            nodes: list(client, ResourceType::NODE).await?.iter().map(Node::read).collect(),
            storage_classes: list(client, ResourceType::STORAGE_CLASS).await?.iter().map(StorageClass::read).collect(),
            runtime_classes: list(client, ResourceType::RUNTIME_CLASS).await?.iter().map(RuntimeClass::read).collect(),
            ledger: read_ledger(client).await?,
            router: client.get(&router_path(settings)).await?.as_ref().map(RouterObject::read),
            ready_router_pods,
        })
    }

    /// A cluster of this minor version with no nodes, storage classes or router.
    #[cfg(test)]
    pub fn empty(minor: &str, settings: &[(&str, &str)]) -> Self {
        Self {
            settings: Settings::from_pairs(settings.iter().copied()).unwrap(),
            version: ServerVersion::read(&serde_json::json!({"minor": minor, "gitVersion": format!("v1.{minor}")})),
            nodes: Vec::new(),
            storage_classes: Vec::new(),
            runtime_classes: Vec::new(),
            ledger: Ledger::default(),
            router: None,
            ready_router_pods: 0,
        }
    }

    /// The nodes that can take tenants' pods.
    pub fn usable_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.obstacle.is_none())
    }
}

/// Reads the cluster's storage and address pools.
async fn read_ledger(client: &KubeClient) -> Result<Ledger, KubeError> {
    let mut ledger = Ledger::default();
    let resources = [
        ResourceType::STORAGE_CLASS,
        ResourceType::STORAGE_CAPACITY,
        ResourceType::ADDRESS_POOL,
        ResourceType::CEPH_CLUSTER,
        ResourceType::CEPH_BLOCK_POOL,
        ResourceType::CEPH_FILESYSTEM,
    ];
    for resource in resources {
        for (index, object) in client.list_if_served(&resource.collection(None), "").await?.iter().enumerate() {
            ledger.set_object(&format!("{}/{index}", resource.kind), LedgerObject::read(resource.kind, object));
        }
    }
    // An inventory operator that does not answer tells the daemon nothing either.
    let inventory = client.get(&ApiPath::inventory_operator()).await.ok().flatten();
    ledger.set_object("inventory", inventory.as_ref().map(ReportedStorage::read).map(LedgerObject::ReportedStorage));
    Ok(ledger)
}

/// Lists every object of a type that has no namespace.
async fn list(client: &KubeClient, resource: ResourceType) -> Result<Vec<Value>, KubeError> {
    client.list_all(&resource.collection(None), "").await
}

/// The path of the IngressClass or the Gateway that leases' routes name.
fn router_path(settings: &Settings) -> ApiPath {
    let routing = &settings.routing;
    match routing.mode {
        IngressMode::Ingress => ResourceType::INGRESS_CLASS.collection(None).join(INGRESS_CLASS),
        IngressMode::GatewayApi => {
            ResourceType::GATEWAY.collection(Some(&routing.gateway_namespace)).join(&routing.gateway_name)
        }
    }
}

/// Counts the ready pods that leases' network policies let in as the router.
async fn count_ready_router_pods(client: &KubeClient, settings: &Settings) -> Result<usize, KubeError> {
    match settings.routing.mode {
        IngressMode::GatewayApi => count_ready_pods(client, &settings.routing.gateway_namespace, "").await,
        IngressMode::Ingress => {
            let (key, value) = ROUTER_LABEL;
            let selector = format!("{key}={value}");
            let mut ready = 0;
            for namespace in client.list_all(&ResourceType::from(Kind::Namespace).collection(None), &selector).await? {
                ready += count_ready_pods(client, &objects::name_of(&namespace), &selector).await?;
            }
            Ok(ready)
        }
    }
}

async fn count_ready_pods(client: &KubeClient, namespace: &str, selector: &str) -> Result<usize, KubeError> {
    let pods = client.list_all(&ResourceType::from(Kind::Pod).collection(Some(namespace)), selector).await?;
    Ok(pods.iter().filter(|pod| Pod::read(pod).ready).count())
}
