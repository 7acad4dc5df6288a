//! Reads a `DeployRequest`, and holds its document to the hash and the group specs that come with it.

use serde::{Deserialize, de::IgnoredAny};
use tonic::{Code, Status};

use super::refusal::{faulty_document, refusal};
use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal},
        json::non_empty,
        rejection::Rejection,
    },
    builder::hardware::OrderedHardware,
    client::proto::wire,
    daemon::reader::Reader,
    intake::{examine::examine, order, request::LeaseCommand},
    manifest::GroupSpecs,
    sdl::Document,
};

/// The keys by which the JSON of one of a manifest's groups is known. An SDL has no `name`.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only their presence is used")]
struct LoneGroup {
    name: IgnoredAny,
    services: Vec<IgnoredAny>,
}

/// A document that is to be deployed.
#[derive(Clone)]
pub(super) struct Submission {
    /// An SDL or a manifest.
    text: String,
    group: Option<String>,
    /// Whether it came as one group, which `text` has in brackets.
    was_lone_group: bool,
    /// What the group specs that came with it ask of the hardware.
    ordered: OrderedHardware,
}

impl Submission {
    /// Takes the document out of `request`, and checks it against what the request expects.
    pub async fn read(request: wire::DeployRequest, reader: &Reader) -> Result<Self, Status> {
        let wire::DeployRequest { document, group, expected_version, group_specs, .. } = request;
        let json = document.trim_start_matches('\u{feff}');
        let was_lone_group = json.trim_start().starts_with('{') && serde_json::from_str::<LoneGroup>(json).is_ok();
        let text = if was_lone_group { format!("[{json}]") } else { document };
        let group = non_empty(&group).map(Into::into);
        let submission = Self { text, group, was_lone_group, ordered: OrderedHardware::default() };
        if expected_version.is_empty() && group_specs.is_empty() {
            return Ok(submission);
        }
        let check = move |_: &_, _: &_| {
            let checked = submission.check(&expected_version, &group_specs);
            Ok(checked.map(|ordered| Self { ordered, ..submission }))
        };
        reader.compute_on_input(check).await?
    }

    pub fn command(&self) -> LeaseCommand {
        LeaseCommand::Deploy {
            document: self.text.clone(),
            group: self.group.clone(),
            on_chain: false,
            ordered: self.ordered.clone(),
        }
    }

    /// Holds the document to `expected_version` and to `group_specs`, of which either may be empty. Gives what the specs ask
    /// of the hardware.
    fn check(&self, expected_version: &str, group_specs: &str) -> Result<OrderedHardware, Status> {
        let document = Document::parse(self.text.as_bytes()).map_err(|faults| self.faulty(faults))?;
        let manifest = document.manifest();
        let version = manifest.version().to_string();
        if !expected_version.is_empty() && !expected_version.trim().eq_ignore_ascii_case(&version) {
            let fix = if self.was_lone_group {
                "if the deployment has several groups, send the whole manifest"
            } else {
                "send the manifest that the deployment has on chain, and its hash in hex"
            };
            let message = format!("the manifest's hash is {version}, which is not the expected one; {fix}");
            return Err(refusal(Code::InvalidArgument, "VERSION_MISMATCH", &message));
        }
        if group_specs.is_empty() {
            return Ok(OrderedHardware::default());
        }
        let group = manifest.group(self.group.as_deref()).map_err(|faults| self.faulty(faults))?;
        let specs = GroupSpecs::parse_one_or_more(group_specs)
            .map_err(|faults| Rejection::Invalid(format!("group_specs cannot be read: {faults}")))?;
        let mismatch = |faults: Refusal| faulty_document("GROUP_SPEC_MISMATCH", &faults);
        group.check_against(&specs).map_err(mismatch)?;
        order::ordered_hardware(group, &specs).map_err(mismatch)
    }

    /// The status for the leader's `rejection`, with each of the document's errors at its place.
    pub async fn explain(self, rejection: Rejection, reader: &Reader) -> Status {
        match rejection {
            Rejection::FaultyFile(faults) => self.faulty(faults),
            // Another replica's rejection is only text.
            Rejection::Invalid(_) => self.find_faults(reader).await.unwrap_or_else(|| rejection.into()),
            other => other.into(),
        }
    }

