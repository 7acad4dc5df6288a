//! The two ways in which an account signs a JWT. It imports nothing of the crate, so that the corpus's vectors can
//! be run against this very file.

use data_encoding::{BASE64, BASE64URL_NOPAD};
use k256::ecdsa::{Signature, VerifyingKey, signature::Verifier};
use serde_json::Value;

/// Whether `signer`, whose compressed secp256k1 key is `key`, has signed `token`.
pub fn is_signed(token: &str, signer: &str, key: &[u8]) -> bool {
    let verify = || {
        let (input, signature) = token.rsplit_once('.')?;
        let header: Value =
            serde_json::from_slice(&BASE64URL_NOPAD.decode(input.split_once('.')?.0.as_bytes()).ok()?).ok()?;
        let signed = match header.get("alg")?.as_str()? {
            "ES256K" => input.to_owned(),
            "ES256KADR36" => wallet_document(input, signer),
            _ => return None,
        };
        let signature = Signature::from_slice(&BASE64URL_NOPAD.decode(signature.as_bytes()).ok()?).ok()?;
        // It refuses a high s, as the chain does.
        VerifyingKey::from_sec1_bytes(key).ok()?.verify(signed.as_bytes(), &signature).ok()
    };
    verify().is_some()
}

/// What a wallet signs when it is asked to sign `input` (Cosmos ADR 36).
pub fn wallet_document(input: &str, signer: &str) -> String {
    let (data, signer) = (BASE64.encode(input.as_bytes()), Value::from(signer));
    format!(
        r#"{{"account_number":"0","chain_id":"","fee":{{"amount":[],"gas":"0"}},"memo":"","msgs":[{{"type":"sign/MsgSignData","value":{{"data":"{data}","signer":{signer}}}}}],"sequence":"0"}}"#
    )
}
