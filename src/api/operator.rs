//! The `Operator` service, which deploys, shows and closes leases.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{
    access::ApiCaller,
    claims,
    deploy::Submission,
    exec::Execution,
    lease_messages::{self, Describer, require_record},
    lease_watches,
    refusal::refusal,
    reply::{Reply, ReplyStream, unavailable},
    top,
};
use crate::{
    base::{
        diagnostic::quote,
        json::non_empty,
        number::saturating_u32,
        rejection::{Rejection, not_found},
        request_id::new_request_id,
    },
    builder::hosts,
    chain::Chain,
    client::proto::wire,
    cluster::{
        client::{KubeClient, KubeError},
        pods::logs::LogOptions,
    },
    daemon::{
        reader::{Reader, logs::LogReader, payment},
        write::{MarketQuery, Warning},
        writer::Writer,
    },
    intake::{
        audit,
        migration::Movable,
        request::{Attribution, LeaseCommand, LeaseRequest, OutsideAction},
    },
    lease::{LeaseId, LeaseNamespace},
    manifest::service::ServiceName,
    market::{
        closing::Closing,
        command::MarketCommand,
        facts::{ChainLease, ReclamationNotice},
    },
    observed::redaction::Redactor,
    settings::{layers::EffectiveSetting, value::Bidding},
    status::summary,
    tuning::sources,
};

/// How long an action waits for its entry in the audit trail. It goes ahead without one, and the log has its call.
const AUDIT_DEADLINE: Duration = Duration::from_secs(3);

/// The operator API's `Operator` service.
pub(super) struct OperatorService {
    pub reader: Reader,
    pub writer: Writer,
    pub chain: Option<Arc<Chain>>,
    pub kube: KubeClient,
    pub given_settings: Vec<EffectiveSetting>,
}

impl OperatorService {
    fn describer<T>(&self, request: &Request<T>) -> Describer {
        Describer { reader: self.reader.clone(), role: ApiCaller::of(request).role }
    }

    /// Builds the request for the lease that `lease` names. An empty `request_id` is replaced by a new one.
    async fn lease_request(
        &self,
        lease: &str,
        request_id: &str,
        command: LeaseCommand,
        by: Attribution,
    ) -> Result<LeaseRequest, Status> {
        Ok(LeaseRequest {
            id: non_empty(request_id).map_or_else(new_request_id, Into::into),
            lease: self.reader.identify(lease).await?,
            command,
            by,
        })
    }

    /// Submits `request`, and replies once the change is stored.
    async fn submit(&self, request: LeaseRequest) -> Result<Response<wire::ChangeReply>, Rejection> {
        let lease = request.lease.clone();
        let accepted = self.writer.submit(request).await?;
        let observed = self.reader.index().lease(&LeaseNamespace::of(&lease));
        let settings = &self.reader.environment().settings;
        let uris = observed.revision(accepted.revision).map(|stored| hosts::of_group(&lease, stored.group(), settings));
        Ok(Response::new(wire::ChangeReply {
            lease: lease.to_string(),
            namespace: lease.namespace(),
            revision: accepted.revision,
            generation: saturating_u32(accepted.generation),
            changed: accepted.changed,
            warnings: accepted.warnings.into_iter().map(Into::into).collect(),
            uris: uris.unwrap_or_default(),
        }))
    }

    /// Adds an action to the lease's audit trail, if it has one that can be written now.
    async fn audit(&self, lease: LeaseId, action: OutsideAction, by: Attribution) {
        let request = LeaseRequest { id: new_request_id(), lease, command: LeaseCommand::Audit(action), by };
        let _ = tokio::time::timeout(AUDIT_DEADLINE, self.writer.submit(request)).await;
    }

    async fn migrate(&self, request: Request<wire::MigrateRequest>, what: Movable) -> Reply<wire::MigrateReply> {
        let by = ApiCaller::of(&request).because(&request.get_ref().reason);
        let wire::MigrateRequest { lease, names, .. } = request.into_inner();
        self.writer.migrate(self.reader.identify(&lease).await?, what, names, by).await?;
        Ok(Response::new(wire::MigrateReply {}))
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
            uris: Vec::new(),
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
            shutdown.is_cancelled().then(|| Err(Rejection::Unavailable("the daemon is shutting down".into()).into()))
        });
        Response::new(items.chain(notice.filter_map(std::future::ready)).boxed())
    }
}

#[tonic::async_trait]
impl wire::operator_server::Operator for OperatorService {
    type WatchStream = ReplyStream<wire::LeaseStatus>;
    type ListStream = ReplyStream<wire::LeaseStatus>;
    type WatchAllStream = ReplyStream<wire::LeaseUpdate>;
    type LogsStream = ReplyStream<wire::LogLine>;
    type EventsStream = ReplyStream<wire::Event>;
    type ExecStream = ReplyStream<wire::ExecOutput>;

