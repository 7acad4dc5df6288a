//! Every fix is right: typed into the file in the place of its mistake, it leaves a file with no error and no warning.
//!
//! Each case changes one part of [`CLEAN`]. What stands between `«` and `»` is the mistake. It is replaced by the first
//! text that the fix has in backticks, or taken out if the fix says to remove it.

use std::fmt::Write;

use serde_json::Value;

use crate::support::{assert_contains, json_of, run};

const CLEAN: &str = r#"version: "2.0"
services:
  app:
    image: example/app:1
    #service
    params:
      storage:
        data: {mount: /data}
    expose:
      - port: 8080
        as: 80
        #expose
        to:
          - global: true
  cache:
    image: example/cache:1
profiles:
  compute:
    app:
      resources:
        cpu: {units: 1}
        memory: {size: 512Mi}
        #resources
        storage:
          - size: 1Gi
          - name: data
            size: 5Gi
            attributes: {persistent: true, class: beta3}
    cache:
      resources: {cpu: {units: 2}, memory: {size: 2Gi}, storage: {size: 2Gi}}
  placement:
    anywhere:
      #placement
      pricing:
        app: {denom: uact, amount: 1000}
        cache: {denom: uact, amount: 500}
deployment:
  app:
    anywhere: {profile: app, count: 1}
  cache: {anywhere: {profile: cache, count: 1}}
#top
"#;

/// The errors and warnings of `leasehold check`, the errors first.
fn check(file: &str) -> Vec<Value> {
    let mut found = json_of("check - -o json", &[], file)[0]["diagnostics"].as_array().unwrap().clone();
    found.sort_by_key(|diagnostic| diagnostic["severity"] != "error");
    found
}

fn text<'a>(diagnostic: &'a Value, key: &str) -> &'a str {
    diagnostic[key].as_str().unwrap()
}

/// What a tenant types for a fix.
fn typed(fix: &str) -> &str {
    if fix.starts_with("remove it") { "" } else { fix.split('`').nth(1).unwrap_or_else(|| panic!("no form in: {fix}")) }
}

/// Applies the fix to each `(part of CLEAN, mistake)`, and holds what was said against the snapshot `name`.
fn assert_fixes_work(name: &str, cases: &[(&str, &str)]) {
    let mut said = String::new();
    for (part, mistake) in cases {
        assert_contains(CLEAN, part);
        let marked = CLEAN.replacen(part, mistake, 1);
        let (before, rest) = marked.split_once('«').unwrap();
        let (wrong, after) = rest.split_once('»').unwrap();
        let found = check(&[before, wrong, after].concat());
        let errors = found.iter().filter(|diagnostic| diagnostic["severity"] == "error").count();
        assert!(!found.is_empty() && errors <= 1, "{mistake}: {found:#?}");
        let fix = text(&found[0], "fix");
        assert_eq!(check(&[before, typed(fix), after].concat()), [Value::Null; 0], "{mistake}: {fix}");
        let mistake = mistake.split_whitespace().collect::<Vec<_>>().join(" ");
        writeln!(said, "{mistake}\n  {}: {}\n  fix: {fix}", text(&found[0], "severity"), text(&found[0], "message"))
            .unwrap();
    }
    insta::assert_snapshot!(name, said);
}

/// Does as [`assert_fixes_work`] for mistakes that each stand in `frame`, at its `…`, in the place of `part`.
fn assert_fixes_work_in(name: &str, part: &str, frame: &str, mistakes: &[&str]) {
    let framed: Vec<String> = mistakes.iter().map(|mistake| frame.replace('…', mistake)).collect();
    assert_fixes_work(name, &framed.iter().map(|mistake| (part, mistake.as_str())).collect::<Vec<_>>());
}

#[test]
fn the_file_without_a_mistake_is_clean() {
    assert_eq!(check(CLEAN), [Value::Null; 0]);
}

