//! The public keys with which the API server signs pods' tokens.

use data_encoding::BASE64URL_NOPAD;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents,
    UnparsedPublicKey,
};
use serde::Deserialize;
use serde_json::Value;

/// The first byte of a curve point that is given by both of its coordinates.
const UNCOMPRESSED_POINT: u8 = 4;

/// A JSON Web Key Set. Its keys are read one by one, so that one that we cannot use does not spoil the others.
#[derive(Deserialize)]
struct JwkSet {
    keys: Vec<Value>,
}

/// The fields of a JSON Web Key that we use. Numbers are in base64url.
#[derive(Deserialize)]
struct Jwk {
    kid: String,
    kty: String,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

/// One of the API server's signing keys.
#[derive(PartialEq)]
pub(super) struct ClusterKey {
    /// The id by which a token's header names it.
    pub id: String,
    material: KeyMaterial,
}

/// A public key, by the one algorithm that it is used with.
#[derive(PartialEq)]
enum KeyMaterial {
    Rs256 { modulus: Vec<u8>, exponent: Vec<u8> },
    Es256 { point: Vec<u8> },
    Es384 { point: Vec<u8> },
}

impl ClusterKey {
    /// Reads the keys that we can use from a JSON Web Key Set.
    pub fn read_set(set: &Value) -> Vec<Self> {
        let Ok(set) = JwkSet::deserialize(set) else { return Vec::new() };
        set.keys.iter().filter_map(Self::read).collect()
    }

    fn read(key: &Value) -> Option<Self> {
        let key = Jwk::deserialize(key).ok()?;
        let material = match (key.kty.as_str(), key.crv.as_deref()) {
            ("RSA", _) => KeyMaterial::Rs256 {
                modulus: decode(key.n.as_deref())?,
                exponent: decode(key.e.as_deref()).unwrap_or_default(),
            },
            ("EC", Some("P-256")) => KeyMaterial::Es256 { point: key.point()? },
            ("EC", Some("P-384")) => KeyMaterial::Es384 { point: key.point()? },
            _ => return None,
        };
        Some(Self { id: key.kid, material })
    }

    /// Whether this key has signed `message`. The key decides the algorithm: a token's own word for it is never used.
    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let verified = match &self.material {
            KeyMaterial::Rs256 { modulus, exponent } => RsaPublicKeyComponents { n: modulus, e: exponent }.verify(
                &RSA_PKCS1_2048_8192_SHA256,
                message,
                signature,
            ),
            KeyMaterial::Es256 { point } => {
                UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).verify(message, signature)
            }
            KeyMaterial::Es384 { point } => {
                UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point).verify(message, signature)
            }
        };
        verified.is_ok()
    }
}

impl Jwk {
    /// An elliptic curve key's point, as ring takes it.
    fn point(&self) -> Option<Vec<u8>> {
        Some([vec![UNCOMPRESSED_POINT], decode(self.x.as_deref())?, decode(self.y.as_deref())?].concat())
    }
}

fn decode(number: Option<&str>) -> Option<Vec<u8>> {
    BASE64URL_NOPAD.decode(number?.as_bytes()).ok()
}
