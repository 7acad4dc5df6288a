//! The `Tuner` service, which forecasts, applies and controls a change of commit levels.

use std::cmp::Ordering;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonic::{Request, Response, Status};

use super::{
    advice, autopilot,
    inventory::demand_of_document,
    reply::{Reply, ReplyStream, time},
};
use crate::{
    base::{json::non_empty, number::saturating_u32, request_id::new_request_id},
    client::{proto::wire, usage::describe_history},
    daemon::{reader::Reader, writer::Writer},
    observed::redaction::Redactor,
    record::{
        position::Phase,
        tuning::{DEFAULT_SOAK_SECONDS, LevelChange, Levels, MAX_SOAK_SECONDS, Pace},
    },
    settings::commit::CommitLevels,
    steps::GoalStatus,
    tuning::{Leases, command::TuningCommand, driver, effect::LeaseOutcome, forecast::Forecast},
};

const MAX_REQUEST_ID_BYTES: usize = 64;

/// The operator API's `Tuner` service.
pub(super) struct TunerService {
    pub reader: Reader,
    pub writer: Writer,
}

/// Validates the commit levels that `request` asks for.
fn requested_levels(request: &wire::TuneRequest) -> Result<Levels, Status> {
    request.levels.unwrap_or_default().try_into()
}

/// Describes what going from the levels `before` to those `after` would do.
fn describe_forecast(forecast: Forecast, before: CommitLevels, after: CommitLevels) -> wire::TunePlan {
    let [room_before, room_after] = forecast.room;
    let room = room_before.into_iter().zip(room_after).map(|(before, after)| wire::RoomToSell {
        resource: before.resource,
        unit: before.unit.as_str().into(),
        before: before.leasable,
        after: after.leasable,
        free_before: before.free,
        free_after: after.free,
    });
    let exposure = forecast.exposure.into_iter().map(|exposure| {
        let [sold_out_before, sold_out_after] = exposure.sold_out;
        wire::Exposure {
            node: exposure.node,
            resource: exposure.resource.as_str().into(),
            unit: exposure.resource.unit().as_str().into(),
            allocatable: exposure.allocatable,
            now: exposure.at_limits,
            sold_out_before,
            sold_out_after,
        }
    });
    let leases = forecast.leases.into_iter().map(|lease| wire::LeaseOutcome {
        lease: lease.lease.to_string(),
        outcome: outcome_name(lease.outcome).into(),
        causes: lease.causes,
        pods: lease.pods,
    });
    wire::TunePlan {
        before: Some(before.into()),
        after: Some(after.into()),
        room: room.collect(),
        copies_before: forecast.copies.map(|[before, _]| before),
        copies_after: forecast.copies.map(|[_, after]| after),
        exposure: exposure.collect(),
        misfits: forecast.misfits,
        leases: leases.collect(),
        waves: forecast.waves,
        ..wire::TunePlan::default()
    }
}

fn outcome_name(outcome: LeaseOutcome) -> &'static str {
    match outcome {
        LeaseOutcome::Unaffected => "unaffected",
        LeaseOutcome::Resized => "resized",
        LeaseOutcome::Waits => "waits",
        LeaseOutcome::Restarted => "restarted",
    }
}

/// Describes each wave of `change`. A wave takes two steps: one moves its leases, and the next soaks them.
fn describe_waves(change: &LevelChange) -> Vec<wire::Wave> {
    let position = &change.position;
    let step_ends = position.projection(&change.steps(), Timestamp::now());
    let is_aborted = matches!(position.phase, Phase::Aborting | Phase::Aborted);

    let mut waves = Vec::new();
    for (index, leases) in (0_u32..).zip(&change.waves) {
        let soak_step = 2 * index + 1;
        let end = match soak_step.checked_sub(position.step) {
            Some(steps_ahead) if !is_aborted => step_ends.get(steps_ahead as usize),
            _ => None,
        };
        let state = match index.cmp(&change.wave()) {
            Ordering::Greater if is_aborted => "skipped",
            _ if is_aborted => "undone",
            Ordering::Less => "done",
            Ordering::Equal if position.step.is_multiple_of(2) => "moving",
            Ordering::Equal => "soaking",
            Ordering::Greater => "waiting",
        };
        waves.push(wire::Wave {
            number: index + 1,
            leases: *leases,
            state: state.into(),
            projected_end: end.map(|end| time(&Time(*end))).unwrap_or_default(),
        });
    }
    waves
}

