//! The binary, as a user runs it.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{assert_contains, global, json_of, run, sdl, yaml};

#[test]
fn every_example_renders_as_in_its_snapshot_without_a_warning() {
    for entry in fs::read_dir("sdl-examples").unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let options = match name {
            "several-groups" => "--group west --ingress-mode gateway-api",
            "confidential" => "--attestation-sidecar-image sidecar:1",
            "etcd" | "torchrun" => "--pod-metadata-url http://metadata.test --metadata-sidecar-image leasehold:1",
            _ => "",
        };
        let outcome = run(
            &format!("render {} --records --deployment-ingress-domain ingress.test {options}", path.display()),
            &[],
            "",
        );
        assert_eq!((outcome.code, outcome.stderr.as_str()), (0, ""), "{name}");
        insta::assert_snapshot!(name, outcome.stdout);
        assert_eq!(run(&format!("manifest --hash {}", path.display()), &[], "").stderr, "", "{name}");
    }
}

#[test]
fn check_goes_through_every_file_and_fails_if_one_does() {
    let outcome = run("check missing.yaml - sdl-examples/web.yaml", &[], &yaml("    arg: [x]"));
    assert_eq!(outcome.stdout, "missing.yaml: refused, 1 error\n<stdin>: ok, 1 warning\nsdl-examples/web.yaml: ok\n");
    assert_contains(
        &outcome.stderr,
        "<stdin>:5:5: warning: unknown key `arg` is ignored\n  help: did you mean `args`?",
    );
    assert_eq!(outcome.code, 1);
    assert_eq!(run("check", &[], "").code, 2);
}

#[test]
fn check_places_the_builders_warnings_in_the_file() {
    let verdicts = json_of("check - -o json", &[], &yaml("    args:\n      - sh\n      - echo $$"));
    let diagnostic = &verdicts[0]["diagnostics"][0];
    assert_eq!(
        (&verdicts[0]["valid"], &diagnostic["line"], &diagnostic["column"]),
        (&json!(true), &json!(7), &json!(9))
    );
}

#[test]
fn check_refuses_a_lease_that_no_record_can_hold() {
    let with_ports = |ports: u32| {
        let service = json!({"expose": (81..81 + ports).map(global).collect::<Vec<_>>()});
        sdl(&Value::from_iter((0..256).map(|n| (format!("s{n}"), service.clone())))).to_string()
    };
    assert_eq!(run("check -", &[], &with_ports(3)).code, 0);
    // These pass the limit with the settings in each revision, with the templates, and with the manifest alone.
    for ports in [6, 9, 14] {
        let outcome = run("check -", &[], &with_ports(ports));
        assert_contains(&outcome.stderr, "too large for its record");
        assert_eq!(outcome.code, 1);
    }
}

#[test]
fn check_compares_a_manifest_with_group_specs() {
    let specs = run("manifest sdl-examples/web.yaml --group-specs", &[], "").stdout;
    assert_eq!(run("check sdl-examples/web.yaml --group-specs -", &[], &specs).code, 0);
    assert_contains(
        &run("check sdl-examples/gpu.yaml --group-specs -", &[], &specs).stderr,
        "differs from its leased unit in GPU",
    );
}

#[test]
fn no_mistake_in_a_file_brings_its_secrets_into_the_output() {
    let mistakes = [
        "    env: {PASSWORD: hunter2}",
        "    env:\n      - PASSWORD: hunter2",
        "    env: [PASSWORD hunter2]",
        "    env: [hunter2, hunter2]",
        "    env: [A=hunter2, A=hunter2]",
        "    env: [hunter2==, hunter2==]",
        "  api: {image: x, env: PW=abc,hunter2}",
        "    env: [A=\"hunter2\": [}",
        "    env: PASSWORD=hunter2",
        "    PASSWORD=hunter2:",
        "    params: [PASSWORD=hunter2]",
        "    credentials: {host: r.test, username: me, password: a,hunter2}",
        "    credentials: {host: r.test, username: me, password: *hunter2}",
        "    credentials: {host: r.test, username: me, password: !hunter2!x y}",
        "    credentials: hunter2",
        "    args: [--password, hunter2$$]",
    ];
    for mistake in mistakes {
        for arguments in ["check -", "check - -o json"] {
            let outcome = run(arguments, &[], &yaml(mistake));
            let output = outcome.stdout + &outcome.stderr;
            assert!(output.contains("help: ") || output.contains("\"fix\""), "{mistake} went unremarked");
            assert!(!output.contains("hunter2"), "{mistake} gave {output}");
        }
    }
}

