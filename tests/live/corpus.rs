//! The public corpus of SDLs, with the answers of both upstream clients.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::PathBuf,
};

use leasehold::{Builder, Document, GroupSpecs, LeaseId, Refusal, Settings};
use serde_json::{Value, json};

use crate::support::{
    assert_contains,
    cluster::name_of,
    corpus, new_lease,
    plane::Plane,
    process::{leasehold, run},
    until,
};

crate::tests! {
    every_hash_matches_from_the_sdl_and_from_either_clients_manifest: Corpus;
    group_specs_equal_the_clients_and_match_their_manifests: Corpus;
    rejected_files_are_refused_with_their_cause: Corpus;
    disputed_files_are_accepted_unless_a_provider_would_refuse_them: Corpus;
    a_hash_has_a_warning_exactly_where_the_go_client_makes_another: Corpus;
    our_crds_have_every_field_of_the_published_ones: Corpus;
    an_api_server_accepts_the_objects_of_some_files: Corpus, BarePlane;
    an_api_server_accepts_the_objects_of_every_accepted_file: Corpus, ControlPlane, Alone, Full;
}

/// One directory of the corpus: an SDL, with what the clients made of it.
struct Case {
    name: String,
    directory: PathBuf,
}

impl Case {
    fn file(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.directory.join(name)).ok()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.file(name).unwrap()).unwrap()
    }

    fn parse(&self, name: &str) -> Result<Document, Refusal> {
        Document::parse(&self.file(name).unwrap())
    }

    /// Parses a file that must be valid.
    fn accepted(&self, name: &str) -> Document {
        self.parse(name).unwrap_or_else(|refusal| panic!("{}/{name}: {refusal}", self.name))
    }
}

/// The cases in a folder of the corpus, by name. There must be `expected` of them.
fn cases(folder: &str, expected: usize) -> Vec<Case> {
    let entries = fs::read_dir(corpus().join(folder)).unwrap().map(Result::unwrap);
    let mut cases: Vec<Case> =
        entries.map(|entry| Case { name: entry.file_name().into_string().unwrap(), directory: entry.path() }).collect();
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(cases.len(), expected);
    cases
}

fn every_hash_matches_from_the_sdl_and_from_either_clients_manifest() {
    let mut from_go = 0;
    for case in cases("sdl", 249) {
        for file in ["deploy.yaml", "manifest.json"] {
            let document = case.accepted(file);
            assert_eq!(document.manifest().to_json(), case.text("manifest.json"), "{}/{file}", case.name);
            assert_eq!(document.manifest().version().to_string(), case.text("version.txt").trim());
        }
        if case.file("go-manifest.json").is_some() {
            assert_eq!(
                case.accepted("go-manifest.json").manifest().version().to_string(),
                case.text("go-version.txt").trim()
            );
            from_go += 1;
        }
    }
    assert_eq!(from_go, 36);
}

fn a_hash_has_a_warning_exactly_where_the_go_client_makes_another() {
    let mut differing = 0;
    for case in cases("sdl", 249).into_iter().chain(cases("sdl-disputed", 82)) {
        let reason = case.file("reason.txt").map(|reason| String::from_utf8(reason).unwrap()).unwrap_or_default();
        if reason.contains("go: rejects") || case.parse("deploy.yaml").is_err() {
            continue;
        }
        // Where only the Go client accepts the file, `version.txt` is its own.
        let of_go = case.text(if case.file("go-version.txt").is_some() { "go-version.txt" } else { "version.txt" });
        let outcome = run(leasehold().args(["manifest", "--hash"]).arg(case.directory.join("deploy.yaml")), "");
        let differs = outcome.stdout.trim() != of_go.trim();
        assert_eq!(outcome.stderr.contains("the Go client"), differs, "{}: {}", case.name, outcome.stderr);
        differing += usize::from(differs);
    }
    assert!(differing > 36);
}

