//! `leasehold render FILE | kubectl apply -f -`, with real pods, routers and enforced policies.

use leasehold::LeaseId;
use serde_json::{Value, json};

use crate::support::{
    NODE, OUTSIDE, assert_contains,
    cluster::{SHARED, lock_gpus, name_of},
    eventually, new_lease,
    outside::{fetch, page},
    process::{kubectl, leasehold, outside, run, serve_from_outside},
    sdl::example,
    unique, until,
};

crate::tests! {
    kubectl_reads_our_yaml_as_the_same_objects_as_our_json: ControlPlane;
    records_apply_under_our_own_crds: ControlPlane;
    a_page_answers_through_its_generated_host_in_both_modes: Pods;
    several_ports_as_80_each_get_their_own_traffic: Pods;
    tcp_and_udp_answer_on_one_node_port: Pods;
    the_database_is_reached_by_name_and_its_data_outlives_its_pod: Pods;
    the_other_examples_run: Pods;
    a_pod_reaches_what_is_public_and_nothing_else: Pods;
    the_env_is_as_specified: Pods;
}

/// Each ingress mode, with the node's port on which its router listens.
const ROUTERS: [(&str, u64); 2] = [("ingress", 80), ("gateway-api", 8000)];

/// A rendered lease, removed when dropped.
struct Applied {
    id: LeaseId,
    namespace: String,
}

impl Applied {
    fn new(sdl: &str, options: &str) -> Self {
        let id = new_lease();
        let options = format!("--lease {id} --deployment-ingress-domain ingress.test --cpu-commit-level 10 {options}");
        let objects = run(leasehold().args(["render", "-"]).args(options.split_whitespace()), sdl).ok();
        let outcome = kubectl(&["apply", "-f", "-"], &objects);
        assert_eq!(outcome.stderr, "");
        Self { namespace: id.namespace(), id }
    }

    fn host(&self, service: &str) -> String {
        self.id.generated_host(service, "ingress.test")
    }

    fn page(&self, service: &str, port: u64) -> String {
        eventually(&format!("{service} answers on port {port}"), || page(&self.host(service), port))
    }

    fn shell(&self, service: &str, line: &str) -> Option<String> {
        SHARED.exec(&self.namespace, name_of(&SHARED.ready_pod(&self.namespace, service)), line).if_ok()
    }
}

impl Drop for Applied {
    fn drop(&mut self) {
        SHARED.remove_namespace(&self.namespace);
    }
}

/// Puts `entries` in place of the env of the `web` example.
fn with_env(sdl: &str, entries: &[String]) -> String {
    sdl.replace(
        "      - GREETING=Hello from Akash\n",
        &entries
            .iter()
            .map(|entry| format!("      - {}\n", json!(entry).to_string().replace('\u{7f}', "\\x7f")))
            .collect::<Vec<_>>()
            .concat(),
    )
}

fn kubectl_reads_our_yaml_as_the_same_objects_as_our_json() {
    let awkward = [
        "y",
        "no",
        "on",
        "~",
        "null",
        "0777",
        "1e3",
        "1_000",
        "0x1f",
        "0o7",
        "1:30",
        "2024-01-01",
        ".inf",
        "=",
        "<<",
        "- a",
        "a: b",
        "a #b",
        " lead",
        "trail ",
        "a\n",
        "\na",
        "a\n\n",
        "  a\n b",
        "a\tb",
        "\ta\nb",
        "a\r\nb",
        "a\n---\nb",
        "\u{85}\u{2028}\u{feff}",
        "\u{1}\u{7f}",
        "é🚀",
        "'\"\\",
    ];
    let long = ["word  ".repeat(60), "word ".repeat(60) + "\n indented\nend"];
    let entries: Vec<String> = awkward
        .into_iter()
        .chain(long.iter().map(String::as_str))
        .zip(0..)
        .map(|(value, n)| format!("V{n}={value}"))
        .collect();
    let sdl = with_env(&example("web"), &entries);
    let env = |list: &str| {
        let objects = serde_json::Deserializer::from_str(list).into_iter::<Value>().map(Result::unwrap);
        let mut objects = objects.flat_map(|object| object["items"].as_array().cloned().unwrap_or(vec![object]));
        objects.find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"]["containers"].clone()
    };
    let yaml = run(leasehold().args(["render", "-"]), &sdl).ok();
    let read = kubectl(&["create", "--dry-run=client", "-o", "json", "-f", "-"], &yaml).ok();
    assert_eq!(env(&read), env(&run(leasehold().args(["render", "-", "-o", "json"]), &sdl).ok()));
}

