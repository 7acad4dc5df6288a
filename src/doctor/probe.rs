//! Tries isolation and the metadata service with real pods. They talk only to each other and to that service.
//!
//! `guarded` and `sibling` run under a lease's policies. `stranger` runs in a namespace with none.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Doctor, Finding, survey::Survey};
use crate::{
    base::{
        json::{at, metadata, put, time_at},
        request_id::new_request_id,
        time::later,
    },
    builder::{Builder, labels, metadata, object::Kind},
    cluster::client::{KubeError, ResourceType},
    lease::LeaseId,
    manifest::Group,
    observed::pod::Pod,
};

const POLICIES: &str = "network policies";
const METADATA: &str = "metadata service";
const LABEL: &str = "leasehold.dev/doctor";
const PORT: u16 = 8080;
const POLL: Duration = Duration::from_millis(250);
const START_DEADLINE: Duration = Duration::from_mins(2);
/// A policy engine takes a moment to learn of a new pod.
const SETTLE: Duration = Duration::from_secs(10);
const CLEAN_UP_DEADLINE: Duration = Duration::from_mins(1);
/// No run lasts this long, so an older namespace is that of a run that was killed.
const ABANDONED: Duration = Duration::from_mins(10);

struct Probe<'a> {
    doctor: &'a Doctor<'a>,
    survey: &'a Survey,
    image: &'a str,
    /// The one with the policies, and the one without.
    namespaces: [String; 2],
}

struct Running<'a> {
    namespace: &'a str,
    name: &'static str,
    url: String,
}

pub(super) async fn run(doctor: &Doctor<'_>, survey: &Survey, report: &mut impl FnMut(Finding)) {
    let obstacle = match doctor.probe_image {
        None => Err(("no pod was to be started", "run it without --no-pods")),
        Some(_) if survey.usable_nodes().next().is_none() => {
            Err(("no node can take a pod", "mend the node labels first"))
        }
        Some(image) => Ok(image),
    };
    let image = match obstacle {
        Ok(image) => image,
        Err((cause, fix)) => {
            return [POLICIES, METADATA]
                .into_iter()
                .for_each(|check| report(Finding::warning(check, format!("not tried, as {cause}"), fix)));
        }
    };
    let run: String = new_request_id().chars().take(8).collect();
    let probe = Probe {
        doctor,
        survey,
        image,
        namespaces: ["lease", "other"].map(|role| format!("leasehold-doctor-{run}-{role}")),
    };
    match doctor.interrupt.run_until_cancelled(probe.examine(report)).await {
        Some(Ok(())) => {}
        Some(Err(error)) => report(Finding::unchecked(POLICIES, &error)),
        None => report(Finding::failed(POLICIES, "it was interrupted", "run it again")),
    }
    if let Err(error) = probe.clean_up().await {
        report(Finding::warning(
            "clean-up",
            format!("its namespaces may be left: {error}"),
            format!("run `kubectl delete namespaces -l {LABEL}`"),
        ));
    }
}

