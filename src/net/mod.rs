//! Networking that belongs to no single server or client: the HTTP client, the accept loop, TLS, bearer tokens, rate
//! limits and backoff.

pub(crate) mod accept;
pub(crate) mod address;
pub(crate) mod backoff;
pub(crate) mod bearer;
pub(crate) mod certificate_files;
pub(crate) mod dns;
pub(crate) mod http_client;
pub(crate) mod limits;
pub(crate) mod prometheus;
pub(crate) mod tls;
