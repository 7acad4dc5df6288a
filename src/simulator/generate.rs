//! Makes a sequence from a seed. Any change to the order or the number of draws changes what every seed means.

use fastrand::Rng;

use super::{
    event::{Drift, Event, Extra, Fault, Hardening, Lease, NodeEvent, Nodes, Part, Sequence, TuneAction, Variation},
    tenant_file::{DB, Edit, Hook, Image, Job, Strategy, WEB, WEB_API},
};
use crate::{builder::object::Kind, intake::rollout_control::RolloutCommand};

/// A value with its weight in a draw.
type Weighted<T> = (u32, fn(&mut Rng) -> T);

/// Every kind of event that is not the passing of time.
const EVENTS: &[Weighted<Event>] = &[
    (14, |rng| Event::Deploy(edits(rng))),
    (8, |rng| Event::Deploy(vec![(WEB, new_version(rng))])),
    (3, |rng| Event::PlanAndDeploy(edits(rng))),
    (3, |rng| Event::Rollback(rng.bool().then(|| rng.u32(1..4)))),
    (3, |rng| Event::Restart(rng.bool().then(|| service(rng)))),
    (7, |_| Event::Suspend),
    (1, |_| Event::Resume),
    (2, |rng| Event::Block { suspend: rng.bool() }),
    (2, |rng| Event::Unblock { resume: rng.bool() }),
    (2, |_| Event::Exec),
    (2, |rng| Event::Close(one_of(rng, &[Lease::Main, Lease::Main, Lease::Twin, Lease::Stranger]))),
    (7, |_| Event::Steer(RolloutCommand::Promote)),
    (5, |rng| {
        Event::Steer(one_of(rng, &[RolloutCommand::PromoteFully, RolloutCommand::Pause, RolloutCommand::Resume]))
    }),
    (4, |_| Event::Steer(RolloutCommand::Abort)),
    (3, |_| Event::Retry),
    (3, |rng| Event::Tune(TuneAction::Apply { cpu: rng.u32(1..5), allow_restarts: rng.bool() })),
    (2, |rng| {
        Event::Tune(one_of(rng, &[TuneAction::Pause, TuneAction::Resume, TuneAction::Abort, TuneAction::AutoOff]))
    }),
    (3, |rng| Event::Tune(TuneAction::Auto { advised_cpu: rng.u32(1..6) })),
    (5, |rng| Event::SendAgain(one_of(rng, &[0, 0, 1, 2]))),
    (3, |rng| Event::RivalDeploys(one_of(rng, &[Lease::Twin, Lease::Twin, Lease::Stranger]))),
    (2, |rng| Event::MigrateHostTo(one_of(rng, &[Lease::Main, Lease::Twin, Lease::Stranger]))),
    (6, |rng| Event::Drift(drift(rng))),
    (2, |rng| Event::Evict(service(rng))),
    (2, |_| Event::Notice),
    (1, |rng| Event::StartCrashing(service(rng))),
    (2, |rng| Event::LoseRevision(one_of(rng, &[0, 1]))),
    (1, |rng| Event::Refuse(one_of(rng, &[Kind::Service, Kind::Ingress, Kind::Secret]))),
    (1, |_| Event::StopRefusing),
    (3, |_| Event::SweepFinishedPods),
    (3, |rng| Event::Order(one_of(rng, &[Extra::Nothing, Extra::Volume, Extra::LeasedIp]))),
    (6, |_| Event::Restore),
    (4, |rng| Event::BreakWatch(one_of(rng, &BREAKABLE_WATCHES))),
    (1, |_| Event::MendWatch),
    (2, |_| Event::GoProviderReturns),
    (3, |_| Event::RestartDaemon),
    (2, |_| Event::RestartDaemonWithOtherSettings),
    (1, |rng| Event::Outage(one_of(rng, &[1, 45]))),
];

/// What happens to nodes, in a sequence that has several.
const NODE_EVENTS: &[Weighted<Event>] = &[
    (4, |rng| Event::Node(Nodes::Of(service(rng)), NodeEvent::Lose)),
    (2, |rng| Event::Node(Nodes::Of(service(rng)), NodeEvent::Cordon)),
    (3, |_| Event::Node(Nodes::All, NodeEvent::Cordon)),
    (3, |rng| Event::Node(Nodes::Of(service(rng)), NodeEvent::Drain)),
    (1, |rng| Event::Node(Nodes::Of(service(rng)), NodeEvent::Announce)),
    (1, |_| Event::Node(Nodes::All, NodeEvent::Mend)),
];

/// The kinds whose watches break. The last two are of no use to any lease here.
const BREAKABLE_WATCHES: [Kind; 6] =
    [Kind::Ingress, Kind::Service, Kind::Job, Kind::ProviderHost, Kind::Certificate, Kind::Role];