impl Probe<'_> {
    async fn examine(&self, report: &mut impl FnMut(Finding)) -> Result<(), KubeError> {
        self.lay_out().await?;
        let [lease, other] = &self.namespaces;
        let (guarded, sibling, stranger) = tokio::try_join!(
            self.start(lease, "guarded"),
            self.start(lease, "sibling"),
            self.start(other, "stranger")
        )?;
        match (guarded, sibling, stranger) {
            (Ok(guarded), Ok(sibling), Ok(stranger)) => {
                report(self.isolation(&guarded, &sibling, &stranger).await?);
                report(self.metadata(&guarded).await?);
            }
            (Err(cause), ..) | (_, Err(cause), _) | (.., Err(cause)) => {
                let fix = "see to that, or name a busybox image that the nodes can pull with --probe-image";
                report(Finding::failed(POLICIES, format!("a probe pod did not start: {cause}"), fix));
            }
        }
        Ok(())
    }

    /// The namespace and the policy are the builder's, under a name that is no lease's.
    async fn lay_out(&self) -> Result<(), KubeError> {
        let (client, id, group) =
            (self.doctor.client, LeaseId::example(), Group { name: String::new(), services: Vec::new() });
        let mut builder = Builder::new(&id, &group, &self.survey.settings);
        let [lease, other] = &self.namespaces;
        builder.namespace.clone_from(lease);
        for object in builder.assemble(&[].into()).objects() {
            let mut body = object.body.clone();
            put(&mut body, &["metadata", "labels", LABEL], "true");
            client
                .create(&ResourceType::from(object.kind).of((object.kind != Kind::Namespace).then_some(lease)), &body)
                .await?;
        }
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other, "labels": {LABEL: "true"}}});
        client.create(&ResourceType::from(Kind::Namespace).of(None), &namespace).await.map(drop)
    }

    fn pod(&self, name: &str) -> Value {
        let serve = format!("echo here > /tmp/index.html && exec httpd -f -p {PORT} -h /tmp");
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
            "nodeSelector": {labels::MANAGED: "true"},
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 0,
            "activeDeadlineSeconds": ABANDONED.as_secs(),
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe", "image": self.image, "command": ["sh", "-c", serve],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                // It must fit on a node that is sold out.
                "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "64Mi"}},
            }],
        }})
    }

    /// The inner error is why it does not run.
    async fn start<'n>(
        &self,
        namespace: &'n str,
        name: &'static str,
    ) -> Result<Result<Running<'n>, String>, KubeError> {
        let (client, pods, began) =
            (self.doctor.client, ResourceType::from(Kind::Pod).of(Some(namespace)), Instant::now());
        loop {
            match client.create(&pods, &self.pod(name)).await {
                // A new namespace gets its service account a moment later.
                Err(error) if error.code() == Some(403) && began.elapsed() < SETTLE => sleep(POLL).await,
                created => break created.map(drop)?,
            }
        }
        loop {
            let pod = Pod::read(&client.get(&pods.join(name)).await?.unwrap_or_default());
            if let Some(address) = pod.ip.filter(|_| pod.ready) {
                return Ok(Ok(Running {
                    namespace,
                    name,
                    url: format!("http://{}/", std::net::SocketAddr::new(address, PORT)),
                }));
            } else if pod.cannot_pull() || pod.restarts > 0 || pod.has_ended || began.elapsed() > START_DEADLINE {
                return Ok(Err(format!("{} {}", pod.state, pod.detail)));
            }
            sleep(POLL).await;
        }
    }

    /// Whether a request from `pod` comes to get an answer, or comes to get none.
    async fn settles(&self, pod: &Running<'_>, url: &str, answered: bool) -> Result<bool, KubeError> {
        let script = r#"timeout 2 wget -qO /dev/null "$0" 2>/dev/null && echo answered || echo unanswered"#;
        let deadline = Instant::now() + SETTLE;
        while Instant::now() < deadline {
            let output = self.doctor.client.output_of(pod.namespace, pod.name, &["sh", "-c", script, url]).await?;
            if output.trim() == if answered { "answered" } else { "unanswered" } {
                return Ok(true);
            }
            sleep(POLL).await;
        }
        Ok(false)
    }

    async fn isolation(
        &self,
        guarded: &Running<'_>,
        sibling: &Running<'_>,
        stranger: &Running<'_>,
    ) -> Result<Finding, KubeError> {
        if !self.survey.settings.network.policies {
            return Ok(Finding::warning(
                POLICIES,
                "they are turned off, so tenants can reach each other and the cluster",
                "set deployment-network-policies-enabled",
            ));
        }
        // Silence proves nothing unless the same servers answer those who may ask.
        if !self.settles(guarded, &sibling.url, true).await? || !self.settles(stranger, &stranger.url, true).await? {
            return Ok(Finding::failed(
                POLICIES,
                "two pods of one lease cannot reach each other",
                "check the network plugin on every node",
            ));
        }
        let (is_shut_in, is_shut_out) =
            tokio::try_join!(self.settles(guarded, &stranger.url, false), self.settles(stranger, &sibling.url, false))?;
        let leaks = [
            (is_shut_out, "another namespace's pod reached a lease's"),
            (is_shut_in, "a lease's pod reached another namespace's"),
        ];
        let leaks: Vec<&str> = leaks.into_iter().filter(|(is_shut, _)| !is_shut).map(|(_, leak)| leak).collect();
        Ok(if leaks.is_empty() {
            Finding::ok(POLICIES, "they are enforced, inwards and outwards")
        } else {
            let fix = "start or install a policy engine, such as Calico, Cilium or kube-router, and take no leases until then";
            Finding::failed(POLICIES, format!("they are not enforced: {}", leaks.join(", and ")), fix)
        })
    }

    async fn metadata(&self, guarded: &Running<'_>) -> Result<Finding, KubeError> {
        let (settings, url) = (&self.survey.settings, self.survey.settings.pods.metadata_url.trim_end_matches('/'));
        if !metadata::is_on(settings) {
            return Ok(Finding::ok(METADATA, "it is off"));
        }
        // busybox's wget does not speak every TLS version. An answer of any kind to plain HTTP shows that the way is open.
        let is_reached = match url.strip_prefix("https://") {
            None => self.settles(guarded, &format!("{url}/openapi.json"), true).await?,
            Some(_) => self.connects(guarded, url).await?,
        };
        let fix = "check that the daemon is ready, that its Service has endpoints, that DNS works, and that no policy shuts its port";
        Ok(if is_reached {
            Finding::ok(METADATA, format!("a lease's pod reaches {url}"))
        } else {
            Finding::failed(METADATA, format!("a lease's pod cannot reach {url}"), fix)
        })
    }

    async fn connects(&self, pod: &Running<'_>, url: &str) -> Result<bool, KubeError> {
        let url: http::Uri = url.parse().unwrap_or_default();
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(443).to_string());
        let script = r#"for try in 1 2 3 4 5; do echo probe | timeout 2 nc "$0" "$1" >/dev/null && echo open && break; sleep 1; done"#;
        Ok(self
            .doctor
            .client
            .output_of(pod.namespace, pod.name, &["sh", "-c", script, host, &port])
            .await?
            .contains("open"))
    }

    async fn clean_up(&self) -> Result<(), KubeError> {
        let (client, namespaces, deadline) =
            (self.doctor.client, ResourceType::from(Kind::Namespace).of(None), Instant::now() + CLEAN_UP_DEADLINE);
        loop {
            let mut is_left = false;
            for namespace in client.list_all(&namespaces, LABEL).await? {
                let (name, created) =
                    (metadata(&namespace, "name"), time_at(&namespace, &["metadata", "creationTimestamp"]));
                let (is_own, is_abandoned) = (
                    self.namespaces.contains(&name),
                    created.is_some_and(|time| later(time, ABANDONED) < Timestamp::now()),
                );
                if (is_own || is_abandoned) && at(&namespace, &["metadata", "deletionTimestamp"]).is_null() {
                    client.delete(&namespaces.join(&name), &metadata(&namespace, "uid"), false).await?;
                }
                is_left |= is_own;
            }
            // Kubernetes finishes the deletion without us.
            if !is_left || Instant::now() > deadline || self.doctor.interrupt.is_cancelled() {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }
}
