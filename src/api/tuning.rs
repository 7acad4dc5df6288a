//! The `Tuner` service's methods.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonic::{Request, Response, Status};

use super::{
    convert::{number, time},
    inventory,
    operator::Reply,
};
use crate::{
    base::{json::non_empty, request_id::new_request_id},
    client::proto::wire,
    daemon::{reader::Reader, writer::Writer},
    observed::redaction::Redactor,
    record::{
        position::Phase,
        tuning::{LevelChange, Levels, MAX_SOAK_SECONDS, Pace},
    },
    settings::commit::CommitLevels,
    steps::GoalStatus,
    tuning::{Leases, command::TuningCommand, driver, effect::LeaseOutcome, forecast::Forecast},
};

const DEFAULT_SOAK_SECONDS: u32 = 300;

/// The operator API's `Tuner` service.
pub(super) struct Tuner {
    pub reader: Reader,
    pub writer: Writer,
}

fn levels(request: &wire::TuneRequest) -> Result<Levels, Status> {
    request.levels.unwrap_or_default().try_into()
}

fn plan(forecast: Forecast, before: CommitLevels, after: CommitLevels) -> wire::TunePlan {
    let room = forecast.room.into_iter().map(|room| {
        let [before, after] = room.amount;
        wire::RoomToSell { resource: room.resource, unit: room.unit.as_str().into(), before, after }
    });
    let exposure = forecast.exposure.into_iter().map(|exposure| {
        let [sold_out_before, sold_out_after] = exposure.sold_out;
        let (resource, unit) = (exposure.resource.as_str().into(), exposure.resource.unit().as_str().into());
        wire::Exposure {
            node: exposure.node,
            resource,
            unit,
            allocatable: exposure.allocatable,
            now: exposure.now,
            sold_out_before,
            sold_out_after,
        }
    });
    let leases = forecast.leases.into_iter().map(|lease| {
        let outcome = match lease.outcome {
            LeaseOutcome::Unaffected => "unaffected",
            LeaseOutcome::Resized => "resized",
            LeaseOutcome::Waits => "waits",
            LeaseOutcome::Restarted => "restarted",
        };
        wire::LeaseOutcome {
            lease: lease.lease.to_string(),
            outcome: outcome.into(),
            causes: lease.causes,
            pods: lease.pods,
        }
    });
    let suggestions = forecast.suggestions.into_iter().map(|suggestion| wire::Suggestion {
        resource: suggestion.resource.as_str().into(),
        unit: suggestion.resource.unit().as_str().into(),
        level: suggestion.level,
        leased: suggestion.leased,
        used: suggestion.used,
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
        suggestions: suggestions.collect(),
    }
}

fn waves(change: &LevelChange) -> Vec<wire::Wave> {
    let (position, now) = (&change.position, Timestamp::now());
    let (ends, is_aborted) =
        (position.projection(&change.steps(), now), matches!(position.phase, Phase::Aborting | Phase::Aborted));
    let wave = |(index, leases): (u32, &u32)| {
        let end = (2 * index + 1)
            .checked_sub(position.step)
            .and_then(|ahead| ends.get(ahead as usize))
            .filter(|_| !is_aborted);
        let state = match index.cmp(&change.wave()) {
            std::cmp::Ordering::Greater if is_aborted => "skipped",
            _ if is_aborted => "undone",
            std::cmp::Ordering::Less => "done",
            std::cmp::Ordering::Equal if position.step.is_multiple_of(2) => "moving",
            std::cmp::Ordering::Equal => "soaking",
            std::cmp::Ordering::Greater => "waiting",
        };
        wire::Wave {
            number: index + 1,
            leases: *leases,
            state: state.into(),
            projected_end: end.map(|end| time(&Time(*end))).unwrap_or_default(),
        }
    };
    (0..).zip(&change.waves).map(wave).collect()
}

fn progress(change: &LevelChange, leases: &Leases, reader: &Reader) -> wire::TuneChange {
    let members = driver::members(change, leases).into_iter().map(|(namespace, record, finding)| {
        let (state, message) = match finding {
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
        previous: Some(change.previous.over(reader.index().flag_levels()).into()),
        allow_restarts: change.means.allow_restarts,
        soak_seconds: change.pace.soak_seconds,
        waves: waves(change),
        members: members.collect(),
        deferred_pods: number(driver::deferred_pods(leases)),
    }
}

impl Tuner {
    pub async fn report(&self) -> Reply<wire::TuneStatus> {
        self.reader.wait_until_synced().await?;
        let status = self.reader.compute(|reader, _| {
            let (stored, index) = (reader.tuning()?, reader.index());
            Ok(wire::TuneStatus {
                levels: Some(stored.spec.levels.over(index.flag_levels()).into()),
                stored: Some(stored.spec.levels.into()),
                change: stored.spec.change.as_ref().map(|change| progress(change, &index.leases(), reader)),
            })
        });
        Ok(Response::new(status.await?))
    }

    async fn command(&self, command: TuningCommand) -> Reply<wire::TuneStatus> {
        self.writer.tune(command).await?;
        self.report().await
    }
}

#[tonic::async_trait]
impl wire::tuner_server::Tuner for Tuner {
    async fn plan(&self, request: Request<wire::TuneRequest>) -> Reply<wire::TunePlan> {
        let (levels, request) = (levels(request.get_ref())?, request.into_inner());
        self.reader.wait_until_synced().await?;
        let (means, before) = (
            self.reader.tuning_options(request.allow_restarts, request.tighten_policies).await?,
            self.reader.environment().settings.commit,
        );
        let sample = self.reader.compute(move |_, settings| {
            non_empty(&request.document)
                .map(|document| inventory::demand(document, &request.group, settings))
                .transpose()
        });
        Ok(Response::new(plan(self.reader.forecast(levels, means, sample.await?).await?, before, levels.over(before))))
    }

    async fn apply(&self, request: Request<wire::TuneRequest>) -> Reply<wire::TuneStatus> {
        let (levels, request) = (levels(request.get_ref())?, request.into_inner());
        let pace =
            Pace { soak_seconds: request.soak_seconds.unwrap_or(DEFAULT_SOAK_SECONDS), tolerate: request.tolerate };
        if pace.soak_seconds > MAX_SOAK_SECONDS {
            return Err(Status::invalid_argument("a soak lasts up to a week"));
        }
        if request.request_id.len() > 64 {
            return Err(Status::invalid_argument("a request id has at most 64 bytes"));
        }
        self.command(TuningCommand::Apply {
            id: non_empty(&request.request_id).map_or_else(new_request_id, Into::into),
            is_named: !request.request_id.is_empty(),
            levels,
            means: self.reader.tuning_options(request.allow_restarts, request.tighten_policies).await?,
            pace,
        })
        .await
    }

    async fn status(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.report().await
    }

    async fn pause(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.command(TuningCommand::Pause).await
    }

    async fn resume(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.command(TuningCommand::Resume).await
    }

    async fn abort(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.command(TuningCommand::Abort).await
    }

    async fn reset(&self, _: Request<wire::TuneControl>) -> Reply<wire::TuneStatus> {
        self.command(TuningCommand::Reset).await
    }
}