/// Describes how far `change` is, with the state of each lease in its current wave.
fn describe_change(change: &LevelChange, leases: &Leases, reader: &Reader) -> wire::TuneChange {
    let members = driver::wave_members(change, leases).into_iter().map(|(namespace, record, status)| {
        let (state, message) = match status {
            GoalStatus::Met => ("healthy", String::new()),
            GoalStatus::Unmet(message) => ("waiting", message),
            GoalStatus::Failed(message) => ("failed", message),
        };
        let message = Redactor::of(&reader.index().lease(namespace)).clean(&message);
        wire::WaveMember { lease: record.spec.lease.to_string(), state: state.into(), message }
    });
    wire::TuneChange {
        id: change.id.clone(),
        state: change.position.phase.as_str().into(),
        reason: change.position.reason.clone(),
        started_at: time(&change.started_at),
        previous: Some(change.previous.over(reader.index().configured_levels()).into()),
        allow_restarts: change.means.allow_restarts,
        soak_seconds: change.pace.soak_seconds,
        waves: describe_waves(change),
        members: members.collect(),
        deferred_pods: saturating_u32(driver::count_deferred_pods(leases)),
        is_automatic: change.automatic.is_some(),
    }
}

/// Reports the commit levels in effect, those that are stored, and the latest change.
pub(super) async fn tune_status(reader: &Reader) -> Result<wire::TuneStatus, Status> {
    reader.wait_until_synced().await?;
    let status = reader.compute(|reader, _| {
        let stored = reader.tuning()?;
        let index = reader.index();
        Ok(wire::TuneStatus {
            levels: Some(stored.spec.levels.over(index.configured_levels()).into()),
            stored: Some(stored.spec.levels.into()),
            change: stored.spec.change.as_ref().map(|change| describe_change(change, &index.leases(), reader)),
            autopilot: stored.spec.autopilot.as_ref().map(autopilot::describe),
        })
    });
    Ok(status.await?)
}

impl TunerService {
    /// Carries out `command`, and replies with the status afterwards.
    async fn control(&self, command: TuningCommand) -> Reply<wire::TuneStatus> {
        self.writer.tune(command).await?;
        tune_status(&self.reader).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl wire::tuner_server::Tuner for TunerService {
    type UsageStream = ReplyStream<wire::UsageInterval>;

    async fn plan(&self, request: Request<wire::TuneRequest>) -> Reply<wire::TunePlan> {
        let request = request.into_inner();
        let levels = requested_levels(&request)?;
        self.reader.wait_until_synced().await?;
        let options = self.reader.tuning_options(request.allow_restarts, request.tighten_policies).await?;
        let before = self.reader.environment().settings.commit;
        let sample = self.reader.compute_on_input(move |_, settings| match non_empty(&request.document) {
            Some(document) => demand_of_document(document, &request.group, settings).map(Some),
            None => Ok(None),
        });
        let forecast = self.reader.forecast(levels, options, sample.await?).await?;
        let after = levels.over(before);
        let mut plan = describe_forecast(forecast, before, after);
        advice::judge_plan(&self.reader, &after, &mut plan).await?;
        Ok(Response::new(plan))
    }

    async fn apply(&self, request: Request<wire::TuneRequest>) -> Reply<wire::TuneStatus> {
        let request = request.into_inner();
        let levels = requested_levels(&request)?;
        let pace =
            Pace { soak_seconds: request.soak_seconds.unwrap_or(DEFAULT_SOAK_SECONDS), tolerate: request.tolerate };
        if pace.soak_seconds > MAX_SOAK_SECONDS {
            return Err(Status::invalid_argument("a soak lasts up to a week"));
        }
        if request.request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(Status::invalid_argument("a request id has at most 64 bytes"));
        }
        let command = TuningCommand::Apply {
            id: non_empty(&request.request_id).map_or_else(new_request_id, Into::into),
            is_named: !request.request_id.is_empty(),
            levels,
            means: self.reader.tuning_options(request.allow_restarts, request.tighten_policies).await?,
            pace,
        };
        self.control(command).await
    }

    async fn status(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        tune_status(&self.reader).await.map(Response::new)
    }

    async fn pause(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.control(TuningCommand::Pause).await
    }

    async fn resume(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.control(TuningCommand::Resume).await
    }

    async fn abort(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.control(TuningCommand::Abort).await
    }

    async fn reset(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.control(TuningCommand::Reset).await
    }

    async fn advise(&self, request: Request<wire::AdviceRequest>) -> Reply<wire::Advice> {
        advice::advise(&self.reader, request.into_inner()).await.map(Response::new)
    }

    async fn usage(&self, request: Request<wire::UsageRequest>) -> Reply<Self::UsageStream> {
        let history = self.reader.usage_history().await?;
        let intervals = describe_history(history.into_blocks(), request.into_inner(), Timestamp::now());
        Ok(Response::new(stream::iter(intervals).map(Ok).boxed()))
    }

    async fn start_autopilot(&self, request: Request<wire::AutopilotRequest>) -> Reply<wire::TuneStatus> {
        let wire::AutopilotRequest { policy, dry_run } = request.into_inner();
        let policy = autopilot::requested_policy(&policy.unwrap_or_default())?;
        self.control(TuningCommand::AutoOn { policy, is_dry_run: dry_run }).await
    }

    async fn resume_autopilot(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.control(TuningCommand::AutoResume).await
    }

    async fn stop_autopilot(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.control(TuningCommand::AutoOff).await
    }
}