#[test]
fn the_manifest_is_printed_as_exactly_the_hashed_bytes() {
    use sha2::Digest;
    let manifest = run("manifest sdl-examples/web.yaml", &[], "").stdout;
    let hash = data_encoding::HEXLOWER.encode(&sha2::Sha256::digest(&manifest));
    assert_eq!(run("manifest - --hash", &[], &manifest).stdout, format!("{hash}\n"));
    assert_eq!(json_of("manifest - --hash -o json", &[], &manifest), json!({"version": hash}));
}

#[test]
fn render_needs_a_group_when_there_are_several_and_prints_nothing_when_it_refuses() {
    let outcome = run("render sdl-examples/several-groups.yaml", &[], "");
    assert_eq!((outcome.code, outcome.stdout.as_str()), (1, ""));
    assert_contains(&outcome.stderr, "choose one with --group: `east`, `west`");
}

#[test]
fn a_boolean_flag_may_stand_alone_or_take_a_value() {
    for (flag, policies) in [("=false", 0), (" false", 0), ("", 1)] {
        let list = json_of(
            &format!("render -o json --deployment-network-policies-enabled{flag} sdl-examples/web.yaml"),
            &[],
            "",
        );
        assert_eq!(
            list["items"].as_array().unwrap().iter().filter(|item| item["kind"] == "NetworkPolicy").count(),
            policies
        );
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "cpu-commit-level: 2\nmemory-commit-level: 2\nstorage-commit-level: 2\nrouter-ports: [81, 82]\n";
    let variables = [("AKASH_CPU_COMMIT_LEVEL", "3"), ("AP_OVERCOMMIT_PCT_MEM", "200"), ("AKASH_GPU_COMMIT_LEVEL", "")];
    let settings = json_of("settings -o json --config - --cpu-commit-level 4", &variables, file);
    let expected = [
        ("cpu-commit-level", "4", "flag --cpu-commit-level"),
        ("memory-commit-level", "3", "variable AP_OVERCOMMIT_PCT_MEM"),
        ("storage-commit-level", "2", "file <stdin>"),
        ("gpu-commit-level", "1", "default"),
        ("router-ports", "81,82", "file <stdin>"),
    ];
    for (name, value, source) in expected {
        assert!(
            settings.as_array().unwrap().contains(&json!({"name": name, "value": value, "source": source})),
            "{name}: {settings}"
        );
    }
    assert_contains(
        &run("settings --config -", &[], "ingres-mode: ingress").stderr,
        "<stdin>:1:1: error: unknown setting",
    );
    assert_contains(
        &run("settings", &[("AKASH_INGRESS_MODE", "x")], "").stderr,
        "invalid ingress-mode `x` (variable AKASH_INGRESS_MODE)",
    );
}

#[test]
fn every_setting_is_documented_and_its_shown_value_parses_back() {
    let settings = json_of("settings -o json", &[], "");
    let page = fs::read_to_string("docs/operators/settings.md").unwrap();
    let pairs: Vec<_> = settings
        .as_array()
        .unwrap()
        .iter()
        .map(|setting| (setting["name"].as_str().unwrap(), setting["value"].as_str().unwrap()))
        .collect();
    for (name, _) in &pairs {
        assert!(page.contains(&format!("`{name}`")), "{name} is not in docs/operators/settings.md");
    }
    assert_eq!(leasehold::Settings::from_pairs(pairs), Ok(leasehold::Settings::default()));
}

#[test]
fn the_published_policy_schema_is_the_binarys() {
    assert_eq!(run("policy-schema", &[], "").stdout, fs::read_to_string("docs/policy.schema.json").unwrap());
}

#[test]
fn a_wallets_variables_do_not_disturb_check() {
    assert_eq!(
        run("check sdl-examples/web.yaml", &[("AKASH_GAS_PRICES", "0.025uakt,0.1uact"), ("AKASH_BIDDING", "on")], "")
            .code,
        0
    );
}

#[test]
fn a_reader_that_has_gone_does_not_change_the_exit_code() {
    let code = |arguments: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
        command.args(arguments.split(' ')).env_clear().stdout(writer).output().unwrap().status.code()
    };
    assert_eq!([code("check -o json sdl-examples/web.yaml"), code("completions bash"), code("man")], [Some(0); 3]);
    assert_eq!(code("check -o json sdl-examples/web.yaml Cargo.toml"), Some(1));
}