    /// Reads the document, and gives the status for its errors if it has any.
    async fn find_faults(self, reader: &Reader) -> Option<Status> {
        let examined = reader.compute_on_input(move |_, settings| {
            let faults = Document::parse(self.text.as_bytes()).and_then(|document| {
                let group = document.manifest().group(self.group.as_deref())?;
                Refusal::unless_clean(examine(&document, [group], settings))
            });
            Ok(faults.err().map(|faults| self.faulty(faults)))
        });
        examined.await.ok().flatten()
    }

    /// The status for `faults` in the document, each at its place in the text that was sent.
    fn faulty(&self, Refusal(mut faults): Refusal) -> Status {
        let is_after_bracket = |fault: &&mut Diagnostic| self.was_lone_group && fault.line == Some(1);
        for fault in faults.iter_mut().filter(is_after_bracket) {
            fault.column = fault.column.map(|column| column.saturating_sub(1).max(1));
        }
        faulty_document("INVALID", &Refusal(faults))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tonic_types::StatusExt;

    use super::*;
    use crate::{
        cluster::in_memory::ApiServer,
        daemon::in_memory::Replica,
        sdl::sample::{sdl, sdl_with_attributes},
        simulator::instant::World,
    };

    /// Reads a request with the manifest of the SDL `deployed`, and the group specs of the SDL `ordered`.
    async fn read(deployed: &str, ordered: &str) -> Result<Submission, Status> {
        let request = wire::DeployRequest {
            document: Document::parse(deployed.as_bytes()).unwrap().manifest().to_json(),
            group_specs: Document::parse(ordered.as_bytes()).unwrap().group_specs().unwrap().to_json(),
            ..wire::DeployRequest::default()
        };
        let replica = Replica::start(&ApiServer::default(), &[]).await;
        Submission::read(request, &replica.daemon.reader).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_runs_in_the_tee_that_only_its_group_spec_asks_for() {
        let file = sdl_with_attributes(&json!({"web": {}}), &json!({"tee/type": "cpu"}));
        let command = read(&file, &file).await.unwrap().command();
        let mut world = World::new(&[("attestation-sidecar-image", "sidecar")]);
        world.accept(command).unwrap();
        assert_eq!(world.observed.revision(1).unwrap().group().tee_type(), Some("cpu"));
    }

    #[tokio::test(start_paused = true)]
    async fn the_leader_lists_a_files_errors_as_a_follower_does_without_reading_it_again() {
        let replica = Replica::start(&ApiServer::default(), &[]).await;
        let reader = &replica.daemon.reader;
        let submit = |document| Submission::read(wire::DeployRequest { document, ..Default::default() }, reader);
        let faulty = submit(sdl(&json!({"web": {"count": 0}}))).await.unwrap();
        let rejection = World::new(&[]).accept(faulty.command()).err().unwrap();

        let on_follower = faulty.explain(Rejection::Invalid(rejection.to_string()), reader).await;
        // A second reading of this file would find no error.
        let sound = submit(sdl(&json!({"web": {}}))).await.unwrap();
        let on_leader = sound.explain(rejection.clone(), reader).await;
        assert_eq!((on_leader.message(), on_leader.details()), (on_follower.message(), on_follower.details()));
        assert_ne!(on_leader.details(), Status::from(rejection).details());
    }

    #[tokio::test(start_paused = true)]
    async fn a_tee_that_the_group_spec_lacks_is_refused() {
        let confidential = sdl(&json!({"web": {"params": {"tee": "cpu"}}}));
        assert!(read(&confidential, &confidential).await.is_ok());
        let status = read(&confidential, &sdl(&json!({"web": {}}))).await.err().unwrap();
        assert_eq!(status.get_details_error_info().unwrap().reason, "GROUP_SPEC_MISMATCH");
        assert!(status.message().contains("its order has no `tee/type`"), "{status}");
    }
}
