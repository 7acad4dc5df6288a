//! The rules, the prices and the budget, each on plain data.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    budget::Budget,
    duties,
    facts::{Block, Escrow, MarketParameters, Order, ProviderProfile},
    gas::{self, GasNeed},
    message::timeout_height,
    price::Offer,
    rules::{self, Rules},
};
use crate::{
    GpuChoice, GpuVendor, LeaseId, Settings,
    capacity::reservation::group_spec,
    manifest::{
        group_spec::GroupSpec,
        money::{Coins, Decimal},
        resources::Attribute,
    },
    record::{market::MarketSpec, reservation::GpuChoices},
    settings::market::MarketSettings,
};

fn settings(pairs: &[(&str, &str)]) -> MarketSettings {
    Settings::from_pairs(pairs.iter().copied()).unwrap().market
}

fn attributes(text: &str) -> Vec<Attribute> {
    text.split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
        .map(|(key, value)| Attribute::new(key, value))
        .collect()
}

/// The text of the error, which is empty if there is none.
fn error_text(result: Result<(), impl ToString>) -> String {
    result.err().map(|error| error.to_string()).unwrap_or_default()
}

fn coins(text: &str) -> Coins {
    text.split(' ').map(|coin| coin.parse().unwrap()).collect()
}

/// A group of two replicas with a GPU, a volume and a leased IP, which has `value` at the JSON `pointer`.
fn spec_with(pointer: &str, value: Value) -> GroupSpec {
    let gpus = attributes("vendor/nvidia/model/h100=true vendor/nvidia/model/a100/ram/80Gi=true");
    let persistent = attributes("class=beta2 persistent=true");
    let leased_ip = json!({"kind": "LEASED_IP", "sequence_number": 2});
    let resource = json!({
        "id": 1, "cpu": {"units": {"val": "100"}}, "memory": {"quantity": {"val": "67108865"}},
        "gpu": {"units": {"val": "2"}, "attributes": gpus},
        "storage": [
            {"name": "default", "quantity": {"val": "67108864"}},
            {"name": "data", "quantity": {"val": "1073741824"}, "attributes": persistent},
        ],
        "endpoints": [{"kind": "RANDOM_PORT"}, leased_ip, leased_ip],
    });
    let mut spec = json!({
        "name": "main",
        "requirements": {"attributes": attributes("region=us-west"), "signed_by": {"all_of": [], "any_of": []}},
        "resources": [{"resource": resource, "count": 2, "price": {"denom": "uact", "amount": "500"}}],
    });
    *spec.pointer_mut(pointer).unwrap() = value;
    group_spec(&spec.to_string()).unwrap()
}

fn offer() -> Offer {
    Offer::new(
        spec_with("/name", "main".into()),
        GpuChoices::from([("unit-1".into(), GpuChoice::new(GpuVendor::Nvidia, "a100").with_ram("80Gi"))]),
    )
    .unwrap()
}