#[test]
fn a_value_of_the_wrong_type_is_shown_in_its_right_form() {
    const TO: &str = "to:\n          - global: true";
    const PARAMS: &str = "storage:\n        data: {mount: /data}";
    assert_fixes_work(
        "wrong_types",
        &[
            ("- global: true", "«- global»"),
            ("- global: true", "- global: true\n          «- cache»"),
            (TO, "«to: global»"),
            (TO, "«to: {global: true}»"),
            ("image: example/cache:1", "image: example/cache:1\n    expose: [{port: 6379, «to: {global: false}»}]"),
            ("#service", "«command: --appendonly yes»"),
            ("#expose", "http_options: {«max_body_size: 200M»}"),
            ("storage: {size: 2Gi}", "«storage: 2 Gi»"),
            ("#service", "dependencies:\n      «- cache»"),
            ("#service", "«dependencies: cache»"),
            ("#service", "«dependencies: {cache: {condition: service_healthy}}»"),
            ("#service", "env:\n      «- MODE: prod»"),
            ("#service", "env:\n      «- {name: MODE, value: prod}»"),
            ("#service", "env:\n      «MODE: prod»"),
            ("#service", "«command: npm start»"),
            ("#service", "«command: [npm start]»"),
            ("#service", "«args: --verbose»"),
            ("image: example/cache:1", "«image: {repository: example/cache, tag: v1}»"),
            ("image: example/cache:1", "image: example/cache:1\n    expose:\n      «- 6379»"),
            ("image: example/cache:1", "image: example/cache:1\n    expose:\n      «- \"127.0.0.1:5353:53/udp\"»"),
            ("image: example/cache:1", "image: example/cache:1\n    «expose: 6379»"),
            ("cache:\n    image: example/cache:1", "«cache: example/cache:1»"),
            ("port: 8080", "«port: \"8080\"»"),
            ("port: 8080", "«port: 8080/tcp»"),
            ("as: 80", "«as: \"80\"»"),
            ("#expose", "«accept: www.example.com»"),
            ("#expose", "http_options: {«max_body_size: 10m»}"),
            ("#expose", "http_options: {«next_timeout: 30s»}"),
            ("#expose", "http_options: {«next_cases: error»}"),
            ("data: {mount: /data}", "«data: /data»"),
            (PARAMS, "«storage: [{name: data, mount: /var/lib/db}]»"),
            (PARAMS, "storage: {data: {mount: /data}}\n      «permissions: [logs]»"),
            ("cpu: {units: 1}", "«cpu: 500m»"),
            ("memory: {size: 512Mi}", "«memory: 512Mi»"),
            ("storage: {size: 2Gi}", "«storage: 2Gi»"),
            ("- size: 1Gi", "«- 1Gi»"),
            ("#resources", "«gpu: 2»"),
            ("#resources", "gpu: {units: 1, attributes: {«vendor: nvidia»}}"),
            ("#resources", "gpu: {units: 1, attributes: {vendor: {«nvidia: a100»}}}"),
            (
                "#resources",
                "gpu:\n          units: 1\n          attributes:\n            vendor:\n              nvidia:\n                «- a100»",
            ),
            ("#placement", "«attributes: [{key: region, value: us-west}]»"),
            ("#placement", "«signedBy: [akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls]»"),
            ("cache: {denom: uact, amount: 500}", "«cache: 500uakt»"),
            ("cache: {anywhere: {profile: cache, count: 1}}", "«cache: {profile: cache, count: 2}»"),
            ("count: 1", "«count: \"2\"»"),
            ("#top", "«reclamation: 24h»"),
        ],
    );
}