fn group_specs_equal_the_clients_and_match_their_manifests() {
    for case in cases("sdl", 249) {
        let specs = |file| GroupSpecs::parse(&case.file(file).unwrap()).unwrap();
        assert_eq!(case.accepted("deploy.yaml").group_specs(), Some(&specs("groups.json")), "{}", case.name);
        for (manifest, groups) in [("manifest.json", "groups.json"), ("go-manifest.json", "go-groups.json")] {
            if case.file(manifest).is_some() {
                assert_eq!(case.accepted(manifest).manifest().check_against(&specs(groups)), Ok(()), "{}", case.name);
            }
        }
    }
    let reply: Value = serde_json::from_slice(&fs::read(corpus().join("chain/deployment.json")).unwrap()).unwrap();
    let on_chain =
        Value::from_iter(reply["body"]["groups"].as_array().unwrap().iter().map(|group| group["group_spec"].clone()));
    let document = Document::parse(&fs::read(corpus().join("go-client/deploy.yaml")).unwrap()).unwrap();
    assert_eq!(document.manifest().check_against(&GroupSpecs::parse(on_chain.to_string().as_bytes()).unwrap()), Ok(()));
}

fn rejected_files_are_refused_with_their_cause() {
    let causes = BTreeMap::from([
        ("codex", "`max_body_size` must be a whole number from 0 to 104857600"),
        ("edge-env-map", "`env` must be a list"),
        ("edge-port-quoted", "`port` must be a whole number, but is quoted"),
        ("edge-proto-http", "unsupported protocol"),
        ("edge-storage-unmounted-v20", "persistent volume `data` is not mounted"),
        ("edge-tee-conflict", "conflicting tee types"),
        ("edge-top-level-anchor-key", "unknown key `x-common`"),
        ("edge-version-1", "unsupported version"),
        ("edge-version-2-0-5", "unsupported version"),
        ("minio", "`to` must be a list"),
        ("pokt-network", "missing `deployment`"),
        ("count-zero", "`count` must be a whole number from 1"),
        ("credentials-missing-host", "`credentials` is missing `host`"),
        ("empty-image", "the image is empty"),
        ("endpoint-not-used", "declared but never used"),
        ("invalid-protocol", "unsupported protocol"),
        ("ip-without-global", "must be global"),
        ("missing-deployment", "missing `deployment`"),
        ("missing-image", "missing `image`"),
        ("missing-pricing", "no pricing"),
        ("port-zero", "`port` must be a whole number from 1"),
        ("ram-persistent-true", "cannot be persistent"),
        ("unknown-field", "unknown key `unknown_field`"),
        ("v2.1-reclamation-bad-window", "`min_window` must be a duration above 0"),
        ("v2.1-tee-cpu-gpu-no-gpu", "requires a GPU"),
        ("steamcmd", "`port` is empty"),
        ("teamspeak", "not valid YAML"),
        ("venice-elizaos", "`units` must be text, but is a list"),
    ]);
    for case in cases("sdl-rejected", causes.len()) {
        let refusal = case.parse("deploy.yaml").expect_err(&case.name);
        assert_contains(&refusal.to_string(), causes[case.name.trim_start_matches("sdk-invalid--")]);
        assert!(refusal.diagnostics().iter().all(|diagnostic| diagnostic.position().is_some()), "{refusal}");
    }
}

fn disputed_files_are_accepted_unless_a_provider_would_refuse_them() {
    for case in cases("sdl-disputed", 82) {
        let reason = case.text("reason.txt");
        let provider_refuses = reason.contains("given the ts output: rejects") && reason.contains("go: rejects");
        // Only the Go client takes a port above 65535, and Kubernetes then refuses it.
        if provider_refuses || case.name == "edge-as-70000" {
            assert!(case.parse("deploy.yaml").is_err(), "{}", case.name);
            continue;
        }
        let version = case.accepted("deploy.yaml").manifest().version().to_string();
        if reason.contains("given the ts output: accepts") {
            assert_eq!(version, case.text("version.txt").trim(), "{}", case.name);
        }
    }
}

