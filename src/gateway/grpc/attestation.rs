//! Converts between the gRPC messages about a quote and the JSON of the attestation sidecar.

use axum::body::Bytes;
use serde::Deserialize;
use serde_json::json;

use crate::{chain::wire::akash::provider::lease::v1 as wire, gateway::error::GatewayError};

/// A sidecar's reply. Its evidence is base64 text, which is passed on as it is.
#[derive(Deserialize)]
struct SidecarReply {
    report: String,
    #[serde(default)]
    cert_chain: String,
    tee_platform: String,
    #[serde(default)]
    auxblob: String,
    gpu_reports: Option<Vec<GpuReport>>,
    #[serde(default)]
    tls_bound: bool,
}

#[derive(Deserialize)]
struct GpuReport {
    device_index: u32,
    report: String,
}

pub(super) fn request_json(request: &wire::AttestationQuoteRequest) -> Bytes {
    json!({"nonce": request.nonce, "bind_tls": request.bind_tls}).to_string().into()
}

pub(super) fn reply(json: &[u8]) -> Result<wire::AttestationQuoteResponse, GatewayError> {
    let SidecarReply { report, cert_chain, tee_platform, auxblob, gpu_reports, tls_bound } =
        serde_json::from_slice(json).map_err(|_| GatewayError::NoQuote("the sidecar's reply is no quote".into()))?;
    let gpu_reports = gpu_reports.into_iter().flatten();
    let gpu_reports = gpu_reports
        .map(|GpuReport { device_index, report }| wire::AttestationGpuReport { device_index, report })
        .collect();
    Ok(wire::AttestationQuoteResponse { report, cert_chain, tee_platform, auxblob, gpu_reports, tls_bound })
}
