//! Sequences with DNS entries, certificates and proof of ownership that are worth playing on every run.

use super::{
    event::{
        Event::{self, *},
        Fault,
        Lease::{self, Main, Stranger, Twin},
        Variation,
    },
    stories::{deploy, leases_with_a_route, play_with},
    tenant_file::{Edit, HOST, Strategy, WEB},
    world::World,
};
use crate::{builder::object::Kind, intake::rollout_control::RolloutCommand};

/// The world after the main lease has taken the hostname and `events` have followed.
#[track_caller]
fn after_squatting(events: &[Event]) -> World {
    play_with(&[Variation::Domains], &[&[deploy(WEB, Edit::AcceptHost), Settle], events, &[Settle]].concat())
}

/// The leases that route the hostname after a stranger has asked for it too, and `events` have followed.
#[track_caller]
fn routed_after_contest(events: &[Event]) -> Vec<Lease> {
    leases_with_a_route(&after_squatting(&[&[RivalDeploys(Stranger), Settle], events].concat()))
}

fn names(world: &World, kind: Kind) -> Vec<&str> {
    world.wire.cluster.list(kind, &world.namespace).map(|(name, _)| name).collect()
}

#[test]
fn only_a_proof_that_leaves_the_holder_out_takes_a_host() {
    assert_eq!(routed_after_contest(&[LookUpHost(&[])]), [Main]);
    assert_eq!(routed_after_contest(&[LookUpHost(&[Main])]), [Main]);
    assert_eq!(routed_after_contest(&[LookUpHost(&[Main, Stranger])]), [Main]);
    assert_eq!(routed_after_contest(&[LookUpHost(&[Stranger])]), [Stranger]);
    assert_eq!(routed_after_contest(&[LookUpHost(&[Stranger]), Settle, LookUpHost(&[])]), [Stranger]);
    assert_eq!(routed_after_contest(&[LookUpHost(&[Stranger]), Settle, LookUpHost(&[Main])]), [Main]);
}

#[test]
fn a_squatter_cannot_keep_a_host_by_a_paused_update_a_new_revision_a_suspension_or_a_second_lease() {
    let proof = LookUpHost(&[Stranger]);
    let paused = Deploy(vec![(WEB, Edit::Strategy(Strategy::ManualCanary)), (WEB, Edit::NewEnv)]);
    let tricks = [
        vec![paused, Settle, proof.clone()],
        vec![proof.clone(), deploy(WEB, Edit::NewEnv)],
        vec![Suspend, Settle, proof.clone()],
        vec![RivalDeploys(Twin), Settle, proof.clone()],
        vec![proof, Settle, MigrateHostTo(Main), Restart(None)],
    ];
    for trick in tricks {
        assert_eq!(routed_after_contest(&trick), [Stranger], "{trick:?}");
    }
}

#[test]
fn a_host_that_is_given_up_goes_to_an_unproven_rival_only_after_its_hold() {
    let released = [deploy(WEB, Edit::DropHost), Settle];
    assert_eq!(routed_after_contest(&[&released[..], &[LookUpHost(&[])]].concat()), []);
    assert_eq!(routed_after_contest(&[&released[..], &[LookUpHost(&[Stranger])]].concat()), [Stranger]);
    let after_hold = |named| routed_after_contest(&[&released[..], &[Minutes(25 * 60), LookUpHost(named)]].concat());
    assert_eq!((after_hold(&[]), after_hold(&[Main])), (vec![Stranger], vec![]));
}

#[test]
fn a_host_reaches_its_owner_wherever_the_daemon_is_killed() {
    for skipped in 0..12 {
        let proof = LookUpHost(&[Stranger]);
        let events = [FailWrite(skipped, Fault::KilledAfter), proof.clone(), Settle, proof];
        assert_eq!(routed_after_contest(&events), [Stranger], "write {skipped}");
    }
}

#[test]
fn a_certificate_is_asked_for_once_the_host_points_here_and_stays_while_dns_is_silent() {
    assert_eq!(names(&after_squatting(&[]), Kind::Certificate), [""; 0]);
    assert_eq!(names(&after_squatting(&[LookUpHost(&[])]), Kind::Certificate), [HOST]);
    assert_eq!(names(&after_squatting(&[LookUpHost(&[]), Settle, Restore]), Kind::Certificate), [HOST]);
}

#[test]
fn generated_and_preview_hosts_have_entries_and_a_tenants_own_has_none() {
    let generated = Main.id().generated_host(WEB, "ingress.test");
    let preview = Main.id().generated_host("web/preview", "ingress.test");
    let update = [Deploy(vec![(WEB, Edit::Strategy(Strategy::BlueGreen)), (WEB, Edit::NewEnv)]), Settle];
    let mut both = [generated.as_str(), &preview];
    both.sort_unstable();
    assert_eq!(names(&after_squatting(&update), Kind::DnsEndpoint), both);
    let promoted = after_squatting(&[&update[..], &[Steer(RolloutCommand::Promote)]].concat());
    assert_eq!(names(&promoted, Kind::DnsEndpoint), [generated]);
    assert_eq!(names(&after_squatting(&[Close(Main)]), Kind::DnsEndpoint), [""; 0]);
}
