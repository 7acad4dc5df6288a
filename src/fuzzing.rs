//! What `scripts/fuzz` calls. It is built only for that and for tests, and is no part of the library's interface.
#![allow(clippy::expect_used, clippy::missing_panics_doc, reason = "a panic is how a fuzzer is told")]

use std::{collections::BTreeSet, path::Path, time::Duration};

use data_encoding::BASE64URL_NOPAD;

use crate::{
    Builder, Document, GroupSpecs, LeaseId, Settings,
    backup::{file, restore::RestorePlan},
    base::document::MAX_FILE_BYTES,
    blocks::target::Target,
    builder::imported::Imported,
    chain::wallet::ArmoredKey,
    cli::fleet::file::FleetFile,
    earnings::report::Period,
    gateway,
    manifest::policy::Policy,
    metadata,
    record::{autopilot::Risks, blocks::BlockKind, checkpoint::Checkpoint, usage::UsageBlock},
    resources::amounts::{Amounts, Resource},
    rollout::strategy::Strategy,
    settings::layers::{self, Layer},
    status::names::LeaseName,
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
    assert!(!document.warnings_about_hash().iter().any(crate::Diagnostic::is_error));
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

/// Takes a config file through to a lease's objects.
pub fn settings(bytes: &[u8]) {
    let Ok(layer) = Layer::file("fuzzed.yaml", bytes) else { return };
    let Ok((settings, _effective)) = layers::resolve(&[layer]) else { return };
    let document = Document::parse(include_bytes!("../sdl-examples/web.yaml")).expect("the example is refused");
    for group in document.manifest().groups() {
        drop(Builder::new(&LeaseId::example(), group, &settings).build());
    }
}

/// Reads a fleet file, unless it could name a credential. The fuzzer must open no file of this machine's.
pub fn fleet(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if ["server-ca", "client-", "token-file", "kube", "\\", "\0"].iter().any(|word| text.contains(word)) {
        return;
    }
    let Ok((fleet, _warnings)) = FleetFile::parse(bytes, Path::new("/fleet")) else { return };
    assert!(fleet.driver().is_some());
    drop(fleet.repeated_servers());
}

/// Takes a backup through to the objects that restore it. The input is also tried as a checkpoint.
pub fn backup(bytes: &[u8]) {
    let Ok(text) = file::decode(bytes) else { return };
    drop(Checkpoint::read(&text));
    let Ok(backup) = file::Backup::read(&text) else { return };
    for record in RestorePlan::new(&backup, &BTreeSet::new()).records() {
        assert!(record.object("lease").is_object());
    }
}

/// Takes a Go provider's `Manifest` resource through to the objects of the adopted lease.
pub fn adoption(bytes: &[u8]) {
    let Ok(resource) = serde_json::from_slice(bytes) else { return };
    let Ok(imported) = Imported::read(&resource) else { return };
    drop(Builder::new(&imported.lease, &imported.group, &Settings::default()).build());
}

/// Reads the input as each of the short texts that people and pods send: a lease's name, a block, a range of days, an
/// armored key and a URL of the metadata service.
pub fn names(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop(LeaseName::parse(&text));
    for kind in [BlockKind::Owner, BlockKind::Image, BlockKind::Host] {
        if let Ok(target) = Target::parse(kind, &text) {
            let stored = target.to_string();
            assert_eq!(Target::parse(kind, &stored).expect("a stored block is refused").to_string(), stored);
        }
    }
    let (from, to) = text.split_once(' ').unwrap_or((&text, ""));
    drop(Period::parse(from, to, jiff::civil::date(2027, 1, 1)));
    drop(ArmoredKey::parse(&text));
    metadata::read_question(&text);
}

#[test]
fn every_seed_passes() {
    type FuzzTarget = fn(&[u8]);
    let targets: [(&str, FuzzTarget); 10] = [
        ("sdl-examples", sdl),
        ("fuzz/seeds/adoption", adoption),
        ("fuzz/seeds/backup", backup),
        ("fuzz/seeds/fleet", fleet),
        ("fuzz/seeds/names", names),
        ("fuzz/seeds/settings", settings),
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