fn records_apply_under_our_own_crds() {
    kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &run(leasehold().arg("crds"), "").ok()).ok();
    kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").ok();
    for name in ["leased-ip", "private-registry", "web-and-database"] {
        let options = [
            "render",
            "-",
            "--records",
            "-o",
            "json",
            "--k8s-manifest-ns=default",
            "--deployment-ingress-domain=ingress.test",
        ];
        let mut list: Value = serde_json::from_str(&run(leasehold().args(options), &example(name)).ok()).unwrap();
        list["items"].as_array_mut().unwrap().retain(|object| object["apiVersion"] == "akash.network/v2beta2");
        let applied =
            kubectl(&["apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-"], &list.to_string())
                .ok();
        assert_contains(&applied, "manifest.akash.network/");
    }
}

fn a_page_answers_through_its_generated_host_in_both_modes() {
    for (mode, port) in ROUTERS {
        let lease = Applied::new(&example("web"), &format!("--ingress-mode {mode} --node-addresses {NODE}"));
        assert_eq!(lease.page("web", port), "Hello from Akash");
        let own = lease.shell("web", &format!("wget -qO- http://{}:{port}/", lease.host("web")));
        assert_eq!(own.as_deref(), Some("Hello from Akash"), "its own host, in mode {mode}");
    }
}

fn several_ports_as_80_each_get_their_own_traffic() {
    for (mode, port) in ROUTERS {
        let domain = format!("{}.test", unique());
        let _lease =
            Applied::new(&example("two-sites").replace("example.com", &domain), &format!("--ingress-mode {mode}"));
        for name in ["shop", "blog"] {
            assert_eq!(eventually("the host answers", || page(&format!("{name}.{domain}"), port)), name);
        }
    }
}

fn tcp_and_udp_answer_on_one_node_port() {
    let lease = Applied::new(&example("game-server"), "");
    let [tcp, udp] = SHARED.node_ports(&lease.namespace, "game")[..] else { panic!("expected two ports") };
    assert_eq!(tcp, udp);
    for protocol in ["TCP", "UDP"] {
        let line = format!("echo hello | timeout 3 socat - {protocol}4:{NODE}:{tcp}");
        until(&line, || outside(&line).stdout == format!("Welcome over {protocol}\n"));
    }
}

fn the_database_is_reached_by_name_and_its_data_outlives_its_pod() {
    let lease = Applied::new(&example("web-and-database"), "");
    let visit = || {
        eventually("a visit is counted", || page(&lease.host("web"), 80)?.strip_prefix("Visit ")?.parse::<u32>().ok())
    };
    let before = visit();
    let first = SHARED.ready_pod(&lease.namespace, "db");
    SHARED.delete(&format!("/api/v1/namespaces/{}/pods/db-0", lease.namespace));
    assert_ne!(SHARED.ready_pod(&lease.namespace, "db")["metadata"]["uid"], first["metadata"]["uid"]);
    assert!(visit() > before);
}

fn the_other_examples_run() {
    let _gpus = lock_gpus();
    let cases = [
        ("gpu", "", "trainer", "Shared memory: 128 MiB"),
        ("private-registry", "", "app", "Pulled with a login"),
        ("leased-ip", "", "web", "Hello from a leased address"),
        ("several-groups", "--group west", "web", "Group 1"),
    ];
    let leases = cases.map(|(name, options, ..)| Applied::new(&example(name), options));
    for (lease, (_, _, service, text)) in leases.iter().zip(cases) {
        assert_eq!(lease.page(service, 80), text);
    }
    // With no MetalLB here, the test assigns the address: one that the outside host routes to the node.
    let path = format!("/api/v1/namespaces/{}/services/web-ip-80-tcp/status", leases[2].namespace);
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "198.51.100.80"}]}}});
    SHARED.patch(&path, &status);
    outside(&format!("ip route replace 198.51.100.80 via {NODE}")).ok();
    let answer = eventually("the leased address answers", || fetch("198.51.100.80:80", &["Host: any"]).ok());
    assert_eq!(answer.body, cases[2].3);
}