#[test]
fn each_rule_gives_its_reason() {
    let profile = ProviderProfile {
        host: Some(String::new()),
        attributes: attributes(
            "region=us-west tier/a=1 capabilities/gpu/vendor/nvidia/model/a100/ram/80Gi=true \
             capabilities/storage/1/class=beta2 capabilities/storage/1/persistent=true capabilities/storage/2/class=ram",
        ),
        audited: [("good".into(), attributes("region=us-west")), ("other".into(), attributes("region=eu"))].into(),
        parameters: MarketParameters {
            min_deposits: coins("500000uakt"),
            min_window: Duration::from_hours(1),
            max_window: Duration::from_hours(720),
        },
    };
    let id = LeaseId::example();
    let defaults = settings(&[]);
    let order = Order { id: id.order(), is_closed: false, height: 1, spec: String::new(), min_window: Duration::ZERO };
    let rules = Rules { provider: id.provider(), profile: &profile, required: &[], settings: &defaults };
    let placement = "/requirements/attributes";
    let gpu = "/resources/0/resource/gpu/attributes";
    let volume = "/resources/0/resource/storage/1/attributes";
    let cases = [
        (placement, json!(attributes("reg*=us-west tier/*=1")), ""),
        (placement, json!(attributes("tie*=1")), "lacks the attribute"),
        (placement, json!(attributes("region=US-west")), "lacks the attribute"),
        ("/requirements/signed_by", json!({"all_of": ["good"], "any_of": ["other", "good"]}), ""),
        ("/requirements/signed_by/all_of", json!(["good", "other"]), "the auditor `other`"),
        ("/requirements/signed_by/any_of", json!(["other", "absent"]), "none of its auditors"),
        (volume, json!(attributes("class=ram")), ""),
        (volume, json!(attributes("class=ram persistent=true")), "no storage with"),
        (gpu, json!(attributes("vendor/nvidia/model/*=true")), "no GPU with"),
        (
            "/resources/0/resource/storage",
            json!(vec![json!({"name": "a", "quantity": {"val": "67108864"}}); 5]),
            "more than 4 volumes",
        ),
    ];
    for (pointer, value, expected) in cases {
        let reason = error_text(rules.check(&order, &spec_with(pointer, value.clone())));
        assert!(reason.contains(expected) && reason.is_empty() == expected.is_empty(), "{value}: {reason}");
    }

    let reason = |rules: Rules<'_>, order: &Order| rules.check(order, &offer().spec).unwrap_err().to_string();
    let required =
        rules::required_attributes(b"\xef\xbb\xbfhost: x\r\nattributes:\r\n- key: paid\r\n  value: true\r\n").unwrap();
    assert!(
        reason(Rules { required: &required, ..rules }, &order)
            .contains("`paid` = `true`, which provider-config requires")
    );
    assert!(reason(Rules { provider: id.owner(), ..rules }, &order).contains("own order"));
    assert!(
        reason(Rules { ..rules }, &Order { min_window: Duration::from_hours(2), ..order.clone() })
            .contains("window of 2h")
    );
    assert!(
        reason(Rules { settings: &settings(&[("reclamation-window", "1m")]), ..rules }, &order).contains("from 1h")
    );
    assert!(
        reason(Rules { settings: &settings(&[("bid-deposit", "500000uact")]), ..rules }, &order)
            .contains("at least 500000uakt")
    );
}

#[test]
fn a_price_by_scale_is_exact_and_charges_for_gpus() {
    let price = |storage, gpu| {
        let scales = [
            ("cpu", "0.004"),
            ("memory", "0.0016"),
            ("storage", storage),
            ("gpu", gpu),
            ("endpoint", "1"),
            ("ip", "60"),
        ];
        let names = scales.map(|(name, _)| format!("bid-price-{name}-scale"));
        let pairs: Vec<_> = names.iter().map(String::as_str).zip(scales.map(|(_, price)| price)).collect();
        offer()
            .price_by_scale(&settings(&pairs).prices)
            .and_then(|amount| offer().checked_price(amount))
            .map_or_else(|reason| reason.to_string(), String::from)
    };
    // 2 × (0.4 + 0.1024 + 0.0016 / 2²⁰ + 0.01024 + 0.16384 + 2 × 200) + 3 + 60, rounded up at the 18th place.
    assert_eq!(price("0.00016,beta2=0.00016", "a100=120,a100.80Gi=200,*=5"), "864.352960003051757813uact");
    assert_eq!(price("0,beta2=0", "t4=1,*=5"), "84.004800003051757813uact");
    assert!(price("0", "*=1").contains("no price for the class `beta2`"));
    assert!(price("0,beta2=0", "t4=1").contains("no price for the GPU `a100.80gi`"));
    assert!(price("0,beta2=0", "a100=250").contains("it pays at most 1000uact"));
    assert!(price("0,beta2=99999999999999999999", "1").contains("too large"));
}

