//! Networking that belongs to no single server or client: HTTP requests, the accept loop and rate limits.

pub(crate) mod accept;
pub(crate) mod backoff;
pub(crate) mod bearer;
pub(crate) mod http_client;
pub(crate) mod limits;
pub(crate) mod tls;
