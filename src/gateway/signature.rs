//! Verifies the two ways in which an account signs a JWT. No JWT library knows either.
//!
//! This file imports nothing of the crate, so that the live tests can run the corpus's vectors against it.

use data_encoding::{BASE64, BASE64URL_NOPAD};
use k256::ecdsa::{RecoveryId, Signature, VerifyingKey, signature::Verifier};
use serde_json::Value;

/// Whether `signer`, whose compressed secp256k1 key is `key`, has signed `token`.
pub fn is_signed(token: &str, signer: &str, key: &[u8]) -> bool {
    let Some((signed, signature)) = signed_text(token, signer) else { return false };
    let Ok(key) = VerifyingKey::from_sec1_bytes(key) else { return false };
    // This refuses a high s, as the chain does.
    key.verify(signed.as_bytes(), &signature).is_ok()
}

/// The compressed keys for which `token` would have a good signature. ECDSA lets them be computed from it.
pub fn possible_keys(token: &str, signer: &str) -> Vec<Vec<u8>> {
    let Some((signed, signature)) = signed_text(token, signer) else { return Vec::new() };
    let recover =
        |is_y_odd| VerifyingKey::recover_from_msg(signed.as_bytes(), &signature, RecoveryId::new(is_y_odd, false));
    [false, true].into_iter().flat_map(recover).map(|key| key.to_sec1_bytes().into()).collect()
}

/// The text that a token's signature is over, and that signature.
fn signed_text(token: &str, signer: &str) -> Option<(String, Signature)> {
    let (input, signature) = token.rsplit_once('.')?;
    let signed = match algorithm(input)?.as_str() {
        "ES256K" => input.to_owned(),
        "ES256KADR36" => wallet_document(input, signer),
        _ => return None,
    };
    let signature = BASE64URL_NOPAD.decode(signature.as_bytes()).ok()?;
    Some((signed, Signature::from_slice(&signature).ok()?))
}

/// The algorithm that a token's header names. `input` is the token without its signature.
fn algorithm(input: &str) -> Option<String> {
    let (header, _) = input.split_once('.')?;
    let header = BASE64URL_NOPAD.decode(header.as_bytes()).ok()?;
    let header: Value = serde_json::from_slice(&header).ok()?;
    header.get("alg")?.as_str().map(Into::into)
}

/// The document that a wallet signs when it is asked to sign `input` (Cosmos ADR 36).
pub fn wallet_document(input: &str, signer: &str) -> String {
    let data = BASE64.encode(input.as_bytes());
    let signer = Value::from(signer);
    format!(
        r#"{{"account_number":"0","chain_id":"","fee":{{"amount":[],"gas":"0"}},"memo":"","msgs":[{{"type":"sign/MsgSignData","value":{{"data":"{data}","signer":{signer}}}}}],"sequence":"0"}}"#
    )
}
