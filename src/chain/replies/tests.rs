//! Which damage to a reply is forgiven, and which is not.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{cosmos, deployment, market, provider};
use crate::{
    lease::LeaseId,
    manifest::resources::Attribute,
    market::facts::{BidState, MarketParameters, ReclamationNotice},
};

fn id() -> Value {
    let id = LeaseId::example();
    json!({
        "owner": id.owner().as_str(), "dseq": id.dseq().to_string(), "gseq": id.gseq(), "oseq": id.oseq(),
        "provider": id.provider().as_str(),
    })
}

fn coin(amount: &str) -> Value {
    json!({"denom": "uact", "amount": amount})
}

/// A copy of `reply` with another value at `pointer`.
fn with(reply: &Value, pointer: &str, value: Value) -> Value {
    let mut changed = reply.clone();
    *changed.pointer_mut(pointer).unwrap() = value;
    changed
}

/// Copies of `reply` in which the field at `pointer` is missing, null, or of another type.
fn damaged(reply: &Value, pointer: &str) -> Vec<Value> {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    let mut without = reply.clone();
    without.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(field);
    vec![without, with(reply, pointer, Value::Null), with(reply, pointer, json!(1.5))]
}

/// Asserts that `read` accepts `reply`, refuses damage to a `needed` field, and forgives damage to an `optional` one.
fn assert_needs<T>(read: impl Fn(&Value) -> Option<T>, reply: &Value, needed: &[&str], optional: &[&str]) {
    assert!(read(reply).is_some(), "{reply}");
    for reply in needed.iter().flat_map(|pointer| damaged(reply, pointer)) {
        assert!(read(&reply).is_none(), "{reply}");
    }
    for reply in optional.iter().flat_map(|pointer| damaged(reply, pointer)) {
        assert!(read(&reply).is_some(), "{reply}");
    }
}

fn lease_reply() -> Value {
    json!({
        "lease": {"id": id(), "state": "active", "price": coin("1.5"), "reclamation": {"deadline": "60"}},
        "escrow_payment": {"state": {"withdrawn": coin("7")}},
    })
}

#[test]
fn a_lease_needs_only_its_id_and_its_state() {
    let needed = ["/lease", "/lease/id", "/lease/id/owner", "/lease/id/dseq", "/lease/id/provider", "/lease/state"];
    let optional = ["/lease/price", "/lease/price/amount", "/lease/reclamation", "/escrow_payment/state"];
    assert_needs(market::lease, &lease_reply(), &needed, &optional);

    let lease = market::lease(&lease_reply()).unwrap();
    assert_eq!(lease.id, LeaseId::example());
    assert_eq!([lease.price, lease.withdrawn], ["1.5uact".parse().ok(), "7uact".parse().ok()]);
    assert_eq!(market::lease(&with(&lease_reply(), "/lease/price/denom", json!("?"))).unwrap().price, None);
}

#[test]
fn a_notice_that_cannot_be_read_is_still_owed() {
    let notice = |reclamation| market::lease(&with(&lease_reply(), "/lease/reclamation", reclamation)).unwrap().notice;
    assert_eq!(notice(Value::Null), ReclamationNotice::NotOwed);
    for reclamation in [json!({}), json!("odd"), json!({"deadline": 60}), json!({"deadline": "0"})] {
        assert_eq!(notice(reclamation), ReclamationNotice::Owed);
    }
    assert_eq!(notice(json!({"deadline": "60"})), ReclamationNotice::RunsUntil(Timestamp::from_second(60).unwrap()));
    assert_eq!(notice(json!({"deadline": u64::MAX.to_string()})), ReclamationNotice::RunsUntil(Timestamp::MAX));
}

#[test]
fn an_order_with_a_window_that_cannot_be_read_is_damaged() {
    let order =
        json!({"id": id(), "state": "open", "created_at": "9", "spec": {}, "reclamation": {"min_window": "90s"}});
    assert_needs(market::order, &order, &["/id", "/state", "/created_at"], &["/id/provider", "/reclamation"]);
    assert_eq!(market::order_info(&json!({"order": order})).unwrap().min_window, Duration::from_secs(90));

    let window = |text| market::order(&with(&order, "/reclamation/min_window", text)).map(|order| order.min_window);
    assert_eq!(window(Value::Null), Some(Duration::ZERO));
    assert_eq!([json!("90"), json!("-1s"), json!(90)].map(window), [None; 3]);
    assert!(market::order(&json!({"id": id(), "state": "open", "created_at": "9"})).is_none());
}

