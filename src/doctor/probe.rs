//! Tries isolation, DNS and the metadata service with real pods. They talk only to each other and to those two services.
//!
//! The pods `guarded` and `sibling` run under a lease's policies. `stranger` runs in a namespace with none.

use std::time::Duration;

use http::Uri;
use tokio::time::{Instant, sleep};

use super::{
    context::Doctor,
    finding::Finding,
    probe_pods::{POLL_INTERVAL, PROBE_LABEL, ProbeNamespaces, ProbePod},
    survey::Survey,
};
use crate::{
    builder::metadata,
    cluster::client::{KubeClient, KubeError},
    settings::Settings,
};

const POLICIES: &str = "network policies";
const DNS: &str = "DNS";
const METADATA: &str = "metadata service";
/// How long a request is repeated to get the expected result. A policy engine takes a moment to learn of a new pod.
const SETTLE_DEADLINE: Duration = Duration::from_secs(10);

/// Runs the three checks if pods can be started, and removes what it has made.
pub(super) async fn run(doctor: &Doctor<'_>, survey: &Survey, report: &mut impl FnMut(Finding)) {
    let Some(image) = doctor.probe_image else {
        report_not_tried("no pod was to be started", "run it without --no-pods", report);
        return;
    };
    if survey.usable_nodes().next().is_none() {
        report_not_tried("no node can take a pod", "mend the node labels first", report);
        return;
    }
    let namespaces = ProbeNamespaces::new(doctor, image);
    let probe = NetworkProbe { client: doctor.client, settings: &survey.settings };
    match doctor.interrupt.run_until_cancelled(probe.examine(&namespaces, report)).await {
        Some(Ok(())) => {}
        Some(Err(error)) => report(Finding::unchecked(POLICIES, &error)),
        None => report(Finding::failed(POLICIES, "it was interrupted", "run it again")),
    }
    if let Err(error) = namespaces.clean_up().await {
        report(Finding::warning(
            "clean-up",
            format!("its namespaces may be left: {error}"),
            format!("run `kubectl delete namespaces -l {PROBE_LABEL}`"),
        ));
    }
}

fn report_not_tried(cause: &str, fix: &str, report: &mut impl FnMut(Finding)) {
    for check in [POLICIES, DNS, METADATA] {
        report(Finding::warning(check, format!("not tried, as {cause}"), fix));
    }
}

/// Sends requests from the probe pods, and judges what comes of them.
struct NetworkProbe<'a> {
    client: &'a KubeClient,
    settings: &'a Settings,
}

