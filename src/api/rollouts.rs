//! The `Rollouts` service, which shows and controls a canary or blue-green update.

use jiff::Timestamp;
use tonic::{Request, Response};

use super::{access::ApiCaller, lease_messages::require_record, reply::Reply};
use crate::{
    base::{json::non_empty, request_id::new_request_id},
    client::proto::wire,
    daemon::{reader::Reader, writer::Writer},
    intake::{
        request::{LeaseCommand, LeaseRequest},
        rollout_control::RolloutCommand,
    },
    lease::LeaseNamespace,
    status::rollout::{
        self, ChecksOverview, ExperimentOverview, JobOverview, MetricOverview, ServiceOverview, StepOverview,
    },
};

/// The operator API's `Rollouts` service.
pub(super) struct RolloutsService {
    pub reader: Reader,
    pub writer: Writer,
}

fn service_rollout(overview: ServiceOverview) -> wire::ServiceRollout {
    let ServiceOverview {
        name,
        stage,
        step,
        steps,
        weight,
        own_pods,
        canary_pods,
        preview_host,
        metrics,
        experiment,
        background_metrics,
    } = overview;
    wire::ServiceRollout {
        name,
        stage: stage.as_str().into(),
        step,
        steps: steps.into_iter().map(rollout_step).collect(),
        weight,
        own_pods,
        canary_pods,
        preview_host,
        metrics: metrics.into_iter().map(rollout_metric).collect(),
        experiment: experiment.as_ref().map(rollout_experiment),
        background_metrics: background_metrics.into_iter().map(rollout_metric).collect(),
    }
}

fn rollout_experiment(overview: &ExperimentOverview) -> wire::RolloutExperiment {
    let ExperimentOverview { stage, weight, baseline_pods, candidate_pods } = *overview;
    wire::RolloutExperiment { stage: stage.as_str().into(), weight, baseline_pods, candidate_pods }
}

fn rollout_step(StepOverview { step, weight, projected_end }: StepOverview) -> wire::RolloutStep {
    let projected_end = projected_end.map(|time| format!("{time:.0}")).unwrap_or_default();
    wire::RolloutStep { step, weight, projected_end }
}

fn rollout_metric(
    MetricOverview { kind, count, passed, failed, dry_run, last, checks }: MetricOverview,
) -> wire::RolloutMetric {
    let checks = checks.map(|ChecksOverview { requests, baseline_errors, candidate_errors }| wire::RolloutChecks {
        requests,
        baseline_errors,
        candidate_errors,
    });
    wire::RolloutMetric { kind, count, passed, failed, dry_run, last, checks }
}

fn rollout_job(JobOverview { name, state, message }: JobOverview) -> wire::RolloutJob {
    wire::RolloutJob { name, state: state.into(), message }
}

impl RolloutsService {
    /// Submits `command`, and replies with the rollout's status afterwards.
    async fn control(
        &self,
        request: Request<wire::RolloutRequest>,
        command: LeaseCommand,
    ) -> Reply<wire::RolloutStatus> {
        let by = ApiCaller::of(&request).because(&request.get_ref().reason);
        let request = request.into_inner();
        let id = non_empty(&request.request_id).map_or_else(new_request_id, Into::into);
        let lease = self.reader.identify(&request.lease).await?;
        let namespace = LeaseNamespace::of(&lease);
        let accepted = self.writer.submit(LeaseRequest { id, lease, command, by }).await?;
        self.reader.wait_for_status(&namespace, accepted.generation).await;
        self.report(&namespace).await
    }

    /// Replies with the status of the rollout of the lease that `lease` names.
    async fn report(&self, lease: &str) -> Reply<wire::RolloutStatus> {
        let (_, observed) = self.reader.find(lease).await?;
        let record = require_record(&observed)?;
        let overview = rollout::overview(&observed, record, &self.reader.environment().settings, Timestamp::now());
        Ok(Response::new(wire::RolloutStatus {
            lease: record.spec.lease.to_string(),
            revision: overview.revision,
            state: overview.state.into(),
            message: overview.message,
            paused: overview.paused,
            services: overview.services.into_iter().map(service_rollout).collect(),
            jobs: overview.jobs.into_iter().map(rollout_job).collect(),
        }))
    }
}

#[tonic::async_trait]
impl wire::rollouts_server::Rollouts for RolloutsService {
    async fn status(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.report(&request.get_ref().lease).await
    }

    async fn promote(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        let command = if request.get_ref().full { RolloutCommand::PromoteFully } else { RolloutCommand::Promote };
        self.control(request, LeaseCommand::ControlRollout(command)).await
    }

    async fn pause(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, LeaseCommand::ControlRollout(RolloutCommand::Pause)).await
    }

    async fn resume(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, LeaseCommand::ControlRollout(RolloutCommand::Resume)).await
    }

    async fn abort(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, LeaseCommand::ControlRollout(RolloutCommand::Abort)).await
    }

    async fn retry(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, LeaseCommand::Retry).await
    }
}