fn a_pod_reaches_what_is_public_and_nothing_else() {
    let _internet = serve_from_outside("18080", "sdl-examples");
    let options = format!("--node-addresses {NODE},10.200.0.1");
    let apply = |name| Applied::new(&example(name), &options);
    let tenant = apply("web");
    let game = apply("game-server");
    let shop = apply("web-and-database");
    let address = |lease: &Applied, service| {
        SHARED.ready_pod(&lease.namespace, service)["status"]["podIP"].as_str().unwrap().to_owned()
    };
    let connects =
        |lease: &Applied, target: &str| lease.shell("web", &format!("nc -w 2 {target} -e /bin/true")).is_some();

    let database = format!("{} 6379", address(&shop, "db"));
    let routed = format!("{} 8080", address(&shop, "web"));
    let kubelets = [NODE, "10.200.0.1", "10.244.0.1"].map(|node| format!("{node} 10250"));
    for open in &kubelets {
        assert!(std::net::TcpStream::connect(open.replace(' ', ":")).is_ok(), "{open} listens");
    }
    until("the policy engine has seen the pod", || !connects(&tenant, &kubelets[0]));
    until("the database's sibling reaches it", || connects(&shop, "db 6379") && connects(&shop, &database));

    until("the outside host answers", || {
        tenant.shell("web", &format!("wget -qO- http://{OUTSIDE}:18080/web.yaml")).is_some()
    });
    let forwarded = format!("{NODE} {}", SHARED.node_ports(&game.namespace, "game")[0]);
    until("a neighbour's forwarded port answers", || connects(&tenant, &forwarded));
    until("a neighbour's host answers", || {
        tenant.shell("web", &format!("wget -qO- http://{}/", shop.host("web"))).is_some()
    });

    let by_name = format!("db.{} 6379", shop.namespace);
    for shut in kubelets.iter().chain([&database, &routed, &by_name, &"10.200.0.1 6443".to_owned()]) {
        assert!(!connects(&tenant, shut), "{shut} is open");
    }
}

fn the_env_is_as_specified() {
    let entries =
        ["GREETING=first", "PASSWORD=pa$$word", "RAW=$(GREETING) $", "GREETING=last", "EMPTY"].map(String::from);
    let sdl = with_env(&example("web"), &entries).replace("echo \"$GREETING\"", "echo '$(GREETING) $$'");
    let lease =
        Applied::new(&sdl, "--cluster-public-hostname provider.test --pod-metadata-url http://metadata.test:8443");
    assert_eq!(lease.page("web", 80), "last $");

    let env = lease.shell("web", "env").unwrap();
    let is_ours = |line: &&str| {
        !["KUBERNETES_", "PATH=", "HOME=", "HOSTNAME=", "PWD=", "SHLVL="].iter().any(|name| line.starts_with(name))
    };
    let mut seen: Vec<&str> = env.lines().filter(is_ours).collect();
    seen.sort_unstable();
    let id = &lease.id;
    let expected = format!(
        "AKASH_CLUSTER_PUBLIC_HOSTNAME=provider.test\nAKASH_DEPLOYMENT_SEQUENCE={}\nAKASH_GROUP_SEQUENCE=1\nAKASH_ORDER_SEQUENCE=1\n\
         AKASH_OWNER={}\nAKASH_PROVIDER={}\nAKASH_PROVIDER_METADATA_TOKEN_FILE=/var/run/secrets/akash.network/metadata/token\n\
         AKASH_PROVIDER_METADATA_URL=http://metadata.test:8443\n\
         EMPTY=\nGREETING=last\nNVIDIA_VISIBLE_DEVICES=void\nPASSWORD=pa$$word\nRAW=$(GREETING) $",
        id.dseq(),
        id.owner(),
        id.provider()
    );
    assert_eq!(seen.join("\n"), expected);
    assert_contains(&lease.shell("web", "grep Seccomp: /proc/self/status").unwrap(), "2");
}