#[test]
fn a_gpu_costs_as_much_as_the_dearest_gpu_that_the_tenant_could_get() {
    let a100 = GpuChoice::new(GpuVendor::Nvidia, "a100");
    let small = a100.clone().with_ram("40Gi").with_interface("sxm");
    let large = a100.clone().with_ram("80Gi").with_interface("sxm");
    let given = |possible: &[&GpuChoice]| Offer {
        gpus: GpuChoices::from([("unit-1".into(), a100.clone())]),
        possible_gpus: [("unit-1".into(), possible.iter().copied().cloned().collect())].into(),
        ..offer()
    };
    let scales =
        [("bid-price-gpu-scale", "a100=1,a100.40gi=2,a100.80gi.sxm4=3"), ("bid-price-storage-scale", "0,beta2=0")];
    let price = |possible: &[&GpuChoice]| given(possible).price_by_scale(&settings(&scales).prices).unwrap();
    // The group has four GPUs.
    let prices = [price(&[&small]), price(&[&large]), price(&[&small, &large]), price(&[&a100])];
    assert_eq!(prices, [8, 12, 12, 12].map(Decimal::whole));

    // The catch-all price is for a GPU with no price of its own, whatever the order has asked for.
    let with_catch_all =
        settings(&[("bid-price-gpu-scale", "a100.80Gi=200,h100.80Gi.sxm4=400,t4=40,*=100"), scales[1]]);
    let h100 = GpuChoice::new(GpuVendor::Nvidia, "h100").with_ram("80Gi").with_interface("sxm");
    let prices = [&large, &h100, &small].map(|gpu| given(&[gpu]).price_by_scale(&with_catch_all.prices).unwrap());
    assert_eq!(prices, [800, 1600, 400].map(Decimal::whole));

    let told = |possible: &[&GpuChoice]| {
        let mut input: Value = serde_json::from_str(&given(possible).script_input()).unwrap();
        input["resources"][0]["gpu"]["attributes"]["vendor"]["nvidia"].take()
    };
    assert_eq!(told(&[&large]), json!({"model": "a100", "ram": "80Gi", "interface": "sxm"}));
    assert_eq!(told(&[&small, &large]), json!({"model": "a100", "interface": "sxm"}));
}

#[test]
fn the_script_reads_the_leased_sizes_and_the_chosen_gpu() {
    let unit = json!({
        "memory": 67_108_865, "cpu": 100, "count": 2, "endpoint_quantity": 3, "ip_lease_quantity": 1,
        "gpu": {"units": 2, "attributes": {"vendor": {"nvidia": {"model": "a100", "ram": "80Gi"}}}},
        "storage": [{"class": "ephemeral", "size": 67_108_864}, {"class": "beta2", "size": 1_073_741_824}],
    });
    let price = json!({"denom": "uact", "amount": "1000.000000000000000000"});
    let expected = json!({"resources": [unit], "price": price, "price_precision": 6, "confidential_compute": false});
    assert_eq!(offer().script_input(), format!("{expected}\n"));
}