    async fn deploy(&self, request: Request<wire::DeployRequest>) -> Reply<wire::ChangeReply> {
        let by = ApiCaller::of(&request).because(&request.get_ref().reason);
        let lease = request.get_ref().lease.clone();
        let submission = Submission::read(request.into_inner(), &self.reader).await?;
        match self.submit(self.lease_request(&lease, "", submission.command(), by).await?).await {
            Ok(reply) => Ok(reply),
            Err(rejection) => Err(submission.explain(rejection, &self.reader).await),
        }
    }

    async fn plan(&self, request: Request<wire::DeployRequest>) -> Reply<wire::PlanReply> {
        let by = ApiCaller::of(&request).because(&request.get_ref().reason);
        let lease = request.get_ref().lease.clone();
        let submission = Submission::read(request.into_inner(), &self.reader).await?;
        let request = self.lease_request(&lease, "", submission.command(), by).await?;
        let (change, preview) = match self.reader.preview(request).await {
            Ok(planned) => planned,
            Err(rejection) => return Err(submission.explain(rejection, &self.reader).await),
        };
        Ok(Response::new(wire::PlanReply {
            lease: change.spec.lease.to_string(),
            revision: change.spec.revision,
            operations: lease_messages::operations(preview),
            warnings: change.warnings.iter().map(|warning| Warning::from(warning).into()).collect(),
        }))
    }

