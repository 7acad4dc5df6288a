//! Where a host points, what its tenant is told, and when it is looked up. The simulator has the changes of hands.

use std::{net::IpAddr, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    ownership::NamedOwners,
    pointing::{self, Resolution},
    report,
    schedule::Schedule,
    state,
};
use crate::{
    base::time::add_duration,
    intake::request::LeaseCommand,
    lease::{LeaseId, LeaseNamespace},
    record::domain::{DomainStatus, Ownership, Pointing},
    settings::dns::DnsTarget,
    simulator::instant::World,
};

fn services(hosts: &[String]) -> Value {
    json!({"web": {"expose": [{"port": 80, "accept": hosts, "to": [{"global": true}]}]}})
}

/// A running lease that accepts `hosts`, on a provider whose router is at `target`.
fn accepting(hosts: &[String], target: &str, dseq: u64) -> World {
    let settings = [("dns-target", target), ("dns-resolver", "127.0.0.1"), ("hostname-proof", "true")];
    let mut world = World::new(&settings).with_dseq(dseq);
    world.deploy(&services(hosts)).unwrap();
    world
}

fn found(dns: Pointing, ownership: Ownership) -> DomainStatus {
    DomainStatus { dns, ownership, ..DomainStatus::default() }
}

#[test]
fn a_host_points_here_if_all_its_addresses_do_or_it_is_an_alias_of_the_router() {
    let addresses = |text: &str| text.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<IpAddr>>();
    let judge = |alias: &str, own: &str, routers: &str| {
        let host = Resolution { aliases: vec![alias.into()], addresses: addresses(own) };
        pointing::judge(&host, &DnsTarget::Name("router.test".into()), &addresses(routers))
    };
    assert_eq!(judge("other.test", "192.0.2.1", "192.0.2.1 192.0.2.2"), Pointing::Here);
    assert_eq!(judge("router.test", "192.0.2.9", "192.0.2.1"), Pointing::Here);
    assert_eq!(judge("other.test", "192.0.2.1 2001:db8::1", "192.0.2.1"), Pointing::Elsewhere);
    assert_eq!(judge("router.test", "", "192.0.2.1"), Pointing::Missing);
    assert_eq!(judge("other.test", "192.0.2.1", ""), Pointing::Unknown);
}

#[test]
fn a_txt_value_names_an_owner_however_it_was_pasted_and_no_part_of_it_does() {
    let lease = LeaseId::example();
    let owner = lease.owner().to_string();
    let names = |value: String| NamedOwners::read(&["v=spf1 -all".into(), value]).includes_owner_of(&lease);
    assert!(names(owner.clone()) && names(format!("\"{owner}\" ")) && names(owner.to_uppercase()));
    assert!(!names(format!("{owner}x")) && !names(format!("not {owner}")));
}

#[test]
fn the_tenant_is_told_the_records_to_add_once_and_a_failed_look_up_changes_nothing() {
    let host = "shop.example.test";
    let mut world = accepting(&[host.into()], "192.0.2.1,2001:db8::1", 1);
    let before = world.record().clone();
    world.observed.domain_findings.insert(host.into(), found(Pointing::Elsewhere, Ownership::Unproven));
    world.settle();
    insta::assert_snapshot!(format!("{:#}", json!(report::describe(host, &world.observed, &world.settings))));
    let stored = world.record().status.domains.clone();
    let reasons = |record| report::events(record, &stored, &world.settings).into_iter().map(|event| event.reason);
    assert_eq!(reasons(&before).chain(reasons(world.record())).collect::<Vec<_>>(), ["DomainNotPointedHere"]);

    world.observed.domain_findings.insert(host.into(), DomainStatus::default());
    assert_eq!(state::to_store(&world.observed, world.record(), &world.settings), stored);
}

#[test]
fn look_ups_are_bounded_and_a_lease_with_many_hosts_holds_up_no_other() {
    let hosts = |dseq: u64, count: u64| (0..count).map(|n| format!("h{n}.lease{dseq}.test")).collect::<Vec<_>>();
    let mut worlds: Vec<World> =
        (1..=40).map(|dseq| accepting(&hosts(dseq, if dseq == 1 { 150 } else { 1 }), "router.test", dseq)).collect();
    worlds[1].observed.domain_findings.insert("h0.lease2.test".into(), found(Pointing::Here, Ownership::Unproven));
    let leases: Vec<_> =
        worlds.iter().map(|world| (LeaseNamespace::of(&world.id), Arc::new(world.observed.clone()))).collect();
    let mut schedule = Schedule::default();
    let mut take = |minutes, busy: &[&LeaseNamespace]| {
        let now = add_duration(worlds[0].now, Duration::from_mins(minutes));
        let due = schedule.take_due(&leases, busy, &worlds[0].settings, now);
        due.into_iter().flat_map(|(_, hosts)| hosts).collect::<Vec<_>>()
    };

    let first = take(0, &[]);
    assert!([32, 35].contains(&first.len()), "32 leases have a turn, and the large one takes up to 4 hosts");
    let second = take(0, &[]);
    let is_of_large = |host: &&String| host.ends_with(".lease1.test");
    assert_eq!(first.iter().chain(&second).filter(|host| !is_of_large(host)).count(), 39);
    assert_eq!(take(0, &[&leases[0].0]), [""; 0], "a lease whose look-ups hang gets no more");
    let rest: Vec<_> = (0..30).flat_map(|_| take(0, &[])).collect();
    assert_eq!(first.iter().chain(&second).chain(&rest).filter(is_of_large).count(), 100);

    let mut is_settled_host_due =
        |minutes| (0..30).flat_map(|_| take(minutes, &[])).any(|host| host == "h0.lease2.test");
    assert_eq!([1, 9, 10].map(&mut is_settled_host_due), [false, false, true]);
}

#[test]
fn once_proofs_are_turned_off_the_same_manifest_asks_for_a_contested_host_again() {
    let hosts = ["shop.example.test".to_owned()];
    let mut world = accepting(&hosts, "router.test", 1);
    world.submit(LeaseCommand::YieldHost { host: hosts[0].clone() }).unwrap();
    world.settings.dns.accepts_proof = false;
    world.submit(LeaseCommand::Restart { services: Vec::new(), pull: false }).unwrap();
    assert_eq!(world.record().spec.contested, hosts);
    world.deploy(&services(&hosts)).unwrap();
    assert_eq!((&world.record().spec.hosts, world.record().spec.contested.len()), (&hosts.to_vec(), 0));
}