#[test]
fn a_bid_needs_a_known_state_and_a_price_but_no_deposit() {
    let reply = json!({
        "bid": {"id": id(), "state": "lost", "created_at": "9", "price": coin("2")},
        "escrow_account": {"state": {"funds": [coin("5"), coin("6")]}},
    });
    let needed = ["/bid/id/provider", "/bid/state", "/bid/created_at", "/bid/price", "/bid/price/amount"];
    assert_needs(market::bid, &reply, &needed, &["/escrow_account", "/escrow_account/state/funds"]);
    assert!(market::bid(&with(&reply, "/bid/state", json!("invalid"))).is_none());

    let (_, bid) = market::bid(&reply).unwrap();
    assert_eq!((bid.state, bid.deposit), (BidState::Lost, "5uact".parse().ok()));
    let in_next_version = json!({"bid": {"id": id(), "state": "open", "created_at": "9", "prices": [coin("2")]}});
    assert_eq!(market::bid(&in_next_version).unwrap().1.price, bid.price);
    let (_, overdrawn) = market::bid(&with(&reply, "/escrow_account/state/funds/0", coin("-5"))).unwrap();
    assert_eq!(overdrawn.deposit, None);
}

#[test]
fn a_later_bid_and_its_lease_are_not_taken_for_the_first() {
    let of_bid = |bseq: u32| {
        let mut id = id();
        id["bseq"] = bseq.into();
        let item = json!({"id": id, "state": "closed", "created_at": "9", "price": coin("2")});
        let reply = json!({"bid": item, "lease": item});
        [market::bid(&reply).is_some(), market::lease(&reply).is_some(), market::lease_of_any_bid(&reply).is_some()]
    };
    assert_eq!([of_bid(0), of_bid(1)], [[true; 3], [false, false, true]]);
}

#[test]
fn parameters_must_be_there_but_may_be_empty() {
    assert_eq!(market::parameters(&json!({})), None);
    assert_eq!(market::parameters(&json!({"params": null})), Some(MarketParameters::default()));
    let reply = json!({"params": {"bid_min_deposits": [7, coin("5")], "max_reclamation_window": "60s"}});
    let parameters = market::parameters(&reply).unwrap();
    assert_eq!(parameters.min_deposits.amount_of("uact").to_string(), "5");
    assert_eq!([parameters.min_window, parameters.max_window], [Duration::ZERO, Duration::from_mins(1)]);
}

#[test]
fn a_deployment_and_its_escrow_account_must_be_those_asked_for() {
    let lease = LeaseId::example();
    let resource = json!({
        "id": 1, "cpu": {"units": {"val": "100"}}, "memory": {"quantity": {"val": "1048576"}}, "gpu": {},
        "storage": [], "endpoints": [],
    });
    let spec = json!({"name": "main", "resources": [{"resource": resource, "count": 1, "price": coin("1")}]});
    let reply = json!({
        "deployment": {"id": id(), "hash": "AQI="},
        "groups": [{"id": {"gseq": 3}, "group_spec": spec}],
        "escrow_account": {
            "id": {"xid": format!("{}/{}", lease.owner(), lease.dseq())},
            "state": {"settled_at": "9", "funds": [coin("-1"), coin("5")]},
        },
    });

    let read = |reply: &Value| deployment::deployment(reply, lease.owner(), lease.dseq());
    let needed = ["/deployment/id/owner", "/deployment/hash", "/groups", "/groups/0/group_spec"];
    assert_needs(read, &reply, &needed, &["/escrow_account"]);
    let found = read(&with(&reply, "/groups/0", json!({"id": {"gseq": 3}, "spec": spec}))).unwrap();
    assert_eq!((found.hash, found.group_names), (vec![1, 2], [(3, "main".into())].into()));
    assert!(deployment::deployment(&reply, lease.owner(), lease.dseq() + 1).is_none());

    let read = |reply: &Value| deployment::escrow_account(reply, lease.owner(), lease.dseq());
    let needed = ["/escrow_account/id/xid", "/escrow_account/state/settled_at"];
    assert_needs(read, &reply, &needed, &["/deployment", "/groups"]);
    let account = read(&reply).unwrap();
    assert_eq!(
        (account.settled_at, account.funds.amount_of("uact").to_string(), account.group_count),
        (9, "5".into(), 1)
    );
    assert!(deployment::escrow_account(&reply, lease.owner(), lease.dseq() + 1).is_none());
}