impl NetworkProbe<'_> {
    /// Starts the three pods, and runs the checks.
    async fn examine(
        &self,
        namespaces: &ProbeNamespaces<'_>,
        report: &mut impl FnMut(Finding),
    ) -> Result<(), KubeError> {
        namespaces.create(self.settings).await?;
        let started = tokio::try_join!(
            namespaces.start_pod(&namespaces.lease, "guarded"),
            namespaces.start_pod(&namespaces.lease, "sibling"),
            namespaces.start_pod(&namespaces.other, "stranger")
        )?;
        match started {
            (Ok(guarded), Ok(sibling), Ok(stranger)) => {
                report(self.check_isolation(&guarded, &sibling, &stranger).await?);
                report(self.check_dns(&guarded, &stranger).await?);
                report(self.check_metadata(&guarded).await?);
            }
            (Err(error), ..) | (_, Err(error), _) | (.., Err(error)) => {
                let fix = "see to that, or name a busybox image that the nodes can pull with --probe-image";
                report(Finding::failed(POLICIES, error, fix));
            }
        }
        Ok(())
    }

    /// Checks that a lease's pods reach each other, and that they and another namespace's pod do not.
    async fn check_isolation(
        &self,
        guarded: &ProbePod<'_>,
        sibling: &ProbePod<'_>,
        stranger: &ProbePod<'_>,
    ) -> Result<Finding, KubeError> {
        if !self.settings.network.policies {
            return Ok(Finding::warning(
                POLICIES,
                "they are turned off, so tenants can reach each other and the cluster",
                "set deployment-network-policies-enabled",
            ));
        }
        // Silence proves nothing unless the same servers answer those who may ask.
        if !self.reaches(guarded, &sibling.url).await? || !self.reaches(stranger, &stranger.url).await? {
            return Ok(Finding::failed(
                POLICIES,
                "two pods of one lease cannot reach each other",
                "check the network plugin on every node",
            ));
        }
        let (is_egress_blocked, is_ingress_blocked) =
            tokio::try_join!(self.is_blocked(guarded, &stranger.url), self.is_blocked(stranger, &sibling.url))?;
        let mut leaks = Vec::new();
        if !is_ingress_blocked {
            leaks.push("another namespace's pod reached a lease's");
        }
        if !is_egress_blocked {
            leaks.push("a lease's pod reached another namespace's");
        }
        if leaks.is_empty() {
            return Ok(Finding::ok(POLICIES, "they are enforced, inwards and outwards"));
        }
        Ok(Finding::failed(
            POLICIES,
            format!("they are not enforced: {}", leaks.join(", and ")),
            "start or install a policy engine, such as Calico, Cilium or kube-router, and take no leases until then",
        ))
    }

    /// Checks that a lease's pod can resolve a name. A pod with no policy tells whether the policy is to blame.
    async fn check_dns(&self, guarded: &ProbePod<'_>, stranger: &ProbePod<'_>) -> Result<Finding, KubeError> {
        let name = format!("kubernetes.default.svc.{}", self.settings.metadata.cluster_domain);
        let script = r#"timeout 2 nslookup -type=a "$0." >/dev/null 2>&1 && echo answered || echo unanswered"#;
        if self.repeat_until(guarded, script, &name, "answered").await? {
            return Ok(Finding::ok(DNS, format!("a lease's pod resolves {name}")));
        }
        if !self.repeat_until(stranger, script, &name, "answered").await? {
            let fix = "check CoreDNS and the nodes' DNS cache, and that cluster-domain is the cluster's";
            return Ok(Finding::failed(
                DNS,
                format!("no pod resolves {name}, with or without a lease's policies"),
                fix,
            ));
        }
        let list_resolvers = ["awk", r#"$1 == "nameserver" { print $2 }"#, "/etc/resolv.conf"];
        let resolvers = self.client.output_of(guarded.namespace, guarded.name, &list_resolvers).await?;
        let resolvers = resolvers.split_whitespace().collect::<Vec<_>>().join(",");
        Ok(Finding::failed(
            DNS,
            format!("a lease's policies keep its pods from their resolver {resolvers}, so they resolve no name"),
            format!(
                "set node-local-dns to {resolvers} if it runs on the nodes, or label CoreDNS's pods k8s-app=kube-dns"
            ),
        ))
    }

    /// Checks that a lease's pod reaches the metadata service.
    async fn check_metadata(&self, guarded: &ProbePod<'_>) -> Result<Finding, KubeError> {
        if !metadata::is_on(self.settings) {
            return Ok(Finding::ok(METADATA, "it is off"));
        }
        let url = self.settings.pods.metadata_url.trim_end_matches('/');
        // busybox's wget does not speak every TLS version. An answer of any kind to plain text shows that the way is
        // open.
        let is_reached = if url.starts_with("https://") {
            self.connects(guarded, url).await?
        } else {
            self.reaches(guarded, &format!("{url}/openapi.json")).await?
        };
        if is_reached {
            return Ok(Finding::ok(METADATA, format!("a lease's pod reaches {url}")));
        }
        Ok(Finding::failed(
            METADATA,
            format!("a lease's pod cannot reach {url}"),
            "check that the daemon is ready, that its Service has endpoints, that DNS works, and that no policy shuts its port",
        ))
    }

    /// Whether a request from `pod` is answered, once the network has settled.
    async fn reaches(&self, pod: &ProbePod<'_>, url: &str) -> Result<bool, KubeError> {
        self.request_until(pod, url, "answered").await
    }

    /// Whether a request from `pod` goes unanswered, once the network has settled.
    async fn is_blocked(&self, pod: &ProbePod<'_>, url: &str) -> Result<bool, KubeError> {
        self.request_until(pod, url, "unanswered").await
    }

    /// Repeats a request from `pod` until its result is `expected`. Returns false if that does not happen in time.
    async fn request_until(&self, pod: &ProbePod<'_>, url: &str, expected: &str) -> Result<bool, KubeError> {
        let script = r#"timeout 2 wget -qO /dev/null "$0" 2>/dev/null && echo answered || echo unanswered"#;
        self.repeat_until(pod, script, url, expected).await
    }

    /// Runs `script` in `pod` until it prints what is `expected`. Returns false if that does not happen in time.
    async fn repeat_until(
        &self,
        pod: &ProbePod<'_>,
        script: &str,
        argument: &str,
        expected: &str,
    ) -> Result<bool, KubeError> {
        let deadline = Instant::now() + SETTLE_DEADLINE;
        while Instant::now() < deadline {
            let output = self.client.output_of(pod.namespace, pod.name, &["sh", "-c", script, argument]).await?;
            if output.trim() == expected {
                return Ok(true);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }

    /// Whether `pod` can open a TCP connection to the host of an `https` URL.
    async fn connects(&self, pod: &ProbePod<'_>, url: &str) -> Result<bool, KubeError> {
        let url: Uri = url.parse().unwrap_or_default();
        let host = url.host().unwrap_or_default();
        let port = url.port_u16().unwrap_or(443).to_string();
        let script = r#"for try in 1 2 3 4 5; do echo probe | timeout 2 nc "$0" "$1" >/dev/null && echo open && break; sleep 1; done"#;
        let output = self.client.output_of(pod.namespace, pod.name, &["sh", "-c", script, host, &port]).await?;
        Ok(output.contains("open"))
    }
}