/// What may go wrong around an event.
const FAULTS: &[Weighted<Event>] = &[
    (5, |rng| Event::FailWrite(rng.u32(0..12), one_of(rng, &Fault::ALL))),
    (2, |rng| Event::Lag(one_of(rng, &[Part::Watches, Part::Controllers, Part::Kubelet]), rng.u32(1..6))),
    (2, |_| Event::SlowReconcile),
];

/// How much happens before the next event.
const PAUSES: &[Weighted<Option<Event>>] = &[
    (10, |_| Some(Event::Settle)),
    (5, |rng| Some(Event::Rounds(rng.u32(1..6)))),
    (2, |_| None),
    (2, |rng| Some(Event::Minutes(one_of(rng, &[3, 12, 45, 45, 25 * 60])))),
];

/// The edits that a tenant makes to a service.
const EDITS: &[Weighted<Edit>] = &[
    (8, new_version),
    (4, |rng| Edit::NewImage(one_of(rng, &Image::ALL))),
    (2, |rng| Edit::Replicas(rng.u32(1..4))),
    (3, |rng| Edit::Strategy(strategy(rng))),
    (4, |rng| Edit::Job(one_of(rng, &[Hook::Provision, Hook::Upgrade, Hook::Close]), one_of(rng, &Job::ALL))),
    (1, |rng| Edit::Job(Hook::Provision, one_of(rng, &Job::ALL))),
    (2, |_| Edit::AddVolume),
    (1, |_| Edit::AddNodePort),
    (1, |_| Edit::NewPassword),
    (2, |_| Edit::AcceptHost),
    (1, |_| Edit::DropHost),
    (2, |_| Edit::Remove),
];

const VARIATIONS: [Variation; 6] = [
    Variation::Domains,
    Variation::GatewayApi,
    Variation::SmallNode,
    Variation::ShortHistory,
    Variation::MetadataService,
    Variation::SlowCluster,
];

fn one_of<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    // Not `usize`, so that a seed means the same on every platform.
    values[rng.u32(0..values.len().try_into().unwrap()) as usize]
}

fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(0..odds) == 0
}

/// Picks a row of `table` by weight, and makes its value.
fn draw<T>(rng: &mut Rng, table: &[Weighted<T>]) -> T {
    let mut ticket = rng.u32(0..table.iter().map(|(weight, _)| weight).sum());
    for (weight, make) in table {
        if ticket < *weight {
            return make(rng);
        }
        ticket -= weight;
    }
    unreachable!("the ticket is below the sum of the weights")
}

fn service(rng: &mut Rng) -> &'static str {
    one_of(rng, &[WEB, WEB, WEB, WEB, DB, WEB_API])
}

/// An edit that replaces a service's pods with ones that work.
fn new_version(rng: &mut Rng) -> Edit {
    one_of(rng, &[Edit::NewEnv, Edit::NewEnv, Edit::NewImage(Image::Good), Edit::NewImage(Image::SlowToStart)])
}

fn strategy(rng: &mut Rng) -> Strategy {
    use Strategy::{BlueGreen, FailingAnalysis, InPlace, ManualCanary, PassingAnalysis, Recreate, Surge, TimedCanary};
    use Strategy::{Experiment, FailingBackground, FailingExperiment, PassingBackground, WeightedExperiment};
    if one_in(rng, 3) {
        return one_of(
            rng,
            &[Experiment, Experiment, WeightedExperiment, FailingExperiment, PassingBackground, FailingBackground],
        );
    }
    let manual = ManualCanary;
    one_of(
        rng,
        &[manual, manual, manual, BlueGreen, TimedCanary, PassingAnalysis, FailingAnalysis, Surge, Recreate, InPlace],
    )
}

fn edits(rng: &mut Rng) -> Vec<(&'static str, Edit)> {
    (0..rng.u32(1..4)).map(|_| (service(rng), draw(rng, EDITS))).collect()
}

fn drift(rng: &mut Rng) -> Drift {
    let kinds =
        [Kind::NetworkPolicy, Kind::NetworkPolicy, Kind::Service, Kind::Ingress, Kind::Deployment, Kind::StatefulSet];
    match rng.u32(0..8) {
        0..3 => Drift::Delete(one_of(rng, &kinds)),
        3 => Drift::WidenPolicy,
        4 => Drift::Scale(service(rng), rng.u32(0..4)),
        _ => Drift::RemoveField(service(rng), one_of(rng, &Hardening::ALL)),
    }
}

