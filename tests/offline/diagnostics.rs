//! What a tenant is told about a file.

use std::fmt::Write;

use leasehold::Document;
use serde_json::{Value, json};

use crate::support::{assert_contains, global, parse, sdl, yaml};

/// Every error and warning about a file, each with its severity.
fn diagnostics_of(text: &str) -> String {
    let diagnostics =
        parse(text).map_or_else(|refusal| refusal.diagnostics().to_vec(), |document| document.warnings().to_vec());
    let mut lines = String::new();
    for diagnostic in diagnostics {
        writeln!(lines, "{:?} {diagnostic}", diagnostic.severity()).unwrap();
    }
    lines
}

#[test]
fn every_error_of_a_file_comes_at_once_with_its_place_and_fix() {
    let text = yaml("    env: [1BAD=x]\n    comand: [sh]\n    params: {storage: {dafault: {mount: data}}}")
        .replace("port: 80", "port: \"80\"\n        proto: http\n        accept: [Example.com]")
        .replace("units: 1", "units: 500")
        .replace("2Gi", "lots")
        .replace("count: 1", "count: 0");
    insta::assert_snapshot!("many_errors", diagnostics_of(&text));
}

#[test]
fn what_is_probably_not_meant_is_a_warning_at_its_line() {
    let text = yaml("    environment: [A=1]\n    arg: [x]")
        .replace("1Gi", "16GiB")
        .replace("    expose:", "    expose:\n      - port: 5432");
    assert!(parse(&text).is_ok());
    insta::assert_snapshot!("warnings", diagnostics_of(&text));
}

#[test]
fn an_undefined_name_gets_the_nearest_defined_one() {
    assert_contains(
        &diagnostics_of(&yaml("").replace("profile: web", "profile: wbe")),
        "26:19: `wbe` is not defined under `profiles.compute`; did you mean `web`?",
    );
}

#[test]
fn syntax_faults_name_their_place() {
    assert_contains(&diagnostics_of(&yaml("\timage: x")), "indent with spaces");
    assert_contains(&diagnostics_of(&yaml("    image: again")), "5:5: duplicate key");
    assert_contains(&diagnostics_of("[{\"name\": \"a\",\n  \"services\": [}]"), "2:16: not valid JSON");
    assert_contains(&diagnostics_of("# only a comment"), "the file is empty");
    assert_contains(
        &Document::parse(b"version: 2.0\n# caf\xe9\n").unwrap_err().to_string(),
        "2:6: the file is not UTF-8",
    );
}

#[test]
fn files_past_the_limits_are_refused() {
    let bomb =
        (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let tower = (1..99).fold("a0: &a0 [x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{}]\n", n - 1));
    let services = |count| Value::from_iter((0..count).map(|n| (format!("s{n}"), json!({}))));
    let hosts = |name: &str| {
        let hosts: Vec<String> = (0..501).map(|n| format!("{name}{n}.test")).collect();
        json!({"expose": [{"port": 80, "accept": hosts, "to": [{"global": true}]}]})
    };
    let peers: Vec<Value> = (0..256).map(|n| json!({"service": format!("s{n}")})).collect();
    let to_every_service = json!({"expose": [{"port": 80, "to": peers}]});
    let models: Vec<Value> = (0..100).map(|n| json!({"model": format!("m{n}")})).collect();
    let any_of_models = json!({"resources": {"gpu": {"units": 1, "attributes": {"vendor": {"nvidia": models}}}}});
    let copies =
        |count, service: &Value| sdl(&Value::from_iter((0..count).map(|n| (format!("s{n}"), service.clone()))));
    let cases = [
        (copies(50, &to_every_service).to_string(), "manifest would be larger than the limit of 4 MiB"),
        (copies(11, &any_of_models).to_string(), "limit of 1000 GPU alternatives"),
        (format!("[{}1]", "1,".repeat(130_000)), "expand to more than the limit"),
        (format!("a: [{}1]", "1,".repeat(130_000)), "expand to more than the limit"),
        (format!(r#"[{{"services": [{}{{}}]}}]"#, "{},".repeat(256)), "limit of 256 services"),
        ("#".repeat((1 << 20) + 1), "larger than the limit of 1 MiB"),
        (format!("a: {}{}", "[".repeat(40), "]".repeat(40)), "more than 32 levels"),
        (format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)), "more than 32 levels"),
        (bomb, "aliases expand to more than the limit"),
        (tower, "more than 32 levels"),
        (sdl(&services(257)).to_string(), "limit of 256 services"),
        (yaml("").replace("count: 1", "count: 1001"), "from 1 to 1000"),
        (
            sdl(&json!({"web": {"expose": (1..=1001).map(global).collect::<Vec<_>>()}})).to_string(),
            "limit of 1000 ports",
        ),
        (sdl(&json!({"a": hosts("a"), "b": hosts("b")})).to_string(), "limit of 1000 hosts"),
    ];
    for (text, cause) in cases {
        assert_contains(&parse(text).unwrap_err().to_string(), cause);
    }
    assert!(parse(sdl(&services(256))).is_ok());
    assert_contains(
        &diagnostics_of(&yaml(&format!("    env: [{}]", "1=1, ".repeat(150)))),
        "50 more errors are not shown",
    );
}

#[test]
fn an_error_is_reported_after_any_number_of_warnings() {
    let unknown_keys = (0..20_000).fold(String::new(), |lines, n| lines + &format!("    k{n}: 1\n"));
    let found = diagnostics_of(&yaml(&unknown_keys).replace("count: 1", "count: 0"));
    assert_contains(&found, "many more warnings are not shown");
    assert_contains(&found, "`count` must be a whole number");
}

#[test]
fn any_number_of_faults_in_an_unused_profile_hides_no_error_and_refuses_nothing() {
    let unused = format!("  compute:\n    spare: {{resources: {{storage: [{}1]}}}}\n", "1,".repeat(20_000));
    let text = yaml("").replace("  compute:\n", &unused);
    assert!(parse(&text).is_ok());
    assert_contains(&parse(text.replace("2Gi", "lots")).unwrap_err().to_string(), "`lots`");
}
