//! What a node's HTTP statuses mean.

use http::{Method, StatusCode};
use serde_json::Value;

use crate::{
    base::json::{at, text_at},
    net::http_client::HttpClient,
};

const MAX_MESSAGE: usize = 400;
/// gRPC's code, which a node puts in its JSON errors.
const NOT_FOUND: u32 = 5;

#[derive(Clone)]
pub(super) struct Http(pub HttpClient);

pub(super) fn one_line(words: &str) -> String {
    words.chars().filter(|c| !c.is_control()).take(MAX_MESSAGE).collect()
}

fn message(error: Option<&Value>) -> String {
    one_line(error.and_then(|error| text_at(error, &["message"])).unwrap_or_default())
}

fn fault(status: StatusCode, error: Option<&Value>) -> String {
    match status {
        StatusCode::NOT_IMPLEMENTED => {
            "it does not serve this API; see chain-market-version and chain-deployment-version".into()
        }
        StatusCode::OK => "its reply is not JSON; the address must be that of a node's REST API, not its RPC".into(),
        _ => format!("it answered {status} {}", message(error)).trim_end().into(),
    }
}

impl Http {
    /// `None` only if the node itself says that there is no such thing. A proxy's 404 is an error.
    pub async fn get(&self, url: &str) -> Result<Option<Value>, String> {
        match self.0.exchange(Method::GET, url, String::new()).await? {
            (StatusCode::OK, Some(reply)) => Ok(Some(reply)),
            (StatusCode::NOT_FOUND, Some(error)) if *at(&error, &["code"]) == NOT_FOUND => Ok(None),
            (status, error) => Err(fault(status, error.as_ref())),
        }
    }

    /// The inner error is the node's own refusal of what was sent.
    pub async fn post(&self, url: &str, body: &Value) -> Result<Result<Value, String>, String> {
        let (status, reply) = self.0.exchange(Method::POST, url, body.to_string()).await?;
        match (status.as_u16(), reply) {
            (200, Some(reply)) => Ok(Ok(reply)),
            (400 | 404 | 500, Some(error)) if at(&error, &["code"]).is_u64() => Ok(Err(message(Some(&error)))),
            (_, error) => Err(fault(status, error.as_ref())),
        }
    }
}
