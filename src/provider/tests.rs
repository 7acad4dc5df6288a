//! The record, the certificate and the top-up, each on plain data.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    certificate::{Certificate, ChainCertificate},
    hardware::Hardware,
    own_certificate::OwnCertificate,
    record::{self, Change, NoHost, ProviderRecord},
    top_up::TopUpError,
};
use crate::{
    LeaseId, Settings,
    capacity::tests::node,
    manifest::{money::Coins, resources::Attribute},
    observed::node::Node,
    record::market::MarketSpec,
};

fn settings(pairs: &[(&str, &str)]) -> Settings {
    Settings::from_pairs(pairs.iter().copied()).unwrap()
}

/// The hardware of one node with these labels under `akash.network/capabilities.`.
fn hardware(capabilities: &[&str]) -> Option<Hardware> {
    let labels = capabilities.iter().map(|name| (format!("akash.network/capabilities.{name}"), Value::from("1")));
    Hardware::of([&Node::read(&node("only", &json!({}), &labels.collect()))])
}

fn published(attributes: &str) -> ProviderRecord {
    let pairs = attributes.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    ProviderRecord {
        host_uri: "https://provider.test:443".into(),
        attributes: pairs.map(|(key, value)| Attribute::new(key, value)).collect(),
        email: "ops@provider.test".into(),
        website: String::new(),
    }
}

/// The changes as lines, after checking that the record which they lead to needs no further change.
fn changes(old: Option<&ProviderRecord>, settings: &Settings, hardware: Option<&Hardware>) -> Vec<String> {
    let Some(update) = record::update(old, settings, hardware).unwrap() else { return Vec::new() };
    assert_eq!(update.is_new, old.is_none());
    assert_eq!(record::update(Some(&update.record), settings, hardware), Ok(None));
    let line =
        |Change { field, from, to }| format!("{field}: {} > {}", from.unwrap_or_default(), to.unwrap_or_default());
    update.changes.into_iter().map(line).collect()
}

#[test]
fn a_new_record_names_each_gpu_in_every_way_that_an_order_can() {
    let model = "gpu.vendor.nvidia.model.t4";
    let hardware =
        hardware(&[model, &format!("{model}.ram.16Gi"), &format!("{model}.interface.pcie"), "storage.class.beta2"]);
    let settings = settings(&[("cluster-public-hostname", "provider.test"), ("provider-attributes", "region=eu")]);
    let expected = [
        "attribute capabilities/gpu/vendor/nvidia/model/t4:  > true",
        "attribute capabilities/gpu/vendor/nvidia/model/t4/interface/pcie:  > true",
        "attribute capabilities/gpu/vendor/nvidia/model/t4/ram/16Gi:  > true",
        "attribute capabilities/gpu/vendor/nvidia/model/t4/ram/16Gi/interface/pcie:  > true",
        "attribute capabilities/storage/1/class:  > beta2",
        "attribute capabilities/storage/1/persistent:  > true",
        "attribute capabilities/storage/2/class:  > ram",
        "attribute capabilities/storage/2/persistent:  > false",
        "attribute region:  > eu",
        "host:  > https://provider.test:8443",
    ];
    assert_eq!(changes(None, &settings, hardware.as_ref()), expected);
    assert_eq!(record::update(None, &Settings::default(), None), Err(NoHost));
}

