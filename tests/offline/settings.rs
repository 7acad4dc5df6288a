//! Each setting's effect on the objects. The effects on network policies are tested in `isolation`.

use leasehold::Settings;
use serde_json::{Value, json};

use crate::support::{DOMAIN, assert_contains, build, global, refusal, run};

/// The generated host of the service `web`.
const GENERATED: &str = "7fcrm5778tbmd590gjbfcad0gk.ingress.test";
const GATEWAY: (&str, &str) = ("ingress-mode", "gateway-api");

fn web() -> Value {
    json!({"web": {}})
}

#[test]
fn commit_levels_lower_requests_and_leave_limits() {
    let resources = |settings: &[(&str, &str)]| build(&web(), settings).container("web")["resources"].clone();
    let levels = [("cpu-commit-level", "1.5"), ("memory-commit-level", "2"), ("storage-commit-level", "2.5")];
    let expected = json!({"cpu": "667m", "memory": "536870912", "ephemeral-storage": "858993459"});
    assert_eq!(resources(&levels)["requests"], expected);
    assert_eq!(resources(&levels)["limits"], resources(&[])["requests"]);
    assert_eq!(
        resources(&[("overcommit-pct-cpu", "50"), ("overcommit-pct-mem", "100"), ("overcommit-pct-storage", "150")]),
        resources(&levels)
    );
}

#[test]
fn the_gpu_level_steers_to_shared_gpus_and_keeps_request_equal_to_limit() {
    let services = json!({"web": {"resources": {"gpu": {"units": 4, "attributes": {"vendor": {"nvidia": null}}}}}});
    let rendered = build(&services, &[("gpu-commit-level", "2"), ("deployment-runtime-class", "gvisor")]);
    let resources = &rendered.container("web")["resources"];
    assert_eq!([&resources["requests"]["nvidia.com/gpu"], &resources["limits"]["nvidia.com/gpu"]], ["4", "4"]);
    assert_eq!(rendered.pod("web")["runtimeClassName"], "nvidia");
    assert_contains(&rendered.pod("web")["affinity"].to_string(), "nvidia.com/gpu.replicas");
    assert!(!build(&services, &[]).pod("web").to_string().contains("gpu.replicas"));
}

#[test]
fn pod_settings_shape_the_pod() {
    let cases = [
        (("deployment-runtime-class", "gvisor"), "/runtimeClassName", Value::Null, json!("gvisor")),
        (("deployment-runtime-class", "none"), "/runtimeClassName", Value::Null, Value::Null),
        (("docker-image-pull-secrets-name", " hub "), "/imagePullSecrets/0/name", Value::Null, json!("hub")),
        (
            ("deployment-seccomp-profile", "none"),
            "/securityContext/seccompProfile/type",
            json!("RuntimeDefault"),
            Value::Null,
        ),
    ];
    for (setting, path, by_default, when_set) in cases {
        let at = |settings: &[_]| build(&web(), settings).pod("web").pointer(path).cloned().unwrap_or_default();
        assert_eq!((at(&[]), at(&[setting])), (by_default, when_set), "{setting:?}");
    }
    let confidential = build(&json!({"web": {"params": {"tee": "cpu"}}}), &[("tee-platform", "tdx")]);
    assert_eq!(confidential.pod("web")["runtimeClassName"], "kata-qemu-tdx");
    assert_eq!(
        build(&web(), &[("deployment-min-ready", "1m")]).get("Deployment", "web")["spec"]["minReadySeconds"],
        60
    );
    assert_eq!(build(&web(), &[("k8s-manifest-ns", "records")]).all("Manifest")[0]["metadata"]["namespace"], "records");
}