fn published_crds() -> Vec<Value> {
    serde_saphyr::from_multiple(&fs::read_to_string(corpus().join("crds/akash.yaml")).unwrap()).unwrap()
}

fn our_crds_have_every_field_of_the_published_ones() {
    fn assert_covers(ours: &Value, theirs: &Value, path: &str) {
        let kind = |schema: &Value| schema["type"].as_str().map(|kind| kind.replace("number", "integer"));
        assert_eq!(kind(ours), kind(theirs), "{path}");
        for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
            assert_covers(&ours["properties"][name], field, &format!("{path}.{name}"));
        }
        if let Some(items) = theirs.get("items") {
            assert_covers(&ours["items"], items, path);
        }
    }
    let ours: Value = serde_json::from_str(&run(leasehold().args(["crds", "-o", "json"]), "").ok()).unwrap();
    for theirs in published_crds() {
        let ours = ours["items"].as_array().unwrap().iter().find(|ours| name_of(ours) == name_of(&theirs)).unwrap();
        assert_eq!(ours["spec"]["names"], theirs["spec"]["names"]);
        let schema = "/spec/versions/0/schema/openAPIV3Schema";
        assert_covers(ours.pointer(schema).unwrap(), theirs.pointer(schema).unwrap(), name_of(ours));
    }
}

fn an_api_server_accepts_the_objects_of_some_files() {
    apply_accepted_files(Plane::bare(), 20);
}

fn an_api_server_accepts_the_objects_of_every_accepted_file() {
    apply_accepted_files(&Plane::private("--api-only"), 1);
}

/// Applies one file in every `stride`. The plane has no controllers, so nothing tries to run the images.
fn apply_accepted_files(plane: &Plane, stride: usize) {
    plane.api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lease"}})).unwrap();
    for crd in published_crds() {
        plane.api.apply(&crd).unwrap();
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap();
        until("the CRD is served", || plane.api.get(&format!("/apis/akash.network/v2beta2/{plural}")).is_some());
    }
    let files = cases("sdl", 249).into_iter().chain(cases("sdl-disputed", 82));
    let documents: Vec<_> = files.filter_map(|case| Some((case.parse("deploy.yaml").ok()?, case.name))).collect();
    assert_eq!(documents.len(), 321);
    std::thread::scope(|scope| {
        for share in documents.chunks(81) {
            scope.spawn(|| {
                for (document, name) in share.iter().step_by(stride) {
                    apply_every_way(plane, document, name);
                }
            });
        }
    });
}

/// Applies each group's objects at two commit levels and in both ingress modes.
fn apply_every_way(plane: &Plane, document: &Document, name: &str) {
    for group in document.manifest().groups() {
        let lease: LeaseId = new_lease();
        let mut sent = HashSet::new();
        for (level, mode) in [("1", "ingress"), ("2.5", "ingress"), ("1", "gateway-api"), ("2.5", "gateway-api")] {
            let levels = ["cpu-commit-level", "memory-commit-level", "storage-commit-level", "gpu-commit-level"]
                .map(|name| (name, level));
            let others = [
                ("ingress-mode", mode),
                ("deployment-ingress-domain", "ingress.test"),
                ("api-server-endpoints", "198.51.100.1:6443"),
            ];
            let settings = Settings::from_pairs(levels.into_iter().chain(others)).unwrap();
            let built =
                Builder::new(&lease, group, &settings).build().unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
            for object in built.objects().chain(built.records()) {
                let is_new = sent.insert(object.as_json().clone());
                if is_new {
                    plane.api.apply(object.as_json()).unwrap_or_else(|error| panic!("{name}: {object:?}: {error}"));
                }
            }
        }
    }
}
