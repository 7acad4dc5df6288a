//! Checks that tenants' own hosts can get a certificate, and that the router would serve it.

use serde::Deserialize;
use serde_json::Value;

use super::{context::Doctor, finding::Finding, objects, survey::Survey};
use crate::{
    base::decode,
    builder::{labels, object::Kind},
    cluster::client::{ApiPath, KubeError, ResourceType},
    observed::object::LiveObject,
    settings::{RoutingSettings, value::IngressMode},
};

const CERTIFICATES: &str = "tenants' certificates";

/// What the cluster has for tenants' certificates.
struct CertificateSetup {
    /// The ClusterIssuer that the settings name.
    issuer: Option<Value>,
    has_listener_set_crd: bool,
    /// The Gateway, or null if there is none.
    gateway: Value,
    /// Whether each of the leases' Certificates is issued, with cert-manager's message.
    certificates: Vec<(bool, Box<str>)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IssuerSpec {
    acme: Option<Acme>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Acme {
    solvers: Vec<Solver>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Solver {
    selector: SolverSelector,
    http01: Option<Http01>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct SolverSelector {
    dns_names: Vec<String>,
    dns_zones: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Http01 {
    ingress: Option<Value>,
    #[serde(rename = "gatewayHTTPRoute")]
    gateway_http_route: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GatewaySpec {
    allowed_listeners: AllowedListeners,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllowedListeners {
    namespaces: ListenerNamespaces,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListenerNamespaces {
    from: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GatewayStatus {
    /// A controller that knows ListenerSets writes this, even as 0.
    attached_listener_sets: Option<u32>,
}

/// Checks the issuer and the router, if an issuer is configured.
pub(super) async fn check(doctor: &Doctor<'_>, survey: &Survey) -> Finding {
    let routing = &survey.settings.routing;
    if routing.cert_issuer.is_empty() {
        return Finding::ok(CERTIFICATES, "no issuer is set, so tenants' own hosts get no TLS certificate");
    }
    match read_setup(doctor, routing).await {
        Ok(setup) => judge(&setup, routing),
        Err(error) => Finding::unchecked(CERTIFICATES, &error),
    }
}

async fn read_setup(doctor: &Doctor<'_>, routing: &RoutingSettings) -> Result<CertificateSetup, KubeError> {
    let client = doctor.client;
    let discovery = client.get(&ApiPath::discovery(Kind::ListenerSet.api_version())).await?.unwrap_or_default();
    let gateway = ResourceType::GATEWAY.collection(Some(&routing.gateway_namespace)).join(&routing.gateway_name);
    let ours = format!("{}={}", labels::MANAGED_BY, labels::LEASEHOLD);
    let certificates = client.list_if_served(&ResourceType::from(Kind::Certificate).collection(None), &ours).await?;
    Ok(CertificateSetup {
        issuer: client.get(&ResourceType::CLUSTER_ISSUER.collection(None).join(&routing.cert_issuer)).await?,
        has_listener_set_crd: objects::lists_resource(&discovery, "listenersets"),
        gateway: client.get(&gateway).await?.unwrap_or_default(),
        certificates: certificates
            .iter()
            .filter_map(|found| LiveObject::read(Kind::Certificate, found).issued)
            .collect(),
    })
}

fn judge(setup: &CertificateSetup, routing: &RoutingSettings) -> Finding {
    let name = &routing.cert_issuer;
    let failed = |message: String, fix: &str| Finding::failed(CERTIFICATES, message, fix);
    let Some(issuer) = &setup.issuer else {
        return failed(format!("the ClusterIssuer {name} does not exist"), "install cert-manager and create it");
    };
    let acme = decode::spec::<IssuerSpec>(issuer).value.acme;
    if acme.as_ref().is_some_and(|acme| !acme.solvers.iter().any(|solver| solves_any_host(solver, routing.mode))) {
        let kind = if routing.mode == IngressMode::GatewayApi { "gatewayHTTPRoute" } else { "ingress" };
        return failed(
            format!("the ClusterIssuer {name} has no solver for a tenant's own domain"),
            &format!("give it an http01.{kind} solver with no selector; a dns01 solver serves only your own zones"),
        );
    }
    // An issuer's Ready condition has the form of a Certificate's.
    if !LiveObject::read(Kind::Certificate, issuer).issued.is_some_and(|(is_ready, _)| is_ready) {
        return failed(
            format!("the ClusterIssuer {name} is not ready"),
            "read its conditions with `kubectl describe clusterissuer`",
        );
    }
    if routing.mode == IngressMode::GatewayApi
        && let Some((message, fix)) = listener_fault(setup)
    {
        return failed(format!("{message}, so no certificate is put on a route"), fix);
    }

    let issued = setup.certificates.iter().filter(|(is_issued, _)| *is_issued).count();
    match setup.certificates.first() {
        _ if issued > 0 => Finding::ok(
            CERTIFICATES,
            format!("the ClusterIssuer {name} has issued {issued} of {}", setup.certificates.len()),
        ),
        Some((_, message)) => Finding::warning(
            CERTIFICATES,
            format!("none of {} has been issued; cert-manager says of one: {message}", setup.certificates.len()),
            "read `kubectl get challenges -A`, and check that the hosts lead to port 80 of the router",
        ),
        None if acme.is_some() => Finding::warning(
            CERTIFICATES,
            format!("the ClusterIssuer {name} is set up for any host, and has not been asked for one yet"),
            "deploy a lease that accepts a host of yours, and run doctor again",
        ),
        None => Finding::ok(CERTIFICATES, format!("the ClusterIssuer {name} is ready, and needs no challenge")),
    }
}

/// Whether a solver can prove any host that leads to the router.
fn solves_any_host(solver: &Solver, mode: IngressMode) -> bool {
    let is_for_router = solver.http01.as_ref().is_some_and(|http01| match mode {
        IngressMode::Ingress => http01.ingress.is_some(),
        IngressMode::GatewayApi => http01.gateway_http_route.is_some(),
    });
    is_for_router && solver.selector == SolverSelector::default()
}

/// Why the Gateway would take no ListenerSet from a lease, with the fix.
fn listener_fault(setup: &CertificateSetup) -> Option<(&'static str, &'static str)> {
    let allowed = decode::spec::<GatewaySpec>(&setup.gateway).value.allowed_listeners.namespaces.from;
    if !setup.has_listener_set_crd {
        Some(("the cluster has no ListenerSet", "install Gateway API 1.5 or later"))
    } else if !["All", "Selector"].contains(&allowed.as_str()) {
        Some(("the Gateway allows no ListenerSet from a lease", "set its spec.allowedListeners.namespaces.from to All"))
    } else if decode::status::<GatewayStatus>(&setup.gateway).value.attached_listener_sets.is_none() {
        Some((
            "the Gateway's controller does not report on ListenerSets",
            "run one that supports them, such as NGINX Gateway Fabric 2.6 or later, and restart it once their CRD exists",
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{doctor::CheckOutcome, settings::Settings};

    fn acme_issuer(solver: &Value) -> Value {
        json!({"spec": {"acme": {"solvers": [solver]}}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    }

    /// It starts from what Akash's playbook and its `akash-gateway` chart install, and mends one thing at a time.
    #[test]
    fn the_stock_setup_is_not_ok_until_a_certificate_has_been_issued() {
        let pairs = [("ingress-mode", "gateway-api"), ("deployment-cert-issuer", "letsencrypt-prod")];
        let routing = Settings::from_pairs(pairs).unwrap().routing;
        let own_zone = json!({"selector": {"dnsZones": ["provider.example"]}, "dns01": {"cloudflare": {}}});
        let mut setup = CertificateSetup {
            issuer: Some(acme_issuer(&own_zone)),
            has_listener_set_crd: true,
            gateway: json!({"spec": {"gatewayClassName": "nginx"}}),
            certificates: Vec::new(),
        };
        let expect = |setup: &CertificateSetup, verdict, words: &str| {
            let finding = judge(setup, &routing);
            assert!(finding.verdict == verdict && finding.message.contains(words), "{finding:?}");
        };
        expect(&setup, CheckOutcome::Failed, "no solver");
        setup.issuer = Some(acme_issuer(&json!({"http01": {"gatewayHTTPRoute": {}}})));
        expect(&setup, CheckOutcome::Failed, "allows no ListenerSet");
        setup.gateway["spec"]["allowedListeners"] = json!({"namespaces": {"from": "All"}});
        expect(&setup, CheckOutcome::Failed, "does not report on ListenerSets");
        setup.gateway["status"] = json!({"attachedListenerSets": 0});
        expect(&setup, CheckOutcome::Warning, "has not been asked");
        setup.certificates.push((false, "waiting for the challenge".into()));
        expect(&setup, CheckOutcome::Warning, "waiting for the challenge");
        setup.certificates.push((true, "".into()));
        expect(&setup, CheckOutcome::Ok, "1 of 2");
    }
}
