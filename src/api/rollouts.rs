//! The `Rollouts` service's methods.

use tonic::{Request, Response, Status};

use super::operator::Reply;
use crate::{
    base::{json::non_empty, request_id::new_request_id},
    client::proto::wire,
    daemon::{reader::Reader, writer::Writer},
    intake::{
        request::{self, LeaseCommand},
        rollout_control::RolloutCommand,
    },
    status::{
        rollout::{self, JobOverview, MetricOverview, ServiceOverview, StepOverview},
        summary,
    },
};

/// The operator API's `Rollouts` service.
pub(super) struct Rollouts {
    pub reader: Reader,
    pub writer: Writer,
}

fn service(it: ServiceOverview) -> wire::ServiceRollout {
    let ServiceOverview { name, stage, step, steps, weight, own_pods, canary_pods, preview_host, metrics } = it;
    let steps = steps.into_iter().map(|StepOverview { step, weight, projected_end }| wire::RolloutStep {
        step,
        weight,
        projected_end: projected_end.map(|time| format!("{time:.0}")).unwrap_or_default(),
    });
    wire::ServiceRollout {
        name,
        stage: stage.as_str().into(),
        step,
        steps: steps.collect(),
        weight,
        own_pods,
        canary_pods,
        preview_host,
        metrics: metrics
            .into_iter()
            .map(|MetricOverview { count, passed, failed, dry_run, last }| wire::RolloutMetric {
                count,
                passed,
                failed,
                dry_run,
                last,
            })
            .collect(),
    }
}

impl Rollouts {
    async fn control(
        &self,
        request: Request<wire::RolloutRequest>,
        command: Option<LeaseCommand>,
    ) -> Reply<wire::RolloutStatus> {
        let wire::RolloutRequest { lease: name, request_id, .. } = request.into_inner();
        if let Some(command) = command {
            let id = non_empty(&request_id).map_or_else(new_request_id, Into::into);
            self.writer
                .submit(request::LeaseRequest { id, lease: self.reader.identify(&name).await?, command })
                .await?;
        }
        let (_, observed) = self.reader.find(&name).await?;
        let record =
            observed.readable_record().ok_or_else(|| Status::failed_precondition(summary::message(&observed)))?;
        let overview =
            rollout::overview(&observed, record, &self.reader.environment().settings, jiff::Timestamp::now());
        Ok(Response::new(wire::RolloutStatus {
            lease: record.spec.lease.to_string(),
            revision: overview.revision,
            state: overview.state.into(),
            message: overview.message,
            paused: overview.paused,
            services: overview.services.into_iter().map(service).collect(),
            jobs: overview
                .jobs
                .into_iter()
                .map(|JobOverview { name, state, message }| wire::RolloutJob { name, state: state.into(), message })
                .collect(),
        }))
    }
}

#[tonic::async_trait]
impl wire::rollouts_server::Rollouts for Rollouts {
    async fn status(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, None).await
    }

    async fn promote(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        let order = if request.get_ref().full { RolloutCommand::PromoteFully } else { RolloutCommand::Promote };
        self.control(request, Some(LeaseCommand::Steer(order))).await
    }

    async fn pause(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, Some(LeaseCommand::Steer(RolloutCommand::Pause))).await
    }

    async fn resume(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, Some(LeaseCommand::Steer(RolloutCommand::Resume))).await
    }

    async fn abort(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, Some(LeaseCommand::Steer(RolloutCommand::Abort))).await
    }

    async fn retry(&self, request: Request<wire::RolloutRequest>) -> Reply<wire::RolloutStatus> {
        self.control(request, Some(LeaseCommand::Retry)).await
    }
}
