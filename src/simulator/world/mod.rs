//! Plays a sequence: applies each event to the daemon or to the cluster, and has the invariants checked as it goes.

mod commands;
pub mod coverage;
mod disruptions;
mod nodes;
mod outcome;
mod restores;
mod time;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use commands::{SentRequest, deploy};
use serde_json::{Value, json};

use super::{
    daemon::{Daemon, Wire},
    event::{Event, Lease, Part, Sequence, Variation},
    invariants::{Checker, InvariantResult, Scene, Violation},
    model::{Cluster, Place},
    tenant_file::{Edit, TenantFile, WEB},
};
use crate::{
    blocks::command::BlockAction,
    cluster::source::WatchSource,
    intake::request::{LeaseCommand, OutsideAction},
    lease::{LeaseId, LeaseNamespace},
    record::tuning::Levels,
    settings::Settings,
};

impl Lease {
    pub fn id(self) -> LeaseId {
        let main = LeaseId::example();
        let (owner, dseq) = match self {
            Self::Main => return main,
            Self::Twin => (main.owner(), 2),
            Self::Stranger => (main.provider(), 3),
        };
        format!("{owner}/{dseq}/1/1/{}", main.provider()).parse().unwrap()
    }
}

/// Everything in one run: the daemon, the cluster behind its wire, the tenant's file and the invariant checker.
pub struct World {
    pub wire: Wire,
    daemon: Daemon,
    checker: Checker,
    variations: Vec<Variation>,
    /// Whether the daemon runs with the second of its two sets of settings.
    has_other_settings: bool,
    /// The main lease's namespace.
    pub namespace: LeaseNamespace,
    file: TenantFile,
    /// Every request so far, oldest first.
    sent: Vec<SentRequest>,
    /// The commit levels that the autopilot is advised.
    advised: Levels,
    /// For how many more rounds each part does nothing.
    lags: BTreeMap<Part, u32>,
    /// The main lease's records, as they were at the last [`Event::BackUp`].
    backup: Vec<(Place, Value)>,
    /// Whether nothing has happened since everything last settled.
    is_at_rest: bool,
    /// The situations that the main lease has settled in.
    pub reached: BTreeSet<String>,
}

fn settings(variations: &[Variation], has_other_settings: bool) -> Settings {
    let mut pairs = vec![
        ("deployment-ingress-domain", "ingress.test"),
        ("deployment-min-ready", "0s"),
        ("cpu-commit-level", "2"),
        ("close-unhealthy-after", "30m"),
        // Only an experiment takes more than one extra copy.
        ("surge-allowance", "300"),
        (
            "admission",
            if variations.contains(&Variation::SmallNode) || variations.contains(&Variation::SeveralNodes) {
                "true"
            } else {
                "false"
            },
        ),
    ];
    pairs.extend(variations.iter().filter_map(|variation| match variation {
        Variation::GatewayApi => Some(("ingress-mode", "gateway-api")),
        Variation::ShortHistory => Some(("revision-history-limit", "2")),
        Variation::MetadataService => Some(("pod-metadata-url", "http://metadata.test")),
        Variation::SmallNode | Variation::SeveralNodes | Variation::SlowCluster | Variation::Domains => None,
    }));
    if variations.contains(&Variation::Domains) {
        pairs.extend([
            ("dns-entries", "true"),
            ("dns-target", "router.test"),
            ("dns-resolver", "127.0.0.1"),
            ("hostname-proof", "true"),
            ("deployment-cert-issuer", "acme"),
        ]);
    }
    if has_other_settings {
        pairs.extend([("memory-commit-level", "2"), ("deployment-seccomp-profile", "none")]);
    }
    Settings::from_pairs(pairs).unwrap()
}

impl World {
    /// The world at the end of the sequence, or the first invariant that it broke.
    pub fn play(sequence: &Sequence) -> InvariantResult<Self> {
        let mut world = Self::new(&sequence.variations);
        for event in &sequence.events {
            if let Err(broken) = world.apply(event) {
                return Err(Violation { detail: format!("{}\n{}", broken.detail, world.describe()), ..broken });
            }
        }
        Ok(world)
    }

    fn new(variations: &[Variation]) -> Self {
        let mut cluster = Cluster::new("2030-01-01T00:00:00Z".parse().unwrap());
        if variations.contains(&Variation::SmallNode) {
            cluster.add_node("node", 3);
        } else if variations.contains(&Variation::SeveralNodes) {
            for name in ["node1", "node2", "node3"] {
                cluster.add_node(name, 1);
            }
            // Its driver does not report its size, and its volumes can be reached from every node.
            let metadata = json!({
                "name": "disk",
                "resourceVersion": "0",
                "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
            });
            let place = Place { source: WatchSource::StorageClasses, namespace: String::new(), name: "disk".into() };
            cluster.objects.insert(place, json!({"metadata": metadata, "provisioner": "csi.test"}));
        }
        Self {
            daemon: Daemon::start(settings(variations, false), &mut cluster, None),
            checker: Checker::new(cluster.now),
            wire: Wire { cluster, ..Wire::default() },
            variations: variations.to_vec(),
            has_other_settings: false,
            namespace: LeaseNamespace::of(&Lease::Main.id()),
            file: TenantFile::default(),
            sent: Vec::new(),
            advised: Levels::default(),
            lags: BTreeMap::new(),
            backup: Vec::new(),
            is_at_rest: false,
            reached: BTreeSet::new(),
        }
    }

