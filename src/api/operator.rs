//! The `Operator` service's methods.

use std::sync::Arc;

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status};

use super::convert;
use crate::{
    base::{diagnostic::quote, json::non_empty, rejection::not_found, request_id::new_request_id},
    chain::Chain,
    client::proto::wire,
    cluster::{client, logs::LogOptions},
    daemon::{
        reader::{Reader, logs::LogReader, payment},
        write::{MarketQuery, Warning},
        writer::Writer,
    },
    intake::request::{self, LeaseCommand},
    market::{
        closing::Closing,
        facts::{ChainLease, ReclamationNotice},
    },
    observed::redaction::Redactor,
    settings::value::Bidding,
    status::summary,
};

/// The operator API's `Operator` service.
pub(super) struct Operator {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
}

pub(super) type Reply<T> = Result<Response<T>, Status>;
pub(super) type Items<T> = BoxStream<'static, Result<T, Status>>;

pub(super) fn unavailable(error: &client::KubeError) -> Status {
    Status::unavailable(error.to_string())
}

impl Operator {
    async fn request(&self, lease: &str, id: &str, command: LeaseCommand) -> Result<request::LeaseRequest, Status> {
        Ok(request::LeaseRequest {
            id: non_empty(id).map_or_else(new_request_id, Into::into),
            lease: self.reader.identify(lease).await?,
            command,
        })
    }

    async fn change(&self, lease: &str, id: &str, command: LeaseCommand) -> Reply<wire::ChangeReply> {
        let request = self.request(lease, id, command).await?;
        let lease = request.lease.clone();
        let accepted = self.writer.submit(request).await?;
        Ok(Response::new(wire::ChangeReply {
            lease: lease.to_string(),
            namespace: lease.namespace(),
            revision: accepted.revision,
            generation: convert::number(accepted.generation),
            changed: accepted.changed,
            warnings: accepted.warnings.into_iter().map(Into::into).collect(),
        }))
    }

    /// The lease runs on until the chain shows it closed.
    fn closing_reply(&self, lease: &ChainLease) -> wire::ChangeReply {
        let message = match lease.notice {
            ReclamationNotice::NotOwed => "it is being closed on chain, and is removed here once that is done",
            _ => "its tenant is owed notice, so it is closed and removed when its reclamation window has passed",
        };
        let observed = self.reader.index().lease(&lease.id.namespace());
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
    ) -> Response<Items<T>> {
        let shutdown = self.reader.shutdown().clone();
        let items = items.take_until(shutdown.clone().cancelled_owned());
        let notice = stream::once(async move {
            shutdown.is_cancelled().then(|| Err(Status::unavailable("the daemon is shutting down")))
        });
        Response::new(items.chain(notice.filter_map(std::future::ready)).boxed())
    }
}

fn deploy_command(request: wire::DeployRequest) -> (String, LeaseCommand) {
    (
        request.lease,
        LeaseCommand::Deploy {
            document: request.document,
            group: non_empty(&request.group).map(Into::into),
            on_chain: false,
        },
    )
}

#[tonic::async_trait]
impl wire::operator_server::Operator for Operator {
    type WatchStream = Items<wire::LeaseStatus>;
    type ListStream = Items<wire::LeaseStatus>;
    type LogsStream = Items<wire::LogLine>;
    type EventsStream = Items<wire::Event>;

    async fn deploy(&self, request: Request<wire::DeployRequest>) -> Reply<wire::ChangeReply> {
        let (lease, command) = deploy_command(request.into_inner());
        self.change(&lease, "", command).await
    }

    async fn plan(&self, request: Request<wire::DeployRequest>) -> Reply<wire::PlanReply> {
        let (lease, command) = deploy_command(request.into_inner());
        let (change, preview) = self.reader.preview(self.request(&lease, "", command).await?).await?;
        Ok(Response::new(wire::PlanReply {
            lease: change.spec.lease.to_string(),
            revision: change.spec.revision,
            operations: convert::operations(preview),
            warnings: change.warnings.iter().map(|warning| Warning::from(warning).into()).collect(),
        }))
    }