    async fn status(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::LeaseStatus> {
        let describer = self.describer(&request);
        let name = request.get_ref().lease.trim();
        let status = match self.reader.find(name).await {
            Ok((namespace, observed)) => {
                let mut status = describer.status(&namespace, &observed).ok_or_else(|| not_found(&namespace))?;
                describer.add_refusal(&mut status, &namespace, &observed).await;
                status
            }
            Err(rejection) => describer.awaiting_manifest(&self.reader.awaiting_manifest(name).ok_or(rejection)?),
        };
        Ok(Response::new(status))
    }

    async fn watch(&self, request: Request<wire::LeaseRequest>) -> Reply<Self::WatchStream> {
        let (namespace, _) = self.reader.find(&request.get_ref().lease).await?;
        Ok(self.until_shutdown(lease_watches::of_one(self.describer(&request), namespace)))
    }

    async fn list(&self, request: Request<wire::ListRequest>) -> Reply<Self::ListStream> {
        let filter = lease_messages::filter(request.get_ref())?;
        self.reader.wait_until_synced().await?;
        let selection = self.reader.compute(move |reader, _| {
            let mut leases = reader.index().leases();
            leases.retain(|(_, observed)| filter.selects(observed));
            leases.sort_by_cached_key(|(namespace, observed)| (observed.id(), namespace.clone()));
            let mut awaiting = reader.awaiting_manifests();
            awaiting.retain(|id| filter.selects_awaiting(id));
            Ok((leases, awaiting))
        });
        let (leases, awaiting) = selection.await?;
        let describer = self.describer(&request);
        let awaiting: Vec<_> = awaiting.iter().map(|id| describer.awaiting_manifest(id)).collect();
        let statuses =
            leases.into_iter().filter_map(move |(namespace, observed)| describer.status(&namespace, &observed));
        Ok(Response::new(stream::iter(statuses.chain(awaiting).map(Ok)).boxed()))
    }

    async fn watch_all(&self, request: Request<wire::ListRequest>) -> Reply<Self::WatchAllStream> {
        let filter = lease_messages::filter(request.get_ref())?;
        self.reader.wait_until_synced().await?;
        Ok(self.until_shutdown(lease_watches::of_all(self.describer(&request), filter)))
    }

    async fn top(&self, request: Request<wire::TopRequest>) -> Reply<wire::TopReply> {
        self.reader.wait_until_synced().await?;
        Ok(Response::new(self.reader.compute(move |reader, _| top::reply(request.get_ref(), reader)).await?))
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
            let message = format!("the lease has no service {}; `leasehold status` lists them", quote(unknown));
            return Err(refusal(Code::NotFound, "NO_SUCH_SERVICE", &message));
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
        Ok(Response::new(self.describer(&request).history(require_record(&observed)?)))
    }

    async fn rollback(&self, request: Request<wire::RollbackRequest>) -> Reply<wire::ChangeReply> {
        let caller = ApiCaller::of(&request);
        let wire::RollbackRequest { lease, revision, request_id, reason } = request.into_inner();
        let command = LeaseCommand::Rollback { revision: if revision == 0 { None } else { Some(revision) } };
        Ok(self.submit(self.lease_request(&lease, &request_id, command, caller.because(&reason)).await?).await?)
    }

    async fn restart(&self, request: Request<wire::RestartRequest>) -> Reply<wire::ChangeReply> {
        let caller = ApiCaller::of(&request);
        let wire::RestartRequest { lease, services, no_pull, request_id, reason } = request.into_inner();
        let command =
            LeaseCommand::Restart { services: services.into_iter().map(ServiceName::new).collect(), pull: !no_pull };
        Ok(self.submit(self.lease_request(&lease, &request_id, command, caller.because(&reason)).await?).await?)
    }

    async fn suspend(&self, request: Request<wire::StopRequest>) -> Reply<wire::ChangeReply> {
        let by = ApiCaller::of(&request).actor.into();
        let wire::StopRequest { lease, reason, .. } = request.into_inner();
        Ok(self.submit(self.lease_request(&lease, "", LeaseCommand::Suspend { reason }, by).await?).await?)
    }

    async fn resume(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::ChangeReply> {
        let by = ApiCaller::of(&request).because(&request.get_ref().reason);
        Ok(self.submit(self.lease_request(&request.get_ref().lease, "", LeaseCommand::Resume, by).await?).await?)
    }

    async fn close(&self, request: Request<wire::StopRequest>) -> Reply<wire::ChangeReply> {
        let by = ApiCaller::of(&request).because(&request.get_ref().reason);
        let wire::StopRequest { lease, reason, force } = request.into_inner();
        audit::check_reason(&reason)?;
        let id = self.reader.identify(&lease).await?;
        let can_sign = self.reader.environment().settings.market.bidding == Bidding::On;
        let payment = payment::look_up(&self.reader, self.chain.as_deref(), &id).await;
        let observed = self.reader.index().lease(&LeaseNamespace::of(&id));
        let closing = payment.decide_close(&observed, can_sign, force)?;
        if closing != Closing::Here {
            self.writer.query_market(MarketQuery::Status(Some(MarketCommand::Close(id.clone())))).await?;
        }
        if let Closing::OnChain(open) = closing {
            self.audit(id, OutsideAction::CloseOnChain, by).await;
            return Ok(Response::new(self.closing_reply(open)));
        }
        let command = LeaseCommand::Close { reason, is_unpaid: payment.is_unpaid_after(&closing, &observed) };
        Ok(self.submit(LeaseRequest { id: new_request_id(), lease: id, command, by }).await?)
    }

    async fn get_manifest(&self, request: Request<wire::ManifestRequest>) -> Reply<wire::ManifestReply> {
        let wire::ManifestRequest { lease, revision } = request.into_inner();
        let (_, observed) = self.reader.find(&lease).await?;
        let record = require_record(&observed)?;
        let revision = if revision == 0 { record.spec.revision } else { revision };
        let stored = observed.require_revision(revision)?;
        Ok(Response::new(wire::ManifestReply {
            lease: record.spec.lease.to_string(),
            revision,
            version: stored.manifest.version().to_string(),
            manifest: stored.manifest.to_json(),
            group: stored.group().to_json(),
        }))
    }

    async fn exec(&self, request: Request<Streaming<wire::ExecInput>>) -> Reply<Self::ExecStream> {
        let caller = ApiCaller::of(&request);
        let mut input = request.into_inner();
        let start = input.message().await?.and_then(|first| first.start);
        let start = start.ok_or_else(|| Rejection::Invalid("the first message must have `start`".into()))?;
        audit::check_reason(&start.reason)?;
        let by = caller.because(&start.reason);
        let id = self.reader.identify(&start.lease).await?;
        let (namespace, observed) = self.reader.find(&id.to_string()).await?;
        let execution = Execution::new(start, &observed)?;
        // The command itself is left out, as its arguments may hold secrets.
        tracing::info!(%id, pod = execution.pod, caller = caller.actor.as_str(), "running a command in a pod");
        self.audit(id, OutsideAction::Exec, by).await;
        Ok(self.until_shutdown(execution.run(&self.kube, &namespace, input).await?))
    }

    async fn list_claims(&self, request: Request<wire::LeaseRequest>) -> Reply<wire::ClaimsReply> {
        self.reader.wait_until_synced().await?;
        let leases = match non_empty(&request.get_ref().lease) {
            Some(name) => vec![self.reader.find(name).await?],
            None => self.reader.index().leases(),
        };
        Ok(Response::new(self.reader.compute(move |_, _| Ok(claims::reply(&leases))).await?))
    }

    async fn migrate_hostnames(&self, request: Request<wire::MigrateRequest>) -> Reply<wire::MigrateReply> {
        self.migrate(request, Movable::Hostnames).await
    }

    async fn migrate_leased_ips(&self, request: Request<wire::MigrateRequest>) -> Reply<wire::MigrateReply> {
        self.migrate(request, Movable::Endpoints).await
    }

    async fn version(&self, _: Request<wire::VersionRequest>) -> Reply<wire::VersionReply> {
        let kubernetes = self.reader.kubernetes_version().await.map_err(|error| unavailable(&error))?;
        Ok(Response::new(wire::VersionReply {
            leasehold: env!("CARGO_PKG_VERSION").into(),
            kubernetes: kubernetes.unwrap_or_default().to_string(),
        }))
    }

    async fn settings(&self, _: Request<wire::SettingsRequest>) -> Reply<wire::SettingsReply> {
        self.reader.wait_until_synced().await?;
        let given = self.given_settings.iter().filter(|row| row.is_given()).cloned().map(Into::into).collect();
        let mut rows = self.given_settings.clone();
        sources::show_stored_levels(&mut rows, self.reader.tuning().unwrap_or_default().spec.levels);
        let settings = rows.into_iter().map(Into::into).collect();
        let in_cluster = self.reader.environment().settings.metadata.in_cluster;
        Ok(Response::new(wire::SettingsReply { settings, given, in_cluster }))
    }
}