#[test]
fn the_public_hostname_and_the_metadata_url_reach_every_pod() {
    let services = json!({"a": {}, "b": {}});
    let rendered =
        build(&services, &[("cluster-public-hostname", "provider.test"), ("pod-metadata-url", "http://meta.svc:8443")]);
    for service in ["a", "b"] {
        assert_eq!(rendered.variable(service, "AKASH_CLUSTER_PUBLIC_HOSTNAME"), Some("provider.test"));
        assert_eq!(rendered.variable(service, "AKASH_PROVIDER_METADATA_URL"), Some("http://meta.svc:8443"));
    }
    assert_eq!(
        rendered.pod("a")["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]["audience"],
        "leasehold.dev/metadata"
    );
    let without = build(&services, &[("pod-metadata-url", "")]);
    assert!(!without.pod("a").to_string().to_lowercase().contains("metadata"));
}

#[test]
fn expansion_can_be_everywhere_or_nowhere() {
    for (mode, value, argument) in [("commands", "$$(A)", "$(A)"), ("all", "$(A)", "$(A)"), ("none", "$$(A)", "$$(A)")]
    {
        let rendered =
            build(&json!({"web": {"env": ["A=1", "B=$(A)"], "args": ["$(A)"]}}), &[("deployment-env-expansion", mode)]);
        assert_eq!(
            (rendered.variable("web", "B"), rendered.container("web")["args"][0].as_str()),
            (Some(value), Some(argument))
        );
    }
}

#[test]
fn static_hosts_follow_the_domain() {
    assert_eq!(build(&web(), &[DOMAIN]).names("Ingress"), [GENERATED]);
    for settings in [&[][..], &[DOMAIN, ("deployment-ingress-static-hosts", "false")]] {
        let rendered = build(&web(), settings);
        assert!(rendered.names("Ingress").is_empty());
        assert_contains(&rendered.warnings(), "port 80 has no host, so it gets no route");
    }
}

#[test]
fn gateway_mode_makes_http_routes() {
    let rendered = build(
        &web(),
        &[DOMAIN, GATEWAY, ("gateway-name", "front"), ("gateway-namespace", "edge"), ("proxy-buffer-size", "32k")],
    );
    assert!(rendered.names("Ingress").is_empty());
    let route = rendered.get("HTTPRoute", GENERATED);
    assert_eq!(
        [&route["spec"]["parentRefs"][0]["name"], &route["spec"]["parentRefs"][0]["namespace"]],
        ["front", "edge"]
    );
    assert_eq!(route["metadata"]["annotations"]["nginx.org/proxy-buffer-size"], "32k");
    let generic = build(&web(), &[DOMAIN, GATEWAY, ("gateway-provider", "generic")]);
    assert_eq!(generic.get("HTTPRoute", GENERATED)["metadata"]["annotations"], Value::Null);
}

#[test]
fn the_service_type_applies_to_routed_ports_and_never_publishes_a_private_one() {
    let private = json!({"port": 9000, "to": [{"service": "web"}]});
    let rendered = build(
        &json!({"web": {}, "mixed": {"expose": [global(80), private]}}),
        &[DOMAIN, ("deployment-service-type", "NodePort")],
    );
    let types = ["web", "mixed", "mixed-http"].map(|name| rendered.get("Service", name)["spec"]["type"].clone());
    assert_eq!(types, ["NodePort", "ClusterIP", "NodePort"]);
    assert_eq!(rendered.ports("mixed-http"), ["80>80/TCP"]);
    assert_contains(&rendered.all("Ingress")[0].to_string(), "\"mixed-http\"");
}

#[test]
fn blocked_hostnames_are_refused() {
    let accepting = |host| json!({"web": {"expose": [{"port": 80, "accept": [host], "to": [{"global": true}]}]}});
    let settings =
        [("deployment-blocked-hostnames", "One.test, .two.test"), ("cluster-public-hostname", "provider.test")];
    for host in ["one.test", "two.test", "a.b.two.test", "provider.test"] {
        assert_contains(&refusal(&accepting(host), &settings), "is blocked");
    }
    for host in ["a.one.test", "nottwo.test"] {
        assert_eq!(build(&accepting(host), &settings).names("Ingress"), [host]);
    }
}

#[test]
fn the_pool_and_ipv6_reach_the_services() {
    let services = json!({"web": {"expose": [{"port": 80, "to": [{"global": true, "ip": "own"}]}]}});
    let rendered = build(&services, &[("metal-lb-pool", "public"), ("deployment-ipv6", "true")]);
    assert_eq!(
        rendered.get("Service", "web-ip-80-tcp")["metadata"]["annotations"]["metallb.universe.tf/address-pool"],
        "public"
    );
    assert_eq!(rendered.get("Service", "web")["spec"]["ipFamilyPolicy"], "PreferDualStack");
}

#[test]
fn bad_settings_fail_together_and_by_name() {
    let bad = [
        ("cpu-commit-level", "0.5"),
        ("memory-commit-level", "NaN"),
        ("overcommit-pct-storage", "-1"),
        ("ingress-mode", "istio"),
        ("pod-metadata-url", "meta:8443"),
        ("deployment-ingress-domain", "https://a.test"),
        ("node-addresses", "10.0.0.1,node1"),
        ("deployment-network-policies-enabled", "maybe"),
    ];
    let error = Settings::from_pairs(bad).unwrap_err().to_string();
    for (name, _) in bad {
        assert_contains(&error, &format!("invalid {name} "));
    }
    let error = |pairs: &[(&str, &str)]| Settings::from_pairs(pairs.iter().copied()).unwrap_err().to_string();
    assert_contains(&error(&[("cpu-comit-level", "2")]), "did you mean `cpu-commit-level`?");
    assert_contains(&error(&[("deployment-ingress-static-hosts", "true")]), "set deployment-ingress-domain");
    assert_contains(&error(&[("cpu-commit-level", "2"), ("overcommit-pct-cpu", "50")]), "disagree");
    assert!(Settings::from_pairs([("cpu-commit-level", "2"), ("overcommit-pct-cpu", "0")]).is_ok());
}

#[test]
fn a_capital_m_is_no_unit_of_time() {
    for value in ["5M", "1h30M", "5 M"] {
        let refusal = Settings::from_pairs([("manifest-timeout", value)]).unwrap_err();
        assert_contains(&refusal.to_string(), "write minutes with `m`");
    }
}

#[test]
fn a_go_charts_values_get_one_error_for_each_key_and_no_secret_is_shown() {
    let values = "from: akash1a\ndomain: example.com\nkeysecret: hunter2\nattributes: [{key: a, value: b}]\nmonitor: {maxRetries: 1}\n\
                  bidpricecpuscale: 1\nnode: http://node.example.com:26657\n";
    let outcome = run("settings --config /dev/stdin", &[], values);
    assert_eq!(outcome.code, 1);
    insta::assert_snapshot!("go_chart_values", outcome.stderr);
}
