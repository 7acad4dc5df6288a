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
    client::proto::wire,
    daemon::reader::Reader,
    intake::{examine::examine, request::LeaseCommand},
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
}

impl Submission {
    /// Takes the document out of `request`, and checks it against what the request expects.
    pub async fn read(request: wire::DeployRequest, reader: &Reader) -> Result<Self, Status> {
        let wire::DeployRequest { document, group, expected_version, group_specs, .. } = request;
        let json = document.trim_start_matches('\u{feff}');
        let was_lone_group = json.trim_start().starts_with('{') && serde_json::from_str::<LoneGroup>(json).is_ok();
        let text = if was_lone_group { format!("[{json}]") } else { document };
        let submission = Self { text, group: non_empty(&group).map(Into::into), was_lone_group };
        if expected_version.is_empty() && group_specs.is_empty() {
            return Ok(submission);
        }
        let check = move |_: &_, _: &_| Ok(submission.check(&expected_version, &group_specs).map(|()| submission));
        reader.compute_on_input(check).await?
    }

    pub fn command(&self) -> LeaseCommand {
        LeaseCommand::deploy(self.text.clone(), self.group.clone())
    }

    fn check(&self, expected_version: &str, group_specs: &str) -> Result<(), Status> {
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
        if !group_specs.is_empty() {
            let group = manifest.group(self.group.as_deref()).map_err(|faults| self.faulty(faults))?;
            let specs = GroupSpecs::parse_one_or_more(group_specs)
                .map_err(|faults| Rejection::Invalid(format!("group_specs cannot be read: {faults}")))?;
            group.check_against(&specs).map_err(|faults| faulty_document("GROUP_SPEC_MISMATCH", &faults))?;
        }
        Ok(())
    }

    /// The status for the leader's `rejection`. That is only text, so a document's errors are found again here.
    pub async fn explain(self, rejection: Rejection, reader: &Reader) -> Status {
        if !matches!(rejection, Rejection::Invalid(_)) {
            return rejection.into();
        }
        let examined = reader.compute_on_input(move |_, settings| {
            let faults = Document::parse(self.text.as_bytes()).and_then(|document| {
                let group = document.manifest().group(self.group.as_deref())?;
                Refusal::unless_clean(examine(&document, [group], settings))
            });
            Ok(faults.err().map(|faults| self.faulty(faults)))
        });
        examined.await.ok().flatten().unwrap_or_else(|| rejection.into())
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