/// The event that makes the lease: an adoption or a first deploy.
fn first_event(rng: &mut Rng) -> Event {
    if one_in(rng, 8) {
        let mut found = Vec::new();
        for edit in [(WEB, Edit::AcceptHost), (DB, Edit::AddVolume), (WEB, Edit::Replicas(2))] {
            if rng.bool() {
                found.push(edit);
            }
        }
        return Event::Adopt(found);
    }
    let mut first = if one_in(rng, 3) { edits(rng) } else { Vec::new() };
    if one_in(rng, 3) {
        first.push((WEB, Edit::NewImage(Image::SlowToStart)));
    }
    if one_in(rng, 3) {
        first.push((WEB, Edit::Strategy(strategy(rng))));
    }
    if one_in(rng, 3) {
        first.push((WEB, Edit::AcceptHost));
    }
    Event::Deploy(first)
}

/// A deploy of a new version of a service, with a strategy or with an upgrade job.
fn update(rng: &mut Rng) -> Event {
    let slow_part =
        if one_in(rng, 5) { Edit::Job(Hook::Upgrade, one_of(rng, &Job::ALL)) } else { Edit::Strategy(strategy(rng)) };
    let mut changes = vec![(WEB, new_version(rng)), (WEB, slow_part)];
    if one_in(rng, 4) {
        changes.extend(edits(rng));
    }
    if one_in(rng, 4) { Event::PlanAndDeploy(changes) } else { Event::Deploy(changes) }
}

/// A stranger's try for the hostname, and a look-up that names any of the owners.
fn contest(rng: &mut Rng) -> Vec<Event> {
    let named: [&[Lease]; 5] =
        [&[Lease::Main], &[Lease::Stranger], &[Lease::Stranger], &[Lease::Main, Lease::Stranger], &[]];
    let mut events = vec![Event::RivalDeploys(Lease::Stranger)];
    events.extend(draw(rng, PAUSES));
    events.push(Event::LookUpHost(one_of(rng, &named)));
    events
}

/// The sequence that `seed` stands for.
pub fn sequence(seed: u64) -> Sequence {
    let rng = &mut Rng::with_seed(seed);
    let mut variations = Vec::new();
    for variation in VARIATIONS {
        if one_in(rng, 6) {
            variations.push(variation);
        }
    }
    let has_several_nodes = !variations.contains(&Variation::SmallNode) && one_in(rng, 4);
    if has_several_nodes {
        variations.push(Variation::SeveralNodes);
    }
    let mut events = Vec::new();
    let mut is_suspended = false;
    // Most trouble comes from what happens in the middle of an update, so half of the sequences start one.
    let starts_update = rng.bool();
    for step in 0..rng.u32(3..9) {
        if one_in(rng, 5) {
            events.push(draw(rng, FAULTS));
        }
        if has_several_nodes && step > 0 && one_in(rng, 3) {
            events.push(draw(rng, NODE_EVENTS));
            events.extend(draw(rng, PAUSES));
        }
        if variations.contains(&Variation::Domains) && step > 0 && rng.bool() {
            events.extend(contest(rng));
        }
        // A suspended lease refuses most commands, so few sequences should end up spent on one.
        let event = match step {
            0 => first_event(rng),
            1 if starts_update => update(rng),
            _ if is_suspended && !one_in(rng, 3) => Event::Resume,
            _ => draw(rng, EVENTS),
        };
        // Only a lease that has asked for the hostname can be given it.
        if let Event::MigrateHostTo(rival @ (Lease::Twin | Lease::Stranger)) = event {
            events.push(Event::RivalDeploys(rival));
        }
        match event {
            Event::Suspend => is_suspended = true,
            Event::Resume => is_suspended = false,
            _ => {}
        }
        events.push(event);
        let is_first_left_to_settle = step == 0 && (starts_update || one_in(rng, 3));
        if is_first_left_to_settle {
            events.push(Event::Settle);
        } else if let Some(pause) = draw(rng, PAUSES) {
            events.push(pause);
        }
    }
    if events.iter().any(|event| matches!(event, Event::BreakWatch(_))) {
        events.extend([Event::Settle, Event::MendWatch]);
    }
    if events.iter().any(|event| matches!(event, Event::GoProviderReturns)) {
        events.extend([Event::Settle, Event::GoProviderStops]);
    }
    if has_several_nodes {
        events.extend([Event::Settle, Event::Node(Nodes::All, NodeEvent::Mend)]);
    }
    events.push(Event::Settle);
    if one_in(rng, 4) {
        let place = rng.u32(1..events.len().try_into().unwrap());
        events.insert(place as usize, Event::BackUp);
        events.push(Event::RestoreOldBackup);
    }
    if events.iter().any(needs_gateway) && !variations.contains(&Variation::GatewayApi) {
        variations.push(Variation::GatewayApi);
    }
    Sequence { variations, events }
}

/// Whether `event` brings a file that only a provider with a Gateway accepts.
fn needs_gateway(event: &Event) -> bool {
    let (Event::Deploy(edits) | Event::PlanAndDeploy(edits)) = event else { return false };
    edits.iter().any(|(_, edit)| *edit == Edit::Strategy(Strategy::WeightedExperiment))
}