#[test]
fn a_missing_key_is_shown_with_a_value() {
    let deployment = CLEAN.split_at(CLEAN.find("deployment:").unwrap()).1;
    assert_fixes_work(
        "missing_keys",
        &[
            ("version: \"2.0\"", "«»"),
            ("image: example/app:1", "«»"),
            ("image: example/app:1", "«image:»"),
            ("cpu: {units: 1}", "«»"),
            ("cpu: {units: 1}", "cpu: {«»}"),
            ("memory: {size: 512Mi}", "«»"),
            ("size: 5Gi", "«»"),
            ("resources: {cpu: {units: 2}, memory: {size: 2Gi}, storage: {size: 2Gi}}", "«»"),
            ("{denom: uact, amount: 500}", "{amount: 500, «»}"),
            ("cache: {denom: uact, amount: 500}", "«»"),
            ("{profile: app, count: 1}", "{count: 1, «»}"),
            ("{profile: app, count: 1}", "{profile: app, «»}"),
            (deployment, "«»"),
        ],
    );
}

#[test]
fn a_key_from_compose_or_kubernetes_gets_the_sdls_own() {
    const CACHE: &str = "image: example/cache:1";
    assert_fixes_work(
        "foreign_keys",
        &[
            ("#service", "«environment: {MODE: prod}»"),
            ("#service", "«env_file: .env»"),
            ("#service", "«entrypoint: /start.sh»"),
            ("#service", "«depends_on: [cache]»"),
            ("#service", "«restart: always»"),
            ("#service", "«build: .»"),
            ("#service", "«replicas: 2»"),
            ("#service", "«healthcheck: {test: [CMD, \"true\"]}»"),
            ("#service", "«imagePullSecrets: [{name: login}]»"),
            ("#service", "«imge: example/app:1»"),
            (CACHE, "image: example/cache:1\n    «ports: [\"16379:6379\"]»"),
            (CACHE, "image: example/cache:1\n    «ports: [{containerPort: 6379}]»"),
            (
                CACHE,
                "image: example/cache:1\n    «ports: [\"8081:80\", 443, {target: 53, published: 5353, protocol: udp}]»",
            ),
            (CACHE, "image: example/cache:1\n    expose: [{port: 6379, «global: false»}]"),
            ("port: 8080", "«containerPort: 3000»"),
            ("count: 1", "«replicas: 3»"),
            ("memory: {size: 512Mi}", "«ram: 4Gi»"),
            ("#expose", "«protocol: TCP»"),
            ("#expose", "«targetPort: 8080»"),
            ("#expose", "«host: www.example.com»"),
            ("#expose", "http_options: {proxy: {«buffering: false»}}"),
            ("#expose", "http_options: {«proxy_buffering: off»}"),
            ("#resources", "«limits: {cpu: 1}»"),
            ("#top", "«networks: {default: }»"),
            ("#top", "«x-common: {}»"),
        ],
    );
}