#[test]
fn bids_stop_before_withdrawals_do() {
    let settings = settings(&[("max-fees-per-hour", "20000"), ("bid-max-deposits", "1000000")]);
    let mut record = MarketSpec::default();
    let start = Timestamp::UNIX_EPOCH;
    let problem = |record: &MarketSpec, wallet, bids, minutes| {
        let now = start + Duration::from_mins(minutes);
        let budget = Budget { record, balances: &coins(wallet), settings: &settings, now };
        error_text(budget.check(bids, false, Decimal::whole(5000)))
    };
    assert_eq!(problem(&record, "2005000uakt", 2, 0), "");
    assert!(problem(&record, "2004999uakt", 2, 0).contains("minimum-balance"));
    assert!(problem(&record, "9000000uakt", 3, 0).contains("bid-max-deposits"));
    record.spend(Decimal::whole(15_000), false, start);
    assert!(problem(&record, "9000000uakt", 1, 60).contains("half of"));
    assert_eq!([problem(&record, "5000uakt", 0, 60), problem(&record, "9000000uakt", 1, 61)], ["", ""]);
    let routine = |record: &MarketSpec| {
        let budget = Budget { record, balances: &Coins::default(), settings: &settings, now: start };
        budget.check(0, true, Decimal::whole(2500))
    };
    assert_eq!(routine(&record), Ok(()));
    record.spend(Decimal::whole(2500), true, start);
    assert_eq!(routine(&record), Ok(()));
    record.spend(Decimal::whole(1), true, start);
    assert!(routine(&record).is_err());
    assert!(problem(&record, "9000000uakt", 0, 0).contains("would pass"));
}

#[test]
fn an_account_is_overdrawn_once_the_whole_units_owed_pass_its_funds() {
    let overdrawn_at = |funds, rates: &str| {
        let rates = rates.split(' ').map(|rate| rate.parse().unwrap()).collect();
        duties::overdrawn_at(&Escrow { settled_at: 1000, funds: coins(funds), rates }, "uact")
    };
    assert_eq!(overdrawn_at("500000uact", "100"), 6001);
    // After 170,599 blocks 500,000.59 is owed, which the chain rounds down to what the account has.
    assert_eq!(overdrawn_at("500000uact 99uakt", "2.930853"), 1000 + 170_600);
    // After 7 blocks each lease is owed 3.5, and 6 is taken in all.
    assert_eq!(overdrawn_at("6uact", "0.5 0.5"), 1008);
    assert_eq!(overdrawn_at("1uact", "0"), u64::MAX);
}

#[test]
fn the_gas_limit_is_never_below_what_is_known_to_be_needed() {
    let plain = GasNeed { simulated: 150_001, messages: 1, ..GasNeed::default() };
    let paid = |need, pairs: &[(&str, &str)]| {
        let (limit, fee) = gas::limit_and_fee(need, &settings(pairs).fees);
        format!("{limit} {fee}")
    };
    assert_eq!(paid(plain, &[]), "225001 5626uakt");
    assert_eq!(paid(plain, &[("gas-adjustment", "1")]), "157501 3938uakt");
    assert_eq!(paid(GasNeed { possible_overdrafts: 1, ..plain }, &[]), "557501 13938uakt");
    assert_eq!(paid(GasNeed { used_by_last_attempt: 230_000, ..plain }, &[]), "460000 11500uakt");
    assert_eq!(paid(GasNeed { used_by_last_attempt: u64::MAX, ..plain }, &[]), "3000020 75001uakt");

    let fixed = [("gas", "200000"), ("fees", "5000uakt")];
    assert_eq!(paid(GasNeed { messages: 2, ..plain }, &fixed), "400000 10000uakt");
    assert_eq!(paid(GasNeed { simulated: 400_000, ..plain }, &fixed), "420000 10500uakt");
}

#[test]
fn a_timeout_allows_for_the_blocks_that_a_lagging_node_has_not_seen() {
    let latest = Block { height: 100, time: Timestamp::UNIX_EPOCH + Duration::from_mins(1) };
    let at = |seconds| {
        timeout_height(latest, 10, Duration::from_secs(6), Timestamp::UNIX_EPOCH + Duration::from_secs(seconds))
    };
    assert_eq!([at(0), at(63), at(150)], [110, 110, 125]);
}

#[test]
fn a_random_price_is_in_the_lowest_hundredth_of_the_range_for_its_memory() {
    // The group has a little over 128 MiB, and pays up to 1000.
    let price = |draw| offer().price_in_range(draw).to_string();
    assert_eq!([price(0), price(1 << 15)], ["6", "10.97"]);
    assert!(price(u16::MAX).starts_with("15.93"));
}