#[test]
fn a_damaged_attribute_is_left_out_and_a_damaged_audit_is_not() {
    let attributes = json!([{"key": "region"}, {"key": "tier", "value": "1"}]);
    let intact = vec![Attribute::new("tier", "1")];
    let record = json!({"provider": {"host_uri": "https://provider.test", "attributes": attributes}});
    assert_needs(provider::record, &record, &["/provider/host_uri"], &["/provider/attributes"]);
    assert_eq!(provider::record(&record).unwrap().attributes, intact);

    let audits = json!({"providers": [{"auditor": "good", "attributes": attributes}]});
    assert_needs(provider::audits, &audits, &["/providers/0/auditor"], &["/providers", "/providers/0/attributes"]);
    assert_eq!(provider::audits(&audits).unwrap()["good"], intact);
    assert_eq!(provider::audits(&json!({"providers": [null]})), None);
}

#[test]
fn only_valid_certificates_with_the_serial_are_read() {
    let item = |serial: Value, state, cert| json!({"serial": serial, "certificate": {"state": state, "cert": cert}});
    let reply = json!({"certificates": [
        item(json!("1"), "valid", "AQ=="),
        item(json!("1"), "revoked", "Ag=="),
        item(json!("1"), "valid", "not base64"),
        item(Value::Null, "valid", "BA=="),
    ]});
    let valid = |serial| {
        let listed = provider::certificates(&reply, serial).unwrap().into_iter();
        listed.filter(|certificate| !certificate.is_revoked).map(|certificate| certificate.pem).collect::<Vec<_>>()
    };
    assert_eq!(valid(Some("1")), [[1]]);
    assert_eq!(valid(None), [[1], [4]]);
}

#[test]
fn a_page_needs_its_list() {
    let reply = json!({"leases": [1], "pagination": {"next_key": "next"}});
    let read = |reply: &Value| cosmos::page(reply.clone(), "leases");
    assert_needs(read, &reply, &["/leases"], &["/pagination", "/pagination/next_key"]);
    assert_eq!(read(&reply).unwrap().next_key.as_deref(), Some("next"));
    assert_eq!(read(&with(&reply, "/pagination/next_key", json!(""))).unwrap().next_key, None);
}

#[test]
fn the_plain_block_counts_only_if_the_sdk_block_has_no_header() {
    let block = |height| json!({"header": {"chain_id": "test", "height": height, "time": "2026-01-01T00:00:00Z"}});
    let height = |sdk_block: Value| {
        cosmos::latest_block(&json!({"sdk_block": sdk_block, "block": block("1")})).map(|(_, block)| block.height)
    };
    assert_eq!([block("2"), Value::Null, json!({}), block("two")].map(height), [Some(2), Some(1), Some(1), None]);
}

#[test]
fn an_account_is_found_inside_its_wrapper() {
    let key = json!({"@type": "/cosmos.crypto.secp256k1.PubKey", "key": "AQI="});
    let ordinary = json!({"account_number": "11", "sequence": "4", "pub_key": key});
    let wrapped = json!({"base_account": ordinary});
    for account in [&ordinary, &wrapped, &json!({"base_vesting_account": wrapped})] {
        let reply = json!({"account": account});
        assert_eq!(cosmos::account(&reply).map(|account| (account.number, account.sequence)), Some((11, 4)));
        assert_eq!(cosmos::account_key(&reply), Some(vec![1, 2]));
    }
    let reply = json!({"account": ordinary});
    assert_needs(cosmos::account, &reply, &["/account/account_number", "/account/sequence"], &["/account/pub_key"]);
    assert_needs(cosmos::account_key, &reply, &["/account/pub_key/@type"], &["/account/sequence"]);
}

#[test]
fn a_transaction_without_a_code_has_not_succeeded() {
    let reply =
        json!({"tx_response": {"txhash": "AB", "height": "9", "code": 0, "codespace": "sdk", "raw_log": "no\n"}});
    let with_code = |code| with(&reply, "/tx_response/code", code);

    assert_needs(cosmos::broadcast_verdict, &reply, &["/tx_response/code"], &["/tx_response/height"]);
    let refusal = |reply: Value| cosmos::broadcast_verdict(&reply).unwrap().err().map(|refusal| refusal.to_string());
    assert_eq!([refusal(with_code(json!(0))), refusal(with_code(json!(19)))], [None, None]);
    assert_eq!(refusal(with(&with_code(json!(19)), "/tx_response/codespace", json!("x"))).unwrap(), "no (code 19)");

    let read = |reply: &Value| cosmos::receipt(reply, "AB");
    assert_needs(read, &reply, &["/tx_response/txhash", "/tx_response/height"], &["/tx_response/raw_log"]);
    assert!(read(&reply).unwrap().failure.is_none());
    assert_eq!(read(&with_code(Value::Null)).unwrap().failure.unwrap().to_string(), "no (code null)");
    assert!(cosmos::receipt(&reply, "CD").is_none());
}
