//! Reads the claims of a tenant's JWT. They prove nothing until the token's signature is checked.

use data_encoding::BASE64URL_NOPAD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{error::CredentialsError, grants::Grants};
use crate::lease::Address;

/// How many seconds a token's issuer's clock may be ahead of ours. Console makes tokens that begin at that very second.
const CLOCK_LEEWAY_SECONDS: f64 = 10.0;

/// The claims as a token writes them.
#[derive(Deserialize)]
struct TenantPayload {
    iss: String,
    #[expect(dead_code, reason = "it need only be present")]
    iat: f64,
    nbf: f64,
    exp: f64,
    version: String,
    leases: Grants,
}

/// What a tenant's token claims. Times are Unix seconds.
pub(super) struct TenantClaims {
    pub owner: Address,
    pub grants: Grants,
    not_before: f64,
    expires: f64,
}

impl TenantClaims {
    /// Decodes a token and checks the form of its claims, but neither its signature nor its times.
    pub fn read(token: &str) -> Result<Self, CredentialsError> {
        let payload = decode_payload(token).ok_or(CredentialsError::InvalidToken)?;
        let payload = TenantPayload::deserialize(payload).map_err(|_| CredentialsError::InvalidClaims)?;
        if payload.version != "v1" || !payload.leases.is_well_formed() {
            return Err(CredentialsError::InvalidClaims);
        }
        Ok(Self {
            owner: payload.iss.parse().map_err(|_| CredentialsError::InvalidClaims)?,
            grants: payload.leases,
            not_before: payload.nbf,
            expires: payload.exp,
        })
    }

    /// Checks that the token is valid at `now`. Its start has some leeway, and its end has none.
    pub fn check_time(&self, now: Timestamp) -> Result<(), CredentialsError> {
        let now = now.as_duration().as_secs_f64();
        if now >= self.expires {
            return Err(CredentialsError::ExpiredToken);
        }
        if now + CLOCK_LEEWAY_SECONDS < self.not_before {
            return Err(CredentialsError::InvalidClaims);
        }
        Ok(())
    }
}

/// The JSON in the second of a token's three parts.
fn decode_payload(token: &str) -> Option<Value> {
    let parts: Vec<&str> = token.split('.').collect();
    let [_, payload, _] = parts[..] else { return None };
    let json = BASE64URL_NOPAD.decode(payload.as_bytes()).ok()?;
    serde_json::from_slice(&json).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::LeaseId;

    #[test]
    fn a_token_may_begin_ten_seconds_from_now_and_ends_when_it_says() {
        let owner = LeaseId::example().owner().clone();
        let claims = TenantClaims { owner, grants: Grants::FULL, not_before: 1000.0, expires: 1030.0 };
        let verdicts = [989, 990, 1029, 1030].map(|second| claims.check_time(Timestamp::from_second(second).unwrap()));
        assert_eq!(
            verdicts,
            [Err(CredentialsError::InvalidClaims), Ok(()), Ok(()), Err(CredentialsError::ExpiredToken)]
        );
    }
}