#[test]
fn a_compose_file_becomes_an_sdl_by_its_fixes_alone() {
    let compose = "services:\n  web:\n    image: nginx:1.27\n    ports: [\"80:8080\"]\n  db:\n    image: postgres:17\n";
    let mut file = compose.to_owned();
    for diagnostic in check(compose) {
        let form = typed(text(&diagnostic, "fix"));
        if diagnostic["severity"] == "error" {
            writeln!(file, "{form}").unwrap();
        } else {
            file = file.replace("ports: [\"80:8080\"]", form);
        }
    }
    assert_eq!(check(&file), [Value::Null; 0], "{file}");
    assert_contains(&run("manifest -", &[], &file).stdout, r#""externalPort":80,"global":true"#);
}

#[test]
fn a_compose_volume_is_mended_in_both_of_its_places() {
    let mistake = "volumes: [\"pages:/srv/pages:ro\"]";
    let file = CLEAN.replace("image: example/cache:1", &format!("image: example/cache:1\n    {mistake}"));
    let found = check(&file);
    let forms: Vec<&str> = text(&found[0], "fix").split('`').skip(1).step_by(2).collect();
    let mended = file
        .replace(mistake, forms[0])
        .replace("storage: {size: 2Gi}", &format!("storage: [{{size: 2Gi}}, {}]", forms[1]));
    assert_eq!(check(&mended), [Value::Null; 0]);
    assert_contains(&mended, "mount: /srv/pages}");
}

#[test]
fn a_key_that_is_indented_too_far_is_not_asked_for_again() {
    let found = check(&CLEAN.replace("cpu: {units: 1}\n", "cpu:\n          units: 1\n  "));
    assert_contains(text(&found[0], "fix"), "move `memory` to the left, in line with `cpu`");
}

#[test]
fn an_unquoted_policy_is_told_to_take_quotes() {
    let found = check(&CLEAN.replace("#service", "env:\n      - LEASEHOLD_POLICY={readiness: {http: /}}"));
    assert_contains(text(&found[0], "fix"), "put the whole item in single quotes");
}

#[test]
fn no_fix_repeats_a_misplaced_secret() {
    for (part, mistake) in [
        ("  cache:\n", "  DB_PASSWORD: hunter2\n  cache:\n"),
        ("example/app:1", "https://me:hunter2@registry.example.com/app"),
        ("#service", "env: ['LEASEHOLD_POLICY={jobs: {upgrade: [{command: [mysql], -phunter2}]}}']"),
        ("#service", "env: ['LEASEHOLD_POLICY={jobs: {upgrade: [{command: mysql -phunter2}]}}']"),
        ("#service", "command: mysql -phunter2"),
    ] {
        let found = check(&CLEAN.replacen(part, mistake, 1));
        assert!(!found.is_empty() && !format!("{found:?}").contains("hunter2"), "{found:#?}");
    }
}

#[test]
fn a_kubernetes_object_gets_one_error() {
    let found = check("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {}\n");
    assert_eq!(
        Vec::from_iter(found.iter().map(|error| text(error, "message"))),
        ["this is a Kubernetes object, not an SDL"]
    );
}

#[test]
fn what_would_get_no_bid_or_run_badly_is_mended() {
    const ATTRIBUTES: &str = "attributes: {persistent: true, class: beta3}";
    assert_fixes_work(
        "values",
        &[
            ("denom: uact, amount: 500", "«denom: uakt», amount: 500"),
            ("amount: 500", "amount: «0»"),
            ("units: 1", "units: «1000»"),
            ("units: 1", "units: «500»"),
            ("size: 512Mi", "size: «512»"),
            ("size: 512Mi", "size: «4GiB»"),
            ("size: 5Gi", "size: «5»"),
            (ATTRIBUTES, "«attributes: {persistent: true, class: nvme}»"),
            (ATTRIBUTES, "«attributes: {persistent: true, class: SSD}»"),
            (ATTRIBUTES, "«attributes: {persistent: true, class: Beta1}»"),
            (ATTRIBUTES, "«attributes: {class: tmpfs}»"),
            (ATTRIBUTES, "«attributes: {persistent: true, class: ram}»"),
            (ATTRIBUTES, "«persistent: true»"),
            (ATTRIBUTES, "«class: ram»"),
            (ATTRIBUTES, "«class: beta2»"),
            ("#service", "«command»: [--appendonly, \"yes\"]"),
            ("- size: 1Gi", "«»"),
            ("#expose", "http_options: {read_timeout: «120»}"),
            ("#expose", "http_options: {send_timeout: «3600»}"),
            ("#expose", "http_options: {next_timeout: «30»}"),
            ("#expose", "http_options: {proxy: {connect_timeout: «5»}}"),
            ("#expose", "http_options: {max_body_size: «50»}"),
            ("#expose", "accept: [«https://WWW.example.com/shop»]"),
            ("#top", "reclamation: {min_window: «10m»}"),
        ],
    );
}

#[test]
fn an_image_that_cannot_be_pulled_is_mended() {
    assert_fixes_work_in(
        "images",
        "image: example/app:1",
        "image: '«…»'",
        &[
            "ghcr.io/SomeUser/app:V1",
            "SomeUser/app",
            "${IMAGE}",
            "<your-image>",
            "{{ .Values.image }}",
            "https://registry.example.com/app",
            "https://hub.docker.com/r/example/app/tags",
            "hub.docker.com/repository/docker/example/app",
            "https://github.com/example/app",
            "hub.docker.com/_/nginx",
            "docker pull nginx:1.27",
            "nginx: latest",
            "nginx:",
            "nginx@sha256:abc",
            "nginx:1.27:alpine",
        ],
    );
    let digest = format!("sha256:{}", "0a".repeat(32));
    for image in [
        "nginx",
        "localhost:5000/a/b_c/d-e:V1.2_3",
        "[::1]:5000/app",
        "Registry.Example.com/app",
        &format!("app:1@{digest}"),
    ] {
        assert_eq!(check(&CLEAN.replace("example/app:1", &format!("'{image}'"))), [Value::Null; 0], "{image}");
    }
}

#[test]
fn a_gpu_that_no_provider_lists_is_mended() {
    assert_fixes_work_in(
        "gpus",
        "#resources",
        "gpu: {units: 1, attributes: {vendor: {nvidia: [{…}]}}}",
        &[
            "model: «A100»",
            "model: «4090»",
            "model: «rtx-3090-ti»",
            "model: «a100-80gb»",
            "model: «a6000»",
            "model: «RTX 4070 Super»",
            "model: «RTX 6000 Ada»",
            "model: h100, interface: «nvlink»",
            "model: «a4000»",
            "model: h100, ram: «80»",
            "model: h100, ram: «80GB»",
            "model: t4, ram: «24Gi»",
            "model: t4, interface: «sxm»",
            "model: a100, interface: «SXM4»",
        ],
    );
}

#[test]
fn an_error_in_a_policy_names_its_key() {
    assert_fixes_work_in(
        "policies",
        "image: example/cache:1",
        "image: example/cache:1\n    expose: [{port: 80, to: [{global: true}]}]\n    env: ['LEASEHOLD_POLICY={…}']",
        &[
            "canary: [{«weight: \"20\"»}]",
            "canary: [{«weight: 20%»}]",
            "canary: [{«weight: 300»}]",
            "canary: [{«setWeight: 20»}]",
            "canary: [{weight: 5}, {«pause: 60»}]",
            "«canary: {weight: 20}»",
            "«canary: [pause]»",
            "«canery: []»",
            "«readiness: /healthz»",
            "«readinessProbe: {httpGet: {path: /}}»",
            "readiness: {«httpGet: {path: /}»}",
            "readiness: {http: /, «initialDelaySeconds: 5»}",
            "readiness: {http: /, «successThreshold: 1»}",
            "readiness: {«exec: cat /tmp/ready»}",
            "«spread: nodes»",
            "«recreate: yes»",
            "jobs: {upgrade: [{«»}]}",
        ],
    );
}

#[test]
fn a_warning_with_no_form_to_type_says_its_cause() {
    let volume = "- size: 1Gi";
    let three_more = (0..3).fold(volume.to_owned(), |list, n| format!("{list}\n          - {{name: v{n}, size: 1Gi}}"));
    let cases = [
        (CLEAN.replace("uact", "uakt"), 2, "only in `uact`, not in `uakt`"),
        (CLEAN.replace("uact", "ibc/AB12"), 2, "only in `uact`, not in `ibc/AB12`"),
        (CLEAN.replace(volume, &three_more), 1, "no provider bids on more than 4 volumes"),
        (CLEAN.replace("#placement", "signedBy: {anyOf: [akash1auditor]}"), 1, "no account's address"),
        (CLEAN.replace("#service", "env: [A=secret, B=x$(A), C=$(D), D=$$(A)]"), 1, "`$(A)` stays as it is typed"),
        (CLEAN.replace("#service", "env: ['A=${SECRET:-x}', 'B=a ${C}']"), 1, "placeholder"),
        (CLEAN.replace("#service", "command: [publish]\n    args: ['${SECRET}']"), 1, "placeholder"),
        (CLEAN.replace("#service", "env: ['URL=db://app:${SECRET}@db']\n    args: ['${SECRET}']"), 2, "placeholder"),
        (
            CLEAN.replace("#service", "credentials: {host: a.test, username: me, password: '${SECRET}'}"),
            1,
            "placeholder",
        ),
        (
            CLEAN.replace("#service", "env:\n      - A=b\n        - C=d\n      - E=f - g"),
            1,
            "goes on over the next line",
        ),
        (CLEAN.replace("#service", "\u{a0}env: [A=b]"), 2, "no-break spaces"),
        (
            CLEAN.replace("#service", "env: ['LEASEHOLD_POLICY={readiness: {http: /, period: 5M}}']"),
            1,
            "`M` means months",
        ),
        (CLEAN.replace("#service", "args: [“--verbose”]"), 1, "curly quotes"),
        (
            CLEAN.replace("#service", "env: ['LEASEHOLD_POLICY={jobs: {close: [{command: [a], image: A/b}]}}']"),
            1,
            "a job's `image`",
        ),
    ];
    for (file, count, cause) in cases {
        let found = check(&file);
        assert_eq!(found.len(), count, "{found:#?}");
        assert_eq!(found[0]["severity"], "warning");
        assert_contains(text(&found[0], "message"), cause);
    }
}

#[test]
fn what_pasting_has_spoilt_gets_one_error_at_its_line() {
    let in_script = "args:\n      - |\n        \u{a0}echo “a”\n        ```";
    let cases = [
        (format!("```yaml\n{CLEAN}```\n"), 1, "code fence"),
        (format!("Here is your SDL:\n\n```\n{CLEAN}```\nGood luck!\n"), 3, "code fence"),
        (format!("{CLEAN}```\n"), 42, "code fence"),
        (format!("yaml\nCopy code\n{CLEAN}"), 1, "is not YAML"),
        (CLEAN.replace("    image: example/app", "\u{a0}\u{a0}\u{a0}\u{a0}image: example/app"), 4, "no-break spaces"),
        (CLEAN.replace("image: example/app", "image:\u{a0}example/app"), 4, "no-break spaces"),
        (CLEAN.replace("  ", "\u{a0}\u{a0}"), 3, "no-break spaces"),
        (CLEAN.replace("  ", "\u{a0} "), 3, "no-break spaces"),
        (CLEAN.replace("  ", "\u{3000}"), 3, "no-break spaces"),
        (CLEAN.replace("image: example/app", "\u{200b}image: example/app"), 4, "invisible character"),
        (CLEAN.replace("\"2.0\"", "“2.0”"), 1, "curly quotes"),
        (CLEAN.replace("- global", "– global"), 14, "does not start a list's item"),
        (CLEAN.replace("- port", "• port"), 10, "does not start a list's item"),
        // Marks that do no harm hide no other error.
        (CLEAN.replace("#service", in_script).replace("count: 1}}", "count: 0}}"), 43, "`count` must be"),
    ];
    for (file, line, cause) in cases {
        let found = check(&file);
        assert_eq!((found.len(), &found[0]["line"]), (1, &line.into()), "{cause}: {found:#?}");
        assert_contains(text(&found[0], "message"), cause);
    }
}

#[test]
fn the_hash_comes_with_a_warning_where_the_go_client_makes_another() {
    let warnings = |file: &str| run("manifest - --hash", &[], file).stderr;
    assert_eq!(warnings(CLEAN), "");
    assert_contains(&warnings(&CLEAN.replace("size: 1Gi", "size: 10Gi")), "the Go client sorts the volumes by size");
    assert_contains(&warnings(&CLEAN.replace("#expose", "accept: []")), "the Go client keeps an empty list");
}
