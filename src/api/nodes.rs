//! The `Nodes` service, which drains a node for its maintenance.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tonic::{Request, Response, Status};

use super::reply::{Reply, time};
use crate::{
    base::{json::non_empty, number::saturating_u32},
    client::proto::wire,
    daemon::{reader::Reader, writer::Writer},
    drain::{
        command::DrainCommand,
        impact::Downtime,
        survey::{MoveState, PodMove},
    },
};

/// The operator API's `Nodes` service.
pub(super) struct NodesService {
    pub reader: Reader,
    pub writer: Writer,
}

impl NodesService {
    async fn status(&self, name: String) -> Reply<wire::DrainStatus> {
        self.reader.wait_until_synced().await?;
        let (node, survey) = self.reader.survey(name).await?;
        Ok(Response::new(wire::DrainStatus {
            state: survey.state.as_str().into(),
            at: node.maintenance().map(|maintenance| time(&Time(maintenance.at))).unwrap_or_default(),
            is_cordoned: node.is_cordoned,
            node: node.name,
            pods: survey.moves.into_iter().map(Into::into).collect(),
            idle_volumes: survey.idle_volumes.iter().map(ToString::to_string).collect(),
        }))
    }
}

impl From<PodMove> for wire::PodMove {
    fn from(PodMove { namespace, lease, pod, state, ties, downtime }: PodMove) -> Self {
        let (state, reason) = match state {
            MoveState::Movable => ("Movable", String::new()),
            MoveState::Waiting(reason) => ("Waiting", reason),
            MoveState::Stopping => ("Stopping", String::new()),
            MoveState::Blocked(reason) => ("Blocked", reason),
        };
        let restart_time = if let Downtime::UntilRestarted(time) = downtime { time } else { None };
        Self {
            lease: lease.map(|lease| lease.to_string()).unwrap_or_default(),
            namespace: namespace.to_string(),
            service: pod.service.clone().map(Into::into).unwrap_or_default(),
            pod: pod.name.clone(),
            state: state.into(),
            reason,
            ties,
            downtime: downtime.to_string(),
            restart_seconds: restart_time.map(|time| saturating_u32(time.as_secs())),
        }
    }
}

#[tonic::async_trait]
impl wire::nodes_server::Nodes for NodesService {
    async fn survey(&self, request: Request<wire::NodeRequest>) -> Reply<wire::DrainStatus> {
        self.status(request.into_inner().node).await
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::DrainStatus> {
        let wire::DrainRequest { node, at } = request.into_inner();
        let at = non_empty(&at).map(str::parse).transpose();
        let at =
            at.map_err(|_| Status::invalid_argument("write the time in RFC 3339, such as 2030-01-31T22:00:00Z"))?;
        self.writer.control_node(&node, DrainCommand::Drain(at)).await?;
        self.status(node).await
    }

    async fn undrain(&self, request: Request<wire::NodeRequest>) -> Reply<wire::DrainStatus> {
        let node = request.into_inner().node;
        self.writer.control_node(&node, DrainCommand::Undrain).await?;
        self.status(node).await
    }
}
