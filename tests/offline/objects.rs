//! The objects that a group becomes.

use data_encoding::BASE64;
use leasehold::{Builder, GpuChoice, GpuVendor, Settings};
use serde_json::{Value, json};

use crate::support::{
    DOMAIN, LEASE, NAMESPACE, Rendered, assert_contains, build, global, manifest_json, parse, refusal, sdl, try_build,
};

/// A service with a persistent volume of this name.
fn stateful(volume: &str) -> Value {
    let storage =
        json!([{"size": "1Gi"}, {"name": volume, "size": "5Gi", "attributes": {"persistent": true, "class": "beta3"}}]);
    json!({"params": {"storage": {volume: {"mount": "/data"}}}, "resources": {"storage": storage}})
}

/// A service with two GPUs from any of `vendors`.
fn gpu(vendors: &Value) -> Value {
    json!({"resources": {"gpu": {"units": 2, "attributes": {"vendor": vendors}}}})
}

/// The keys of each required affinity term, without the one that all pods have.
fn terms(rendered: &Rendered) -> Vec<String> {
    let terms = &rendered.pod("web")["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let keys = |term: &Value| {
        let keys = term["matchExpressions"]
            .as_array()
            .unwrap()
            .iter()
            .skip(1)
            .map(|expression| expression["key"].as_str().unwrap());
        keys.map(|key| key.replace("akash.network/capabilities.gpu.vendor.", "")).collect::<Vec<_>>().join(" ")
    };
    terms.as_array().unwrap().iter().map(keys).collect()
}

