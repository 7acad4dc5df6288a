//! What tenants and operators ask of the daemon.

use super::World;
use crate::{
    base::rejection::Rejection,
    blocks::command::{BlockAction, BlockCommand, Consequence},
    domains::ownership::{self, NamedOwners},
    intake::request::{LeaseCommand, LeaseRequest},
    lease::LeaseNamespace,
    record::{
        audit::Actor,
        autopilot::{AutopilotPolicy, Bounds, Risks},
        blocks::BlockKind,
        domain::{DomainStatus, Pointing},
        tuning::{Levels, Pace, TuningOptions},
    },
    settings::commit::CommitLevel,
    simulator::{
        event::{Lease, TuneAction, Variation},
        invariants::{Checker, InvariantResult},
        tenant_file::{Edit, HOST, TenantFile},
    },
    tuning::command::TuningCommand,
};

/// How often a request whose write fails is tried, as the daemon does for its caller.
const MAX_ATTEMPTS: u32 = 2;

/// A request that a client has sent, and could send again.
#[derive(Clone)]
pub(super) enum SentRequest {
    Lease(LeaseRequest),
    Tune(String, TuningCommand),
}

pub(super) fn deploy(file: &TenantFile) -> LeaseCommand {
    LeaseCommand::deploy(file.to_sdl(), None)
}

