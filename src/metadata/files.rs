//! `/v1/files`: all that the sidecar of a policy's `files` writes, in one reply. So a pod holds one request open and not
//! nine, and its files are from one state of the lease.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    answer::{EncodedAnswer, etag_of},
    documents::exports::Exports,
    error::MetadataError,
    query::Question,
    routes::Route,
    snapshot::LeaseSnapshot,
};
use crate::{
    manifest::metadata_files::{DOCUMENTS, ENV_FILE, IDENTITY_FILE},
    observed::pod::Pod,
};

/// Answers the `question` of `pod`. A document that cannot be had yet is left out, and so is a `token` that cannot.
pub(super) fn answer(
    question: &Question,
    snapshot: &LeaseSnapshot,
    pod: &Pod,
    token: Option<&str>,
) -> Result<EncodedAnswer, MetadataError> {
    let exports = Exports::of(snapshot.documents()?, &snapshot.observed, pod, &question.peers)?;
    let mut answers = BTreeMap::from([(ENV_FILE.to_owned(), EncodedAnswer::of(&exports.lines().into()))]);
    answers.extend(token.map(|token| (IDENTITY_FILE.into(), EncodedAnswer::of(&token.into()))));
    for name in DOCUMENTS {
        let document = Route::named(name).and_then(|route| snapshot.answer(&Question::new(route, pod), pod).ok());
        answers.extend(document.map(|document| (format!("{name}.json"), document)));
    }

    let etags: Vec<&[u8]> = answers.values().map(|answer| answer.etag.as_bytes()).collect();
    let files: BTreeMap<_, _> = answers.iter().map(|(name, answer)| (name, answer.text())).collect();
    let variables: BTreeMap<_, _> = exports.variables.into_iter().collect();
    let whole = json!({"files": files, "variables": variables, "members": exports.members});
    Ok(EncodedAnswer { body: format!("{whole}\n").into(), is_json: true, etag: etag_of(&etags.concat()) })
}