#[test]
fn selectors_are_the_go_providers() {
    let rendered = build(&json!({"web": {}}), &[]);
    let selector =
        json!({"akash.network": "true", "akash.network/namespace": NAMESPACE, "akash.network/manifest-service": "web"});
    assert_eq!(rendered.get("Deployment", "web")["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(rendered.get("Deployment", "web")["spec"]["template"]["metadata"], json!({"labels": selector}));
    assert_eq!(rendered.get("Service", "web")["spec"]["selector"], selector);
}

#[test]
fn one_replica_never_overlaps_and_more_roll_without_surge() {
    let rendered = build(&json!({"one": {}, "two": {"count": 2}, "db": stateful("data")}), &[]);
    assert_eq!(rendered.get("Deployment", "one")["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(rendered.get("Deployment", "two")["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 0);
    let set = &rendered.get("StatefulSet", "db")["spec"];
    assert_eq!((&set["podManagementPolicy"], &set["serviceName"]), (&json!("Parallel"), &json!("db-headless")));
    assert_eq!(rendered.get("Service", "db-headless")["spec"]["clusterIP"], "None");
}

#[test]
fn tcp_and_udp_share_a_port_and_siblings_reach_every_port_by_the_plain_name() {
    let udp = json!({"port": 53, "proto": "udp", "to": [{"global": true}, {"service": "web"}]});
    let rendered = build(&json!({"web": {"expose": [global(53), udp]}}), &[]);
    assert_eq!(rendered.ports("web-np"), ["53>53/TCP", "53>53/UDP"]);
    assert_eq!(rendered.ports("web"), ["53>53/UDP", "53>53/TCP"]);
    assert_eq!(rendered.container("web")["ports"].as_array().unwrap().len(), 2);
}

#[test]
fn several_ports_as_80_each_get_their_own_traffic() {
    let routed = |port, hosts: &[&str]| json!({"port": port, "as": 80, "accept": hosts, "to": [{"global": true}]});
    let rendered = build(
        &json!({"web": {"expose": [routed(70, &["a.test"]), routed(80, &["b.test"]), routed(90, &[])]}}),
        &[DOMAIN],
    );
    assert_eq!(rendered.ports("web"), ["80>70/TCP", "61000>80/TCP", "90>90/TCP"]);
    for (host, port) in [("a.test", 80), ("b.test", 61000), ("7fcrm5778tbmd590gjbfcad0gk.ingress.test", 90)] {
        let path = &rendered.get("Ingress", host)["spec"]["rules"][0]["http"]["paths"][0];
        assert_eq!(path["backend"]["service"], json!({"name": "web", "port": {"number": port}}));
    }
}

#[test]
fn colliding_names_are_refused_and_long_or_odd_ones_are_made_to_fit() {
    assert_contains(
        &refusal(&json!({"web": {"expose": [global(22)]}, "web-np": {}}), &[]),
        "Service would be called `web-np`",
    );
    assert_contains(&refusal(&json!({"db": stateful("data"), "db-headless": {}}), &[]), "`db-headless`");
    assert_contains(&refusal(&json!({"a": stateful("a-x-a"), "a-a": stateful("x")}), &[]), "volume claim");
    assert_contains(&refusal(&json!({"a".repeat(64): {}}), &[]), "longer than the 63");
    assert_eq!(build(&json!({"web": {}, "web-np": {}}), &[]).names("Service"), ["web", "web-np"]);

    let rendered = build(&json!({"a".repeat(63): stateful("DB_data")}), &[]);
    assert_eq!(rendered.names("StatefulSet")[0].len(), 52);
    assert_eq!(
        build(&json!({"db": stateful("DB_data")}), &[]).container("db")["volumeMounts"][0]["name"]
            .as_str()
            .unwrap()
            .len(),
        19
    );
}

#[test]
fn env_values_arrive_as_typed_and_the_last_of_a_name_wins() {
    let env = ["A=1", "PASSWORD=pa$$word", "A=2=3", "BARE", "AKASH_OWNER=me"];
    let rendered = build(&json!({"web": {"env": env, "args": ["echo $(A) $(date) $$", "$$(A)", "$(date)"]}}), &[]);
    let values = ["A", "PASSWORD", "BARE", "AKASH_OWNER", "AKASH_DEPLOYMENT_SEQUENCE"]
        .map(|name| rendered.variable("web", name).unwrap());
    assert_eq!(values, ["2=3", "pa$$$$word", "", "me", "5950031"]);
    assert_eq!(rendered.container("web")["args"][0], "echo $(A) $(date) $$");
    let warnings = rendered.warnings();
    assert_contains(&warnings, "`A` is set again later");
    assert_eq!((warnings.matches("replaces `$(A)`").count(), warnings.matches("turns `$$`").count()), (1, 2));
    assert!(!warnings.contains("date"));
}

#[test]
fn ephemeral_volumes_add_up_and_ram_counts_in_full() {
    let storage = json!([{"size": "1G"}, {"name": "tmp", "size": "2G"}, {"name": "shm", "size": "500M", "attributes": {"class": "ram"}}]);
    let mounts = json!({"tmp": {"mount": "/tmp"}, "shm": {"mount": "/dev/shm"}});
    let web = json!({"params": {"storage": mounts}, "resources": {"memory": {"size": "1G"}, "storage": storage}});
    let rendered = build(&json!({"web": web}), &[("memory-commit-level", "2"), ("storage-commit-level", "3")]);
    let expected = json!({
        "requests": {"cpu": "1", "memory": "1G", "ephemeral-storage": "1G"},
        "limits": {"cpu": "1", "memory": "1500M", "ephemeral-storage": "3G"},
    });
    assert_eq!(rendered.container("web")["resources"], expected);
    let volumes = json!([
        {"name": "web-tmp", "emptyDir": {"sizeLimit": "2G"}},
        {"name": "web-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "500M"}},
    ]);
    assert_eq!(rendered.pod("web")["volumes"], volumes);
}

#[test]
fn gpu_alternatives_become_alternative_terms_until_one_is_chosen() {
    let services = json!({"web": gpu(&json!({"nvidia": [{"model": "a100", "ram": "80GB", "interface": "sxm"}, {"model": "t4"}]}))});
    let rendered = build(&services, &[]);
    assert_eq!(
        terms(&rendered),
        ["nvidia.model.a100 nvidia.model.a100.ram.80Gi nvidia.model.a100.interface.sxm", "nvidia.model.t4"]
    );
    assert_eq!(rendered.pod("web")["runtimeClassName"], "nvidia");

    let lease = LEASE.parse().unwrap();
    let document = parse(sdl(&services)).unwrap();
    let settings = Settings::default();
    let builder = Builder::new(&lease, document.manifest().group(None).unwrap(), &settings);
    let chosen =
        Rendered(builder.with_gpu("web", GpuChoice::new(GpuVendor::Nvidia, "t4").with_ram("16Gi")).build().unwrap());
    assert_eq!(terms(&chosen), ["nvidia.model.t4 nvidia.model.t4.ram.16Gi"]);
    assert_eq!(
        chosen.all("Manifest")[0]["spec"]["group"]["services"][0]["scheduler_params"]["resources"]["gpu"]["model"],
        "t4"
    );

    assert_eq!(terms(&build(&json!({"web": gpu(&json!({"nvidia": null}))}), &[])), [""]);
    assert_contains(
        &refusal(&json!({"web": gpu(&json!({"nvidia": [{"model": "x".repeat(40)}]}))}), &[]),
        "none of its GPU alternatives",
    );
}

#[test]
fn amd_gpus_get_their_own_resource_and_no_runtime_class() {
    let rendered = build(&json!({"web": gpu(&json!({"amd": [{"model": "mi300x"}]}))}), &[]);
    assert_eq!(terms(&rendered), ["amd.model.mi300x"]);
    assert_eq!(rendered.container("web")["resources"]["limits"]["amd.com/gpu"], "2");
    assert_eq!(rendered.pod("web")["runtimeClassName"], Value::Null);
    assert_contains(
        &build(&json!({"web": gpu(&json!({"amd": null, "nvidia": null}))}), &[]).warnings(),
        "AMD alternatives are left out",
    );
}

#[test]
fn a_tee_is_placed_and_what_we_lack_is_named() {
    let mut web = gpu(&json!({"nvidia": null}));
    web["params"] = json!({"tee": "cpu-gpu"});
    web["resources"]["gpu"]["attributes"]["interconnect"] = json!({"group": "ring"});
    web["resources"]["cpu"] = json!({"units": 1, "attributes": {"arch": "amd64"}});
    let mut file = sdl(&json!({"web": web}));
    file["profiles"]["placement"]["dc"]["attributes"] = json!({"capabilities/gpu-interconnect": "true"});
    let rendered = try_build(LEASE, &file, &[]).unwrap();
    assert_eq!(rendered.pod("web")["runtimeClassName"], "kata-qemu-nvidia-gpu-snp");
    assert_eq!(rendered.container("web")["resources"]["limits"]["nvidia.com/pgpu"], "2");
    let needs = "katacontainers.io/kata-runtime amd.feature.node.kubernetes.io/snp nvidia.com/cc.ready.state kubernetes.io/arch";
    assert_eq!(terms(&rendered), [needs]);
    assert_contains(&rendered.warnings(), "attestation sidecar is not provided");
    assert_contains(&rendered.warnings(), "GPU interconnect is not provided");
}

#[test]
fn http_options_become_annotations_or_are_named() {
    let services = |proxy: Value| {
        let options = json!({"read_timeout": 1500, "next_cases": ["error", "502"], "proxy": proxy});
        json!({"web": {"expose": [{"port": 80, "accept": ["a.test"], "to": [{"global": true}], "http_options": options}]}})
    };
    let tuned = services(json!({"buffering_disable": true, "buffer_size": 16384, "connect_timeout": 5000}));
    let rendered = build(&tuned, &[]);
    insta::assert_snapshot!(
        "ingress_annotations",
        format!("{:#}", rendered.get("Ingress", "a.test")["metadata"]["annotations"])
    );
    assert_eq!(rendered.warnings(), "");

    let warnings = build(&tuned, &[("ingress-mode", "gateway-api")]).warnings();
    for option in ["proxy", "read_timeout", "next_cases"] {
        assert_contains(&warnings, &format!("`{option}` is not honoured"));
    }
    // With two buffers, ingress-nginx before 1.13 loads no configuration for any tenant.
    for (size, number) in [(1 << 20, 64), (4096, 2)] {
        let refused = build(&services(json!({"buffers_size": size, "buffers_number": number})), &[]);
        assert_contains(&refused.warnings(), "buffers that are not honoured");
        assert!(!refused.get("Ingress", "a.test").to_string().contains("buffer"));
    }
}

#[test]
fn nginx_gateway_fabric_gets_a_policy_for_the_options_that_are_not_standard() {
    let policies = |options: Value| {
        let expose = json!({"port": 80, "accept": ["a.test"], "to": [{"global": true}], "http_options": options});
        let settings =
            [("ingress-mode", "gateway-api"), ("gateway-policies", "ClientSettingsPolicy,ProxySettingsPolicy")];
        let rendered = build(&json!({"web": {"expose": [expose]}}), &settings);
        assert_eq!(rendered.warnings(), "");
        let all = ["ClientSettingsPolicy", "ProxySettingsPolicy"].into_iter().flat_map(|kind| rendered.all(kind));
        all.map(|policy| policy["spec"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(policies(json!({})), [Value::Null; 0]);
    let route = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "a.test"});
    let buffering = json!({"buffers": {"number": 4, "size": "16k"}, "bufferSize": "16k", "busyBuffersSize": "32k"});
    assert_eq!(
        policies(
            json!({"max_body_size": 104_857_600, "read_timeout": 600_000, "proxy": {"buffers_size": 16384, "buffers_number": 3}})
        ),
        [
            json!({"targetRef": route, "body": {"maxSize": "100m"}}),
            json!({"targetRefs": [route], "timeout": {"read": "600s"}, "buffering": buffering}),
        ]
    );
}

#[test]
fn a_tenants_env_cannot_choose_gpus() {
    let mut train = gpu(&json!({"nvidia": null}));
    train["env"] = json!(["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all"]);
    let rendered =
        build(&json!({"train": train, "web": {"env": ["NVIDIA_VISIBLE_DEVICES=all", "AMD_VISIBLE_DEVICES=0"]}}), &[]);
    assert_eq!(rendered.variable("train", "NVIDIA_VISIBLE_DEVICES"), None);
    assert_eq!(rendered.variable("train", "NVIDIA_DRIVER_CAPABILITIES"), Some("all"));
    assert_eq!(rendered.variable("web", "NVIDIA_VISIBLE_DEVICES"), Some("void"));
    assert_eq!(rendered.variable("web", "AMD_VISIBLE_DEVICES"), None);
    assert_contains(&rendered.warnings(), "`NVIDIA_VISIBLE_DEVICES` is left out");
}

#[test]
fn the_gpu_runtime_class_may_have_another_name_or_none() {
    let class = |name| {
        build(&json!({"web": gpu(&json!({"nvidia": null}))}), &[("gpu-runtime-class", name)]).pod("web")["runtimeClassName"].clone()
    };
    assert_eq!([class("nvidia-cdi"), class("none"), class("")], [json!("nvidia-cdi"), Value::Null, Value::Null]);
}

#[test]
fn a_tenants_text_cannot_reach_the_routers_configuration() {
    let mut manifest = manifest_json(sdl(&json!({"web": {}})));
    manifest[0]["services"][0]["expose"][0]["httpOptions"]["nextCases"] = json!(["error; return 200"]);
    assert_contains(&try_build(LEASE, &manifest, &[DOMAIN]).unwrap_err().to_string(), "unknown case");
}

#[test]
fn another_services_generated_host_is_refused() {
    let accepting =
        |name: &str, host| json!({name: {"expose": [{"port": 80, "accept": [host], "to": [{"global": true}]}]}});
    let own = "7fcrm5778tbmd590gjbfcad0gk.ingress.test";
    assert_eq!(build(&accepting("web", own), &[DOMAIN]).names("Ingress"), [own]);
    assert_contains(&refusal(&accepting("other", own), &[DOMAIN]), "is reserved");
    assert_contains(&refusal(&accepting("web", "192.0.2.01"), &[]), "is an IP address");
    assert_contains(&refusal(&accepting("web", "ingress.test"), &[DOMAIN]), "is blocked");
}

#[test]
fn the_registry_password_is_only_in_its_secret() {
    let login = json!({"host": "r.test", "username": " me ", "password": "hunter22"});
    let rendered = build(&json!({"web": {"credentials": login}}), &[("docker-image-pull-secrets-name", "operators")]);
    let data = rendered.get("Secret", "docker-creds-web")["data"][".dockerconfigjson"].as_str().unwrap();
    let config: Value = serde_json::from_slice(&BASE64.decode(data.as_bytes()).unwrap()).unwrap();
    assert_eq!(
        config,
        json!({"auths": {"r.test": {"username": "me", "password": "hunter22", "auth": "bWU6aHVudGVyMjI="}}})
    );
    assert_eq!(rendered.pod("web")["imagePullSecrets"], json!([{"name": "docker-creds-web"}]));
    assert!(
        rendered
            .0
            .records()
            .chain(rendered.0.objects())
            .all(|object| !object.as_json().to_string().contains("hunter22"))
    );
}

#[test]
fn permissions_give_one_service_an_account_that_reads_its_own_namespace() {
    let rendered = build(
        &json!({"web": {"params": {"permissions": {"read": ["events", "events", "secrets"]}}}, "other": {}}),
        &[],
    );
    let rules = json!([{"apiGroups": [""], "resources": ["events"], "verbs": ["get", "list", "watch"]}]);
    assert_eq!(rendered.get("Role", "web")["rules"], rules);
    assert_eq!(
        rendered.get("RoleBinding", "web")["subjects"],
        json!([{"kind": "ServiceAccount", "name": "web", "namespace": NAMESPACE}])
    );
    assert_eq!(rendered.names("ServiceAccount"), ["web"]);
    assert_eq!(["web", "other"].map(|name| rendered.pod(name)["automountServiceAccountToken"].clone()), [true, false]);
    assert_contains(&rendered.warnings(), "permission `secrets` grants nothing");
}

#[test]
fn one_port_on_two_leased_ips_gets_two_services() {
    let expose =
        json!({"port": 53, "proto": "udp", "to": [{"global": true, "ip": "one"}, {"global": true, "ip": "two"}]});
    let rendered = build(&json!({"web": {"expose": [expose]}}), &[]);
    assert_eq!(rendered.names("Service"), ["web", "web-np", "web-ip-53-udp", "web-ip-53-udp-two"]);
    assert_eq!(rendered.names("ProviderLeasedIP")[1], "akash15745vczur53teyxl4k05u250tfvp0lvdcfqx27-ip-two-udp-53");
}

#[test]
fn what_cannot_be_passed_to_a_process_is_refused() {
    let cases = [
        (vec!["a\0b".into()], "NUL"),
        (vec!["x".repeat(128 << 10)], "as one string"),
        (vec!["x".repeat(110_000); 5], "512 KiB"),
    ];
    for (args, cause) in cases {
        assert_contains(&refusal(&json!({"web": {"args": args}}), &[]), cause);
    }
}

#[test]
fn gpu_interconnect_gives_devices_a_node_apart_and_nccls_variables_unless_the_tenant_sets_them() {
    let mut web = gpu(&json!({"nvidia": null}));
    web["resources"]["gpu"]["attributes"]["interconnect"] = json!({"group": "ring"});
    web["env"] = json!(["NCCL_IB_HCA=mlx5_1"]);
    let mut file = sdl(&json!({"web": web}));
    file["profiles"]["placement"]["dc"]["attributes"] = json!({"capabilities/gpu-interconnect": "true"});
    let rendered = try_build(LEASE, &file, &[("interconnect-fabrics", "rdma/rack_a=roce:mlx5")]).unwrap();
    let container = rendered.container("web");
    assert_eq!(["requests", "limits"].map(|list| &container["resources"][list]["rdma/rack_a"]), ["2"; 2]);
    let env = container["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|variable| variable["name"].as_str().unwrap().starts_with("NCCL"));
    let nccl: Value = env.map(|variable| json!([variable["name"], variable["value"]])).collect();
    assert_eq!(nccl, json!([["NCCL_IB_HCA", "mlx5_1"], ["NCCL_IB_DISABLE", "0"], ["NCCL_IB_GID_INDEX", "3"]]));
    let peers = json!({"akash.network/interconnect-group": "ring"});
    assert_eq!(
        rendered.pod("web")["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
        json!([{"labelSelector": {"matchLabels": peers}, "topologyKey": "kubernetes.io/hostname"}])
    );
    assert_eq!(
        rendered.get("Deployment", "web")["spec"]["template"]["metadata"]["labels"]["akash.network/interconnect-group"],
        "ring"
    );
}

#[test]
fn a_service_may_not_take_the_attestation_sidecars_name_or_port() {
    let refusal = |name: &str, port: u32| {
        let file = sdl(&json!({name: {"params": {"tee": "cpu"}, "expose": [global(port)]}}));
        try_build(LEASE, &file, &[("attestation-sidecar-image", "sidecar:1")]).err().unwrap().to_string()
    };
    assert_contains(&refusal("web", 8790), "the attestation sidecar has port 8790");
    assert_contains(&refusal("akash-attestation-sidecar", 80), "the attestation sidecar has this name");
}
