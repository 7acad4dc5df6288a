//! The `Operator` service, which deploys, shows and closes leases.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status};

use super::{
    lease_messages,
    reply::{Reply, ReplyStream, number, unavailable},
};
use crate::{
    base::{diagnostic::quote, json::non_empty, rejection::not_found, request_id::new_request_id},
    chain::Chain,
    client::proto::wire,
    cluster::{client::KubeError, logs::LogOptions},
    daemon::{
        reader::{Reader, logs::LogReader, payment},
        write::{MarketQuery, Warning},
        writer::Writer,
    },
    intake::request::{LeaseCommand, LeaseRequest},
    lease::LeaseNamespace,
    manifest::service::ServiceName,
    market::{
        closing::{Closing, Payment},
        command::MarketCommand,
        facts::{ChainLease, ReclamationNotice},
    },
    observed::redaction::Redactor,
    settings::value::Bidding,
    status::summary,
};

/// The operator API's `Operator` service.
pub(super) struct OperatorService {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
}

impl OperatorService {
    /// Builds the request for the lease that `lease` names. An empty `request_id` is replaced by a new one.
    async fn lease_request(
        &self,
        lease: &str,
        request_id: &str,
        command: LeaseCommand,
    ) -> Result<LeaseRequest, Status> {
        Ok(LeaseRequest {
            id: non_empty(request_id).map_or_else(new_request_id, Into::into),
            lease: self.reader.identify(lease).await?,
            command,
        })
    }

    /// Submits `command`, and replies once the change is stored.
    async fn submit(&self, lease: &str, request_id: &str, command: LeaseCommand) -> Reply<wire::ChangeReply> {
        let request = self.lease_request(lease, request_id, command).await?;
        let lease = request.lease.clone();
        let accepted = self.writer.submit(request).await?;
        Ok(Response::new(wire::ChangeReply {
            lease: lease.to_string(),
            namespace: lease.namespace(),
            revision: accepted.revision,
            generation: number(accepted.generation),
            changed: accepted.changed,
            warnings: accepted.warnings.into_iter().map(Into::into).collect(),
        }))
    }

    /// The reply to a close that goes through the chain. The lease runs on until the chain shows it closed.
    fn closing_reply(&self, lease: &ChainLease) -> wire::ChangeReply {
        let message = match lease.notice {
            ReclamationNotice::NotOwed => "it is being closed on chain, and is removed here once that is done",
            _ => "its tenant is owed notice, so it is closed and removed when its reclamation window has passed",
        };
        let observed = self.reader.index().lease(&LeaseNamespace::of(&lease.id));
        wire::ChangeReply {
            lease: lease.id.to_string(),
            namespace: lease.id.namespace(),
            revision: observed.readable_record().map_or(0, |record| record.spec.revision),
            generation: 0,
            changed: true,
            warnings: vec![wire::Warning {
                message: message.into(),
                fix: "`leasehold market status` follows it".into(),
                line: 0,
                column: 0,
            }],
        }
    }

    /// Ends `items` at shutdown with an error, so that a client knows to call again.
    fn until_shutdown<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Response<ReplyStream<T>> {
        let shutdown = self.reader.shutdown().clone();
        let items = items.take_until(shutdown.clone().cancelled_owned());
        let notice = stream::once(async move {
            if shutdown.is_cancelled() { Some(Err(Status::unavailable("the daemon is shutting down"))) } else { None }
        });
        Response::new(items.chain(notice.filter_map(std::future::ready)).boxed())
    }
}

fn deploy_command(document: String, group: &str) -> LeaseCommand {
    LeaseCommand::Deploy { document, group: non_empty(group).map(Into::into), on_chain: false }
}

/// Streams the status of the lease in `namespace`: as it is now, and then whenever it differs.
fn status_changes(
    reader: Reader,
    namespace: LeaseNamespace,
) -> impl Stream<Item = Result<wire::LeaseStatus, Status>> + Send {
    let changes = reader.index().subscribe(&namespace);
    stream::try_unfold((reader, changes, namespace, None), async |(reader, mut changes, namespace, last_sent)| {
        loop {
            let status = lease_messages::status(&namespace, &reader.index().lease(&namespace), &reader);
            let status = status.ok_or_else(|| Status::from(not_found(&namespace)))?;
            if last_sent.as_ref() != Some(&status) {
                return Ok(Some((status.clone(), (reader, changes, namespace, Some(status)))));
            }
            if changes.changed().await.is_err() {
                return Ok(None);
            }
        }
    })
}