    /// The checker, and what it may look at.
    fn checking(&mut self) -> (&mut Checker, Scene<'_>) {
        let scene = Scene {
            cluster: &self.wire.cluster,
            index: &self.daemon.index,
            daemon_started: self.daemon.started,
            is_refused: self.wire.refused_kind.is_some(),
            forbidden_kind: self.wire.forbidden_kind,
        };
        (&mut self.checker, scene)
    }

    /// Makes `event` happen, and checks the invariants.
    fn apply(&mut self, event: &Event) -> InvariantResult {
        let was_at_rest = std::mem::take(&mut self.is_at_rest);
        match event {
            Event::Deploy(edits) => {
                let command = self.edit(edits);
                self.command(Lease::Main, command)?;
            }
            Event::PlanAndDeploy(edits) => self.plan_and_deploy(edits, was_at_rest)?,
            Event::Rollback(revision) => self.command(Lease::Main, LeaseCommand::Rollback { revision: *revision })?,
            Event::Restart(service) => {
                let services = service.iter().map(|&name| name.into()).collect();
                self.command(Lease::Main, LeaseCommand::Restart { services, pull: true })?;
            }
            Event::Suspend => self.command(Lease::Main, LeaseCommand::Suspend { reason: String::new() })?,
            Event::Resume => self.command(Lease::Main, LeaseCommand::Resume)?,
            Event::Close(lease) => {
                self.command(*lease, LeaseCommand::Close { reason: String::new(), is_unpaid: true })?;
            }
            Event::Block { suspend } => {
                self.change_block(BlockAction::Add { reason: "spam".into(), suspend: *suspend })?;
            }
            Event::Unblock { resume } => self.change_block(BlockAction::Remove { resume: *resume })?,
            Event::Exec => self.command(Lease::Main, LeaseCommand::Audit(OutsideAction::Exec))?,
            Event::Steer(command) => self.command(Lease::Main, LeaseCommand::ControlRollout(*command))?,
            Event::Retry => self.command(Lease::Main, LeaseCommand::Retry)?,
            Event::Tune(tune) => self.tune(*tune)?,
            Event::SendAgain(back) => {
                if let Some(sent) = self.sent.iter().rev().nth(*back).cloned() {
                    self.send(&sent)?;
                }
            }
            Event::Adopt(edits) => self.adopt(edits),
            Event::RivalDeploys(lease) => {
                let mut file = TenantFile::default();
                file.edit(WEB, Edit::AcceptHost);
                self.command(*lease, deploy(&file))?;
            }
            Event::MigrateHostTo(lease) => {
                if let Err(refusal) = self.daemon.migrate_host(&mut self.wire, &lease.id()) {
                    self.wire.shown.push(refusal.to_string());
                }
            }
            Event::LookUpHost(named) => self.look_up_host(named)?,
            Event::Order(extra) => {
                let would_bid = self.daemon.would_bid(&self.wire, *extra);
                let (checker, scene) = self.checking();
                checker.check_bid(&scene, *extra, would_bid, was_at_rest)?;
            }
            Event::Node(nodes, event) => self.affect_nodes(*nodes, *event),
            Event::Drift(drift) => self.drift(*drift),
            Event::Notice => self.give_notice(),
            Event::Evict(service) => self.evict(service),
            Event::StartCrashing(service) => self.start_crashing(service),
            Event::LoseRevision(back) => self.lose_revision(*back),
            Event::SweepFinishedPods => self.sweep_finished_pods(),
            Event::Restore => self.restore()?,
            Event::BackUp => self.back_up(),
            Event::RestoreOldBackup => return self.restore_old_backup(),
            Event::BreakWatch(kind) => self.forbid(Some(*kind)),
            Event::GoProviderReturns => self.wire.cluster.start_go_provider(),
            Event::GoProviderStops => self.wire.cluster.stop_go_provider(),
            Event::MendWatch => self.forbid(None),
            Event::FailWrite(skipped, fault) => self.wire.faults.push((self.wire.writes + skipped, *fault)),
            Event::Refuse(kind) => self.wire.refused_kind = Some(*kind),
            Event::StopRefusing => {
                self.wire.refused_kind = None;
                self.daemon.end_backoffs(self.wire.cluster.now);
            }
            Event::Lag(part, rounds) => {
                self.lags.insert(*part, *rounds);
            }
            Event::SlowReconcile => self.daemon.plan_due_leases(self.wire.cluster.now),
            Event::RestartDaemon => self.restart_and_expect_no_write(was_at_rest)?,
            Event::RestartDaemonWithOtherSettings => {
                self.has_other_settings = !self.has_other_settings;
                self.restart_daemon();
            }
            Event::Outage(minutes) => self.outage(Duration::from_mins(*minutes))?,
            Event::Rounds(count) => {
                for _ in 0..*count {
                    self.round(true)?;
                }
            }
            Event::Settle => self.settle()?,
            Event::Minutes(minutes) => self.wait(Duration::from_mins(*minutes))?,
        }
        self.check()
    }

    /// Checks what must hold at every moment.
    fn check(&mut self) -> InvariantResult {
        let happenings = std::mem::take(&mut self.wire.cluster.happenings);
        let published = std::mem::take(&mut self.wire.published);
        let shown = std::mem::take(&mut self.wire.shown);
        let (checker, scene) = self.checking();
        checker.after_step(&scene, &happenings, &published, &shown)?;
        if self.wire.is_cut {
            self.restart_daemon();
        }
        Ok(())
    }
}