impl World {
    /// Edits the tenant's file, and gives the command that deploys it.
    pub(super) fn edit(&mut self, edits: &[(&'static str, Edit)]) -> LeaseCommand {
        for (service, edit) in edits {
            self.file.edit(service, *edit);
        }
        deploy(&self.file)
    }

    fn next_request_id(&self) -> String {
        format!("request-{}", self.sent.len())
    }

    fn request(&self, lease: Lease, command: LeaseCommand) -> LeaseRequest {
        LeaseRequest {
            id: self.next_request_id(),
            lease: lease.id(),
            command,
            by: Actor::operator("token", None).into(),
        }
    }

    /// Blocks or unblocks the main lease's owner, and does to each of its leases what the `action` asks.
    pub(super) fn change_block(&mut self, action: BlockAction) -> InvariantResult {
        let value = Lease::Main.id().owner().to_string();
        let command = BlockCommand { kind: BlockKind::Owner, value, action, actor: Actor::operator("token", None) };
        let is_added = matches!(command.action, BlockAction::Add { .. });
        self.checker.is_owner_blocked &= is_added;
        let Ok(change) = self.daemon.change_block(&mut self.wire, &command) else { return Ok(()) };
        self.checker.is_owner_blocked = is_added;
        for lease in [Lease::Main, Lease::Twin] {
            let observed = self.daemon.index.lease(&LeaseNamespace::of(&lease.id()));
            match command.consequence(&change, &observed) {
                Some(Consequence::Suspend { reason }) => self.command(lease, LeaseCommand::Suspend { reason })?,
                Some(Consequence::Resume) => self.command(lease, LeaseCommand::Resume)?,
                Some(Consequence::StillBlocked(_)) | None => {}
            }
        }
        Ok(())
    }

    /// Does for each lease what the daemon does with an answer about [`HOST`] that has `named` these leases' owners.
    pub(super) fn look_up_host(&mut self, named: &[Lease]) -> InvariantResult {
        // A shrunk sequence may have lost the variation.
        if !self.variations.contains(&Variation::Domains) {
            return Ok(());
        }
        let named = NamedOwners::read(&named.iter().map(|lease| lease.id().owner().to_string()).collect::<Vec<_>>());
        let leases = [Lease::Main, Lease::Twin, Lease::Stranger];
        for claimant in leases {
            let namespace = LeaseNamespace::of(&claimant.id());
            let found = DomainStatus { dns: Pointing::Here, ..DomainStatus::default() };
            self.daemon.index.set_domain_findings(&namespace, [(HOST.into(), found)].into());

            let observed = self.daemon.index.lease(&namespace);
            let Some(record) = observed.readable_record().filter(|record| !record.is_restored()) else { continue };
            let users = self.daemon.index.leases_with_host(HOST);
            let transfer = ownership::transfer(HOST, &record.spec, &named, &users, self.wire.cluster.now);
            for rival in leases.into_iter().filter(|rival| transfer.yielding.contains(&rival.id())) {
                self.command(rival, LeaseCommand::YieldHost { host: HOST.into() })?;
            }
            if transfer.is_claimed {
                self.command(claimant, LeaseCommand::ClaimHost { host: HOST.into() })?;
            }
        }
        Ok(())
    }

    /// Sends `command` as a new request.
    pub(super) fn command(&mut self, lease: Lease, command: LeaseCommand) -> InvariantResult {
        let sent = SentRequest::Lease(self.request(lease, command));
        self.sent.push(sent.clone());
        self.send(&sent)
    }

    pub(super) fn tune(&mut self, tune: TuneAction) -> InvariantResult {
        let id = self.next_request_id();
        let command = match tune {
            TuneAction::Apply { cpu, allow_restarts } => TuningCommand::Apply {
                id: id.clone(),
                is_named: false,
                levels: Levels { cpu: CommitLevel::parse(&cpu.to_string()).ok(), ..Levels::default() },
                means: TuningOptions { allow_restarts, tighten_policies: allow_restarts, can_resize: true },
                pace: Pace { soak_seconds: 60, tolerate: 0 },
            },
            TuneAction::Pause => TuningCommand::Pause,
            TuneAction::Resume => TuningCommand::Resume,
            TuneAction::Abort => TuningCommand::Abort,
            TuneAction::Auto { advised_cpu } => {
                self.advised.cpu = CommitLevel::parse(&advised_cpu.to_string()).ok();
                let policy = AutopilotPolicy {
                    cpu: Some(Bounds { min: CommitLevel::NONE, max: CommitLevel::rounded_down(4.0) }),
                    memory: None,
                    risks: Risks::default(),
                    rise_seconds: 3600,
                    soak_seconds: 60,
                    tolerate: 0,
                };
                TuningCommand::AutoOn { policy, is_dry_run: false }
            }
            TuneAction::AutoOff => TuningCommand::AutoOff,
        };
        let sent = SentRequest::Tune(id, command);
        self.sent.push(sent.clone());
        self.send(&sent)
    }

    /// Sends a request, again if its write fails, and checks the invariants after each attempt.
    pub(super) fn send(&mut self, sent: &SentRequest) -> InvariantResult {
        for _ in 0..MAX_ATTEMPTS {
            let reply = match sent {
                SentRequest::Lease(request) => {
                    let before = Checker::before_request(&self.wire.cluster, request);
                    let answer = self.daemon.submit(&mut self.wire, request);
                    let (checker, scene) = self.checking();
                    checker.after_request(&scene, request, &before, &answer)?;
                    answer.reply
                }
                SentRequest::Tune(id, command) => {
                    let version = self.wire.cluster.version;
                    let reply = self.daemon.tune(&mut self.wire, id, command);
                    self.checker.after_tuning_request(id, command, self.wire.cluster.version != version)?;
                    reply
                }
            };
            let is_final = !matches!(reply, Err(Rejection::Unavailable(_)));
            if let Err(rejection) = reply {
                self.wire.shown.push(rejection.to_string());
            }
            self.check()?;
            if is_final {
                break;
            }
        }
        Ok(())
    }

    /// Checks the plan of these edits, and then deploys them.
    ///
    /// A plan is made from the index, so it can be held to the cluster only when the index has caught up.
    pub(super) fn plan_and_deploy(&mut self, edits: &[(&'static str, Edit)], is_at_rest: bool) -> InvariantResult {
        let command = self.edit(edits);
        let request = self.request(Lease::Main, command.clone());
        if let Ok((change, preview)) = self.daemon.preview(&self.wire, &request) {
            let (checker, scene) = self.checking();
            checker.check_plan(&scene, &change, &preview, is_at_rest)?;
        }
        self.command(Lease::Main, command)
    }

    /// A line for each operation that `plan` gives for these edits, with the pods that it stops.
    pub fn plan_text(mut self, edits: &[(&'static str, Edit)]) -> String {
        let command = self.edit(edits);
        let request = self.request(Lease::Main, command);
        let (_, preview) = self.daemon.preview(&self.wire, &request).unwrap();
        let lines =
            preview.graph.actions().zip(&preview.effects).map(|(action, effect)| match effect.stopped_pods.len() {
                0 => action.to_string(),
                count => format!("{action}, which stops {count} pods"),
            });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Has the Go provider deploy the edited file, and adopts the lease, with a new daemon for each attempt.
    pub(super) fn adopt(&mut self, edits: &[(&'static str, Edit)]) {
        // A shrunk sequence may have this event anywhere, and the Go provider only ever comes first.
        if !self.sent.is_empty() {
            return;
        }
        self.edit(edits);
        let lease = Lease::Main.id();
        let manifest = self.wire.cluster.deploy_as_go_provider(&lease, &self.file);
        self.run_cluster();
        loop {
            self.restart_daemon();
            if self.daemon.adopt(&mut self.wire, &lease, &manifest) {
                break;
            }
        }
        let (checker, scene) = self.checking();
        checker.note_adoption(&scene);
    }
}
