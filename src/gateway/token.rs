//! A JWT's claims. Reading one proves nothing until its signature is checked.

use data_encoding::BASE64URL_NOPAD;
use serde::Deserialize;

use super::{Refusal, grants::Grants};
use crate::lease::Address;

pub(super) const INVALID: Refusal = Refusal::Unauthenticated("JWT is invalid");
const INVALID_CLAIMS: Refusal = Refusal::BadCredentials("JWT has invalid claims");

#[derive(Deserialize)]
struct Payload {
    iss: String,
    #[expect(dead_code, reason = "it need only be present")]
    iat: f64,
    nbf: f64,
    exp: f64,
    version: String,
    leases: Grants,
}

pub(super) struct Claims {
    pub owner: Address,
    pub grants: Grants,
    /// In Unix seconds.
    valid: std::ops::Range<f64>,
}

impl Claims {
    pub fn read(token: &str) -> Result<Self, Refusal> {
        let [_, payload, _] = token.split('.').collect::<Vec<_>>()[..] else { return Err(INVALID) };
        let payload: serde_json::Value = BASE64URL_NOPAD
            .decode(payload.as_bytes())
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or(INVALID)?;
        let payload = Payload::deserialize(payload)
            .ok()
            .filter(|payload| payload.version == "v1" && payload.leases.is_well_formed());
        let payload = payload.ok_or(INVALID_CLAIMS)?;
        Ok(Self {
            owner: payload.iss.parse().map_err(|_| INVALID_CLAIMS)?,
            grants: payload.leases,
            valid: payload.nbf..payload.exp,
        })
    }

    pub fn check_time(&self, now: jiff::Timestamp) -> Result<(), Refusal> {
        match now.as_duration().as_secs_f64() {
            now if now >= self.valid.end => Err(Refusal::Unauthenticated("JWT is expired")),
            now if now < self.valid.start => Err(INVALID_CLAIMS),
            _ => Ok(()),
        }
    }
}