#[tonic::async_trait]
impl wire::operator_server::Operator for OperatorService {
    type WatchStream = ReplyStream<wire::LeaseStatus>;
    type ListStream = ReplyStream<wire::LeaseStatus>;
    type LogsStream = ReplyStream<wire::LogLine>;
    type EventsStream = ReplyStream<wire::Event>;

    async fn deploy(&self, request: Request<wire::DeployRequest>) -> Reply<wire::ChangeReply> {
        let wire::DeployRequest { lease, document, group } = request.into_inner();
        self.submit(&lease, "", deploy_command(document, &group)).await
    }

    async fn plan(&self, request: Request<wire::DeployRequest>) -> Reply<wire::PlanReply> {
        let wire::DeployRequest { lease, document, group } = request.into_inner();
        let request = self.lease_request(&lease, "", deploy_command(document, &group)).await?;
        let (change, preview) = self.reader.preview(request).await?;
        Ok(Response::new(wire::PlanReply {
            lease: change.spec.lease.to_string(),
            revision: change.spec.revision,
            operations: lease_messages::operations(preview),
            warnings: change.warnings.iter().map(|warning| Warning::from(warning).into()).collect(),
        }))
    }

    async fn status(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::LeaseStatus> {
        let name = request.get_ref().lease.trim();
        let status = match self.reader.find(name).await {
            Ok((namespace, observed)) => {
                lease_messages::status(&namespace, &observed, &self.reader).ok_or_else(|| not_found(&namespace))?
            }
            Err(rejection) => {
                let id = self.reader.awaiting_manifest(name).ok_or(rejection)?;
                lease_messages::awaiting_manifest(&id, &self.reader)
            }
        };
        Ok(Response::new(status))
    }

    async fn watch(&self, request: Request<wire::LeaseRequest>) -> Reply<Self::WatchStream> {
        let (namespace, _) = self.reader.find(&request.get_ref().lease).await?;
        Ok(self.until_shutdown(status_changes(self.reader.clone(), namespace)))
    }

    async fn list(&self, _: Request<wire::ListRequest>) -> Reply<Self::ListStream> {
        self.reader.wait_until_synced().await?;
        let reader = self.reader.clone();
        let mut leases = reader.index().leases();
        let awaiting: Vec<_> =
            reader.awaiting_manifests().iter().map(|id| lease_messages::awaiting_manifest(id, &reader)).collect();
        leases.sort_by_cached_key(|(namespace, observed)| (observed.id(), namespace.clone()));
        let statuses = leases
            .into_iter()
            .filter_map(move |(namespace, observed)| lease_messages::status(&namespace, &observed, &reader))
            .chain(awaiting);
        Ok(Response::new(stream::iter(statuses.map(Ok)).boxed()))
    }

    async fn list_broken_watches(
        &self,
        _: Request<wire::ListBrokenWatchesRequest>,
    ) -> Reply<wire::ListBrokenWatchesReply> {
        let other_warnings = self.reader.environment().settings.go_pods.warning().into_iter().collect();
        let sync_state = self.reader.index().sync_state.borrow();
        let watches = sync_state.broken().map(|broken| wire::BrokenWatch {
            resource: broken.source.resource().plural.into(),
            feature: broken.source.feature().name.into(),
            message: broken.to_string(),
        });
        Ok(Response::new(wire::ListBrokenWatchesReply { watches: watches.collect(), other_warnings }))
    }

    async fn logs(&self, request: Request<wire::LogsRequest>) -> Reply<Self::LogsStream> {
        let wire::LogsRequest { lease, services, follow, tail, previous } = request.into_inner();
        let (namespace, observed) = self.reader.find(&lease).await?;
        let known = summary::services(&observed);
        let services: Vec<_> = services.into_iter().map(ServiceName::new).collect();
        let exists = |name: &ServiceName| {
            known.iter().any(|(service, _)| service.name == *name) || observed.pods_of(name).next().is_some()
        };
        if let Some(unknown) = services.iter().find(|name| !exists(name)) {
            return Err(Status::not_found(format!(
                "the lease has no service {}; `leasehold status` lists them",
                quote(unknown)
            )));
        }
        let options = LogOptions { follow, previous, tail };
        let lines = LogReader { reader: self.reader.clone(), namespace, services, options }.open()?;
        let messages = lines.map(|line| match line {
            Ok(line) => Ok(wire::LogLine { service: line.service, pod: line.pod, line: line.text }),
            Err(error) => Err(unavailable(&error)),
        });
        Ok(self.until_shutdown(messages))
    }

    async fn events(&self, request: Request<wire::EventsRequest>) -> Reply<Self::EventsStream> {
        let (namespace, observed) = self.reader.find(&request.get_ref().lease).await?;
        let reader = self.reader.clone();
        if request.get_ref().follow {
            let events = reader.follow_events(&namespace).map_ok(|batch| stream::iter(batch).map(Ok::<_, KubeError>));
            let messages = events.try_flatten().map(move |event| {
                let event = event.map_err(|error| unavailable(&error))?;
                // A later revision may bring new secrets.
                let redactor = Redactor::of(&reader.index().lease(&namespace));
                Ok(lease_messages::event(event, &redactor))
            });
            return Ok(self.until_shutdown(messages));
        }
        let events = reader.events(&namespace).await.map_err(|error| unavailable(&error))?;
        let redactor = Redactor::of(&observed);
        let messages = stream::iter(events).map(move |event| Ok(lease_messages::event(event, &redactor)));
        Ok(Response::new(messages.boxed()))
    }

    async fn history(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::HistoryReply> {
        let (_, observed) = self.reader.find(&request.get_ref().lease).await?;
        let record =
            observed.readable_record().ok_or_else(|| Status::failed_precondition(summary::message(&observed)))?;
        let revisions = record.spec.revisions.iter().map(|entry| lease_messages::revision(record, entry)).collect();
        Ok(Response::new(wire::HistoryReply { lease: record.spec.lease.to_string(), revisions }))
    }

    async fn rollback(&self, request: Request<wire::RollbackRequest>) -> Reply<wire::ChangeReply> {
        let wire::RollbackRequest { lease, revision, request_id } = request.into_inner();
        let revision = if revision == 0 { None } else { Some(revision) };
        self.submit(&lease, &request_id, LeaseCommand::Rollback { revision }).await
    }

    async fn restart(&self, request: Request<wire::RestartRequest>) -> Reply<wire::ChangeReply> {
        let wire::RestartRequest { lease, services, no_pull, request_id } = request.into_inner();
        let services = services.into_iter().map(ServiceName::new).collect();
        self.submit(&lease, &request_id, LeaseCommand::Restart { services, pull: !no_pull }).await
    }

    async fn suspend(&self, request: Request<wire::StopRequest>) -> Reply<wire::ChangeReply> {
        let wire::StopRequest { lease, reason, .. } = request.into_inner();
        self.submit(&lease, "", LeaseCommand::Suspend { reason }).await
    }

    async fn resume(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::ChangeReply> {
        self.submit(&request.get_ref().lease, "", LeaseCommand::Resume).await
    }

    async fn close(&self, request: Request<wire::StopRequest>) -> Reply<wire::ChangeReply> {
        let wire::StopRequest { lease, reason, force } = request.into_inner();
        let id = self.reader.identify(&lease).await?;
        let can_sign = self.reader.environment().settings.market.bidding == Bidding::On;
        let payment = payment::look_up(&self.reader, self.chain.as_deref(), &id).await;
        let observed = self.reader.index().lease(&LeaseNamespace::of(&id));
        let closing = payment.decide_close(&observed, can_sign, force)?;
        if closing != Closing::Here {
            self.writer.query_market(MarketQuery::Status(Some(MarketCommand::Close(id)))).await?;
        }
        if let Closing::OnChain(open) = closing {
            return Ok(Response::new(self.closing_reply(open)));
        }
        let has_ended_on_chain =
            payment == Payment::None && observed.readable_record().is_some_and(|record| record.spec.on_chain);
        let is_unpaid = closing == Closing::Both || has_ended_on_chain;
        self.submit(&lease, "", LeaseCommand::Close { reason, is_unpaid }).await
    }
}
