//! What `scripts/fuzz` calls. It is built only for that and for tests, and is no part of the library's interface.
#![allow(clippy::expect_used, clippy::missing_panics_doc, reason = "a panic is how a fuzzer is told")]

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;

use crate::{
    Builder, Document, GroupSpecs, LeaseId, Settings,
    base::document::MAX_FILE_BYTES,
    gateway,
    manifest::policy::Policy,
    metadata,
    record::{autopilot::Risks, usage::UsageBlock},
    resources::amounts::{Amounts, Resource},
    rollout::strategy::Strategy,
    usage::{
        advice::{Advice, NodeSize, Question},
        csv,
    },
};

/// Takes an SDL through to its objects. Its manifest must read back with the same hash.
pub fn sdl(bytes: &[u8]) {
    let document = match Document::parse(bytes) {
        Ok(document) => document,
        Err(refusal) => {
            assert!(!refusal.to_string().is_empty());
            return;
        }
    };
    let json = document.manifest().to_json();
    if json.len() <= MAX_FILE_BYTES {
        let again = Document::parse(json.as_bytes()).expect("its own manifest is refused");
        assert_eq!(again.manifest().version(), document.manifest().version());
    }
    let settings = Settings::from_pairs([("deployment-ingress-domain", "ingress.test")]).expect("they are valid");
    for group in document.manifest().groups() {
        drop(Builder::new(&LeaseId::example(), group, &settings).build());
    }
}

/// Reads the input as an order's group specs, and as manifest JSON.
pub fn manifest(bytes: &[u8]) {
    drop(GroupSpecs::parse(bytes));
    if bytes.trim_ascii_start().starts_with(b"[") {
        sdl(bytes);
    }
}

/// Takes a policy through to its steps, and to the objects of a service that has it.
pub fn policy(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Ok(policy) = Policy::parse(&text) else { return };
    let entry = serde_json::json!(format!("LEASEHOLD_POLICY={text}")).to_string();
    sdl(include_str!("../sdl-examples/web.yaml").replace("GREETING=Hello from Akash", &entry).as_bytes());
    let strategy = Strategy::new(&policy, 3, 2, policy.affinity, false);
    assert!((0..40).all(|step| strategy.after(step).canary_pods <= 2));
}

/// Offers the input as a tenant's JWT and as a pod's, and neither may be admitted. It is also tried as the claims of
/// one, which mutation alone would seldom reach.
pub fn token(bytes: &[u8]) {
    let wrapped = format!("eyJhbGciOiJFUzI1NksifQ.{}.AA", BASE64URL_NOPAD.encode(bytes));
    for token in [&wrapped, &*String::from_utf8_lossy(bytes)] {
        assert!(!gateway::admits_unsigned(token) && !metadata::admits_unsigned(token));
    }
}

/// Takes a usage CSV through to its advice, whose levels must be within their risks. The input is also tried as a
/// stored block.
pub fn usage(bytes: &[u8]) {
    let blocks = csv::read(bytes).unwrap_or_default().into_iter().chain(UsageBlock::unpack(bytes));
    let size = Amounts::default().with(Resource::Cpu, 16_000).with(Resource::Memory, 16 << 30);
    let question = Question {
        nodes: vec![NodeSize { name: None, capacity: size, for_sale: size }],
        risks: Risks::default(),
        levels: Settings::default().commit,
        min_history: Duration::ZERO,
        now: None,
    };
    let Advice { cpu, memory, .. } = Advice::of(blocks, &question);
    for advice in [cpu, memory] {
        assert!(advice.risk_at(advice.level) <= f64::from(advice.accepted_risk) * 1.01);
    }
}

#[test]
fn every_seed_passes() {
    type FuzzTarget = fn(&[u8]);
    let targets: [(&str, FuzzTarget); 5] = [
        ("sdl-examples", sdl),
        ("fuzz/seeds/manifest", manifest),
        ("fuzz/seeds/policy", policy),
        ("fuzz/seeds/token", token),
        ("fuzz/seeds/usage", usage),
    ];
    for (directory, target) in targets {
        let seeds: Vec<_> = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!seeds.is_empty());
        for seed in seeds {
            target(&std::fs::read(seed).unwrap());
        }
    }
}