    async fn status(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::LeaseStatus> {
        let name = request.get_ref().lease.trim();
        let status = match self.reader.find(name).await {
            Ok((namespace, observed)) => {
                convert::status(&namespace, &observed, &self.reader).ok_or_else(|| not_found(&namespace))?
            }
            Err(rejection) => {
                convert::awaiting_manifest(&self.reader.awaiting_manifest(name).ok_or(rejection)?, &self.reader)
            }
        };
        Ok(Response::new(status))
    }

    async fn watch(&self, request: Request<wire::LeaseRequest>) -> Reply<Self::WatchStream> {
        let (namespace, _) = self.reader.find(&request.get_ref().lease).await?;
        let start = (self.reader.clone(), self.reader.index().subscribe(&namespace), namespace, None);
        Ok(self.until_shutdown(stream::try_unfold(start, async |(reader, mut changes, namespace, last)| {
            loop {
                let status = convert::status(&namespace, &reader.index().lease(&namespace), &reader);
                let status = status.ok_or_else(|| Status::from(not_found(&namespace)))?;
                if last.as_ref() != Some(&status) {
                    return Ok(Some((status.clone(), (reader, changes, namespace, Some(status)))));
                }
                if changes.changed().await.is_err() {
                    return Ok(None);
                }
            }
        })))
    }

    async fn list(&self, _: Request<wire::ListRequest>) -> Reply<Self::ListStream> {
        self.reader.wait_until_synced().await?;
        let (mut leases, reader) = (self.reader.index().leases(), self.reader.clone());
        let awaiting: Vec<_> =
            reader.awaiting_manifests().iter().map(|id| convert::awaiting_manifest(id, &reader)).collect();
        leases.sort_by_cached_key(|(namespace, observed)| (observed.id(), namespace.clone()));
        let statuses = leases
            .into_iter()
            .filter_map(move |(namespace, observed)| convert::status(&namespace, &observed, &reader))
            .chain(awaiting);
        Ok(Response::new(stream::iter(statuses.map(Ok)).boxed()))
    }

    async fn logs(&self, request: Request<wire::LogsRequest>) -> Reply<Self::LogsStream> {
        let wire::LogsRequest { lease, services, follow, tail, previous } = request.into_inner();
        let (namespace, observed) = self.reader.find(&lease).await?;
        let known = summary::services(&observed);
        let exists = |name: &String| {
            known.iter().any(|(service, _)| service.name == *name) || observed.pods_of(name).next().is_some()
        };
        if let Some(unknown) = services.iter().find(|name| !exists(name)) {
            return Err(Status::not_found(format!(
                "the lease has no service {}; `leasehold status` lists them",
                quote(unknown)
            )));
        }
        let lines = LogReader {
            reader: self.reader.clone(),
            namespace,
            services,
            options: LogOptions { follow, previous, tail },
        }
        .open()?;
        Ok(self.until_shutdown(lines.map(|line| {
            line.map(|line| wire::LogLine { service: line.service, pod: line.pod, line: line.text })
                .map_err(|error| unavailable(&error))
        })))
    }

    async fn events(&self, request: Request<wire::EventsRequest>) -> Reply<Self::EventsStream> {
        let (namespace, observed) = self.reader.find(&request.get_ref().lease).await?;
        let reader = self.reader.clone();
        if request.get_ref().follow {
            return Ok(self.until_shutdown(reader.follow_events(&namespace).map(move |event| {
                Ok(convert::event(
                    event.map_err(|error| unavailable(&error))?,
                    &Redactor::of(&reader.index().lease(&namespace)),
                ))
            })));
        }
        let (events, redactor) =
            (reader.events(&namespace).await.map_err(|error| unavailable(&error))?, Redactor::of(&observed));
        Ok(Response::new(stream::iter(events).map(move |event| Ok(convert::event(event, &redactor))).boxed()))
    }

    async fn history(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::HistoryReply> {
        let (_, observed) = self.reader.find(&request.get_ref().lease).await?;
        let record = observed
            .readable_record()
            .ok_or_else(|| Status::failed_precondition(crate::status::summary::message(&observed)))?;
        let revisions = record.spec.revisions.iter().map(|entry| convert::revision(record, entry)).collect();
        Ok(Response::new(wire::HistoryReply { lease: record.spec.lease.to_string(), revisions }))
    }

    async fn rollback(&self, request: Request<wire::RollbackRequest>) -> Reply<wire::ChangeReply> {
        let wire::RollbackRequest { lease, revision, request_id } = request.into_inner();
        self.change(&lease, &request_id, LeaseCommand::Rollback { revision: (revision > 0).then_some(revision) }).await
    }

    async fn restart(&self, request: Request<wire::RestartRequest>) -> Reply<wire::ChangeReply> {
        let wire::RestartRequest { lease, services, no_pull, request_id } = request.into_inner();
        self.change(&lease, &request_id, LeaseCommand::Restart { services, pull: !no_pull }).await
    }

    async fn suspend(&self, request: Request<wire::StopRequest>) -> Reply<wire::ChangeReply> {
        let wire::StopRequest { lease, reason, .. } = request.into_inner();
        self.change(&lease, "", LeaseCommand::Suspend { reason }).await
    }

    async fn resume(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::ChangeReply> {
        self.change(&request.get_ref().lease, "", LeaseCommand::Resume).await
    }

    async fn close(&self, request: Request<wire::StopRequest>) -> Reply<wire::ChangeReply> {
        let wire::StopRequest { lease, reason, force } = request.into_inner();
        let (id, signs) =
            (self.reader.identify(&lease).await?, self.reader.environment().settings.market.bidding == Bidding::On);
        let payment = payment::look_up(&self.reader, self.chain.as_deref(), &id).await;
        let closing = payment.closing(&self.reader.index().lease(&id.namespace()), signs, force)?;
        if closing != Closing::Here {
            self.writer
                .query_market(MarketQuery::Status(Some(crate::market::command::MarketCommand::Close(id))))
                .await?;
        }
        if let Closing::OnChain(open) = closing {
            return Ok(Response::new(self.closing_reply(open)));
        }
        self.change(&lease, "", LeaseCommand::Close { reason }).await
    }
}