#[test]
fn what_the_settings_and_the_cluster_do_not_say_stays_on_chain() {
    let old = published(
        "tier=community capabilities/gpu=nvidia capabilities/gpu/vendor/nvidia/model/a100=true \
         capabilities/storage/1/class=default capabilities/storage/1/persistent=true \
         capabilities/storage/3/class=ram capabilities/storage/3/persistent=false",
    );
    let same_host = settings(&[("cluster-public-hostname", "provider.test")]);
    assert_eq!(changes(Some(&old), &same_host, Hardware::of([]).as_ref()), [""; 0]);

    let expected = [
        "attribute capabilities/gpu/vendor/nvidia/model/a100: true > ",
        "attribute capabilities/storage/2/class:  > beta3",
        "attribute capabilities/storage/2/persistent:  > true",
    ];
    assert_eq!(changes(Some(&old), &same_host, hardware(&["storage.class.beta3"]).as_ref()), expected);

    let during_maintenance = Hardware { may_be_partial: true, ..hardware(&["storage.class.beta3"]).unwrap() };
    assert_eq!(changes(Some(&old), &same_host, Some(&during_maintenance)), expected[1..]);

    let moved = settings(&[("cluster-public-hostname", "2001:db8::1"), ("provider-attributes", "tier=premium")]);
    let expected = [
        "attribute capabilities/gpu: nvidia > ",
        "attribute tier: community > premium",
        "host: https://provider.test:443 > https://[2001:db8::1]:8443",
    ];
    assert_eq!(changes(Some(&old), &moved, None), expected);
}

#[test]
fn a_storage_number_in_the_settings_displaces_no_class_of_the_cluster() {
    let old = published("capabilities/storage/1/class=ram capabilities/storage/1/persistent=false");
    let given = settings(&[(
        "provider-attributes",
        "capabilities/storage/1/class=nvme,capabilities/storage/1/persistent=true",
    )]);
    let expected = [
        "attribute capabilities/storage/1/class: ram > nvme",
        "attribute capabilities/storage/1/persistent: false > true",
        "attribute capabilities/storage/2/class:  > ram",
        "attribute capabilities/storage/2/persistent:  > false",
    ];
    assert_eq!(changes(Some(&old), &given, hardware(&[]).as_ref()), expected);
}

#[test]
fn a_certificate_is_due_near_its_end_or_for_another_name() {
    let made_at: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
    let days = |count: u64| Duration::from_hours(24 * count);
    let make = |lifetime| {
        let own =
            OwnCertificate::new(LeaseId::example().provider(), &["provider.test".into()], made_at, days(lifetime));
        own.unwrap().certificate.into_bytes()
    };
    let pem = make(365);
    let yearly = Certificate::read(&pem).unwrap();
    let due = |host, day| yearly.is_due(host, made_at + days(day));
    assert_eq!([due("Provider.test", 334), due("provider.test", 335), due("other.test", 0)], [false, true, true]);
    let weekly = Certificate::read(&make(6)).unwrap();
    assert_eq!([3, 4].map(|day| weekly.is_due("provider.test", made_at + days(day))), [false, true]);

    // The two were made in the same instant, and so have the same serial.
    let on_chain = [ChainCertificate { serial: yearly.serial.clone(), is_revoked: false, pem }];
    assert_eq!([&yearly, &weekly].map(|certificate| certificate.find_in(&on_chain).is_some()), [true, false]);
    assert_eq!(Certificate::read(b"no certificate"), None);
}

#[test]
fn burns_wait_for_their_payout_and_stay_within_the_days_limit() {
    let mut limits = Settings::default().provider.top_up;
    limits.max_per_day = "25000000".parse().unwrap();
    let mut record = MarketSpec::default();
    let mut burn = |wallet: &str, minutes| {
        let balances: Coins = wallet.split(' ').map(|coin| coin.parse().unwrap()).collect();
        let begun = record.begin_burn(&balances, &limits, Timestamp::UNIX_EPOCH + Duration::from_mins(minutes));
        begun.map(|coin| coin.map(String::from).unwrap_or_default())
    };
    let low = "4999999uakt 90000000uact";
    assert_eq!(burn("5000000uakt 90000000uact", 0), Ok(String::new()));
    assert_eq!(burn("1uakt 999999uact", 0), Err(TopUpError::NothingToBurn));
    let burnt = [0, 9, 10, 20].map(|minutes| burn(low, minutes).unwrap());
    assert_eq!(burnt, ["10000000uact", "", "10000000uact", "5000000uact"]);
    assert_eq!(burn(low, 24 * 60 - 1), Err(TopUpError::LimitReached));
    assert_eq!(burn("1uakt 3000000uact", 24 * 60), Ok("3000000uact".into()));
}
