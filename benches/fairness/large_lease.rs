//! Leases that are as large as a record can hold.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use serde_json::{Map, Value, json};

use crate::support::{RUNTIME, api::Api, lease, provider::Provider, workload::Workload};

pub const LEASES: usize = 3;
pub const SERVICES: usize = 256;
pub const PORTS: usize = 5;

/// A running lease of [`SERVICES`] services.
pub struct LargeLease {
    workloads: Vec<Workload>,
}

impl LargeLease {
    /// Makes the change with this `number` in an endless series, in which each service in turn goes down and comes
    /// back. After an even number of changes, every service is ready.
    pub async fn change_status(&self, api: &Api, number: usize) {
        self.workloads[number / 2 % SERVICES].set_ready(api, number % 2 == 1).await;
    }
}

/// Deploys [`LEASES`] large leases. They have fixed dseqs, so a kept cluster gets them only once.
pub fn deploy_all(provider: &Provider) -> Vec<LargeLease> {
    let sdl = sdl();
    let deploy = async |dseq| {
        provider.daemon.deploy_until_running(dseq, &sdl).await;
        let namespace = lease(dseq).namespace();
        let api = kube::Api::<Deployment>::namespaced(provider.plane.api.0.clone(), &namespace);
        LargeLease { workloads: api.list(&ListParams::default()).await.unwrap().iter().map(Workload::of).collect() }
    };
    (1..=LEASES).map(|dseq| RUNTIME.block_on(deploy(dseq))).collect()
}

/// An SDL in which each service opens its ports to the next. Only one port is global, as a lease must have one.
fn sdl() -> String {
    let name = |number: usize| format!("s{}", number % SERVICES);
    let mut services = Map::new();
    let mut deployment = Map::new();
    for number in 0..SERVICES {
        let to_next = |port| json!({"port": 8000 + port, "to": [{"service": name(number + 1)}]});
        let mut expose: Vec<Value> = (0..PORTS).map(to_next).collect();
        if number == 0 {
            expose[0] = json!({"port": 80, "to": [{"global": true}]});
        }
        services.insert(name(number), json!({"image": "busybox:1.37", "expose": expose}));
        deployment.insert(name(number), json!({"anywhere": {"profile": "small", "count": 1}}));
    }
    let resources = json!({"cpu": {"units": 0.1}, "memory": {"size": "64Mi"}, "storage": {"size": "128Mi"}});
    let profiles = json!({
        "compute": {"small": {"resources": resources}},
        "placement": {"anywhere": {"pricing": {"small": {"denom": "uact", "amount": 1000}}}},
    });
    let sdl = json!({"version": "2.0", "services": services, "profiles": profiles, "deployment": deployment});
    serde_saphyr::to_string(&sdl).unwrap()
}
