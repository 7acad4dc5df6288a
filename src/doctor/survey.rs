//! What the checks need to know of the cluster.

use serde_json::Value;

use crate::{
    base::json::{at, items_at, metadata, text_at},
    builder::{network_policy::ROUTER_LABEL, object::Kind, route::INGRESS_CLASS},
    cluster::{
        client::{KubeClient, KubeError, Path, ResourceType},
        relay::DAEMON_LABEL,
    },
    observed::{node::Node, storage::StorageClass},
    settings::{Settings, value::IngressMode},
};

/// A daemon that runs in the cluster.
pub(crate) struct Installation {
    pub namespace: String,
    pub service_account: String,
    /// Its settings file, if it has the chart's.
    pub settings: Option<String>,
}

impl Installation {
    pub async fn find(client: &KubeClient) -> Result<Option<Self>, KubeError> {
        let deployments = client.list_all(&ResourceType::from(Kind::Deployment).of(None), DAEMON_LABEL).await?;
        let Some(deployment) = deployments.first() else { return Ok(None) };
        let (namespace, pod) = (metadata(deployment, "namespace"), at(deployment, &["spec", "template", "spec"]));
        let mut settings = None;
        for name in items_at(pod, &["volumes"]).iter().filter_map(|volume| text_at(volume, &["configMap", "name"])) {
            let found =
                client.get(&ResourceType::CONFIG_MAP.of(Some(&namespace)).join(name)).await?.unwrap_or_default();
            settings = settings.or(text_at(&found, &["data", "settings.yaml"]).map(Into::into));
        }
        Ok(Some(Self {
            service_account: text_at(pod, &["serviceAccountName"]).unwrap_or("default").into(),
            namespace,
            settings,
        }))
    }
}

pub(super) struct Survey {
    /// With the addresses that the daemon would add.
    pub settings: Settings,
    pub version: Value,
    pub nodes: Vec<Node>,
    pub classes: Vec<StorageClass>,
    pub runtime_classes: Vec<String>,
    /// The IngressClass or the Gateway.
    pub router: Option<Value>,
    /// Those that leases' policies let in.
    pub ready_router_pods: usize,
}

impl Survey {
    pub async fn take(client: &KubeClient, settings: &Settings) -> Result<Self, KubeError> {
        let all = async |resource: ResourceType| client.list_all(&resource.of(None), "").await;
        let routing = &settings.routing;
        let (router, namespaces, pod_label) = if routing.mode == IngressMode::Ingress {
            let label = format!("{}={}", ROUTER_LABEL.0, ROUTER_LABEL.1);
            let namespaces = client.list_all(&ResourceType::from(Kind::Namespace).of(None), &label).await?;
            (
                ResourceType::INGRESS_CLASS.of(None).join(INGRESS_CLASS),
                namespaces.iter().map(|found| metadata(found, "name")).collect(),
                label,
            )
        } else {
            let gateway = ResourceType::GATEWAY.of(Some(&routing.gateway_namespace)).join(&routing.gateway_name);
            (gateway, vec![routing.gateway_namespace.clone()], String::new())
        };
        let mut ready_router_pods = 0;
        for namespace in &namespaces {
            let pods = client.list_all(&ResourceType::from(Kind::Pod).of(Some(namespace)), &pod_label).await?;
            ready_router_pods += pods.iter().filter(|pod| crate::observed::pod::Pod::read(pod).ready).count();
        }
        Ok(Self {
            settings: crate::cluster::environment::read_once(client, settings).await?,
            version: client.get(&Path::version()).await?.unwrap_or_default(),
            nodes: all(ResourceType::NODE).await?.iter().map(Node::read).collect(),
            classes: all(ResourceType::STORAGE_CLASS).await?.iter().map(StorageClass::read).collect(),
            runtime_classes: all(ResourceType::RUNTIME_CLASS)
                .await?
                .iter()
                .map(|class| metadata(class, "name"))
                .collect(),
            router: client.get(&router).await?,
            ready_router_pods,
        })
    }

    pub fn usable_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.obstacle.is_none())
    }
}
