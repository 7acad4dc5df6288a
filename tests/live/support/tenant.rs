//! A tenant's account, tokens and certificates.

use std::path::Path;

use data_encoding::BASE64URL_NOPAD;
use k256::{
    NonZeroScalar,
    ecdsa::{Signature, SigningKey, signature::Signer},
};
use leasehold::LeaseId;
use ring::{hmac, pbkdf2};
use ripemd::{Digest, Ripemd160};
use serde_json::{Value, json};
use sha2::Sha256;

use super::{
    PROVIDER,
    chain::Chain,
    corpus,
    gateway::Auth,
    process::{leasehold, run},
    unique,
};
use crate::signature::wallet_document;

/// An account with its private key. [`Chain::tenant`] makes one that the chain knows.
pub struct Tenant {
    key: SigningKey,
    pub address: String,
}

/// The time in Unix seconds, as tokens have it.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// The public key, in compressed SEC 1 form.
fn compressed(key: &SigningKey) -> Vec<u8> {
    key.verifying_key().to_sec1_bytes().into()
}

impl Tenant {
    pub fn new() -> Self {
        Self::seeded(&unique().to_string())
    }

    /// Makes the account whose private key is the SHA-256 of `seed`.
    pub fn seeded(seed: &str) -> Self {
        Self::with_key(SigningKey::from_slice(&Sha256::digest(seed)).unwrap())
    }

    fn with_key(key: SigningKey) -> Self {
        let hash = Ripemd160::digest(Sha256::digest(compressed(&key)));
        Self { address: bech32::encode::<bech32::Bech32>(bech32::Hrp::parse("akash").unwrap(), &hash).unwrap(), key }
    }

    /// The first account of the corpus's public test mnemonic, by BIP 39 and BIP 32.
    pub fn of_the_corpus() -> Self {
        const HARDENED: u32 = 1 << 31;
        let mnemonic = std::fs::read_to_string(corpus().join("jwt/mnemonic")).unwrap();
        let mut seed = [0; 64];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA512,
            2048.try_into().unwrap(),
            b"mnemonic",
            mnemonic.trim().as_bytes(),
            &mut seed,
        );
        let derive = |code: &[u8], data: &[u8]| {
            let both = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, code), data);
            (SigningKey::from_slice(&both.as_ref()[..32]).unwrap(), both.as_ref()[32..].to_vec())
        };
        let (mut key, mut code) = derive(b"Bitcoin seed", &seed);
        for index in [HARDENED + 44, HARDENED + 118, HARDENED, 0, 0] {
            let parent = if index >= HARDENED { [&[0], &key.to_bytes()[..]].concat() } else { compressed(&key) };
            let (tweak, next_code) = derive(&code, &[&parent, &index.to_be_bytes()[..]].concat());
            key = NonZeroScalar::new(**tweak.as_nonzero_scalar() + **key.as_nonzero_scalar()).unwrap().into();
            code = next_code;
        }
        Self::with_key(key)
    }

    pub fn public_key(&self) -> Vec<u8> {
        compressed(&self.key)
    }

    /// A fresh lease id of this tenant with [`PROVIDER`].
    pub fn lease_id(&self) -> LeaseId {
        format!("{}/{}/1/1/{PROVIDER}", self.address, unique()).parse().unwrap()
    }

    /// Signs `claims` as a JWT. `algorithm` is `ES256K`, or `ES256KADR36` as a browser wallet signs.
    pub fn sign(&self, algorithm: &str, claims: &Value) -> String {
        let input = [&json!({"alg": algorithm, "typ": "JWT"}), claims]
            .map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes()))
            .join(".");
        let signed = if algorithm == "ES256K" { input.clone() } else { wallet_document(&input, &self.address) };
        let signature: Signature = self.key.sign(signed.as_bytes());
        format!("{input}.{}", BASE64URL_NOPAD.encode(&signature.to_bytes()))
    }

    /// The claims of a token that is valid for 15 minutes, and grants the access in `leases`.
    pub fn claims(&self, leases: &Value) -> Value {
        json!({"iss": self.address, "iat": now(), "nbf": now(), "exp": now() + 900, "version": "v1", "leases": leases})
    }

    /// A token that grants the access in `leases`.
    pub fn token(&self, leases: &Value) -> Auth {
        Auth::Token(self.sign("ES256K", &self.claims(leases)))
    }

    /// A token that grants full access to all of this tenant's leases.
    pub fn full_token(&self) -> Auth {
        self.token(&json!({"access": "full"}))
    }

    /// Makes a client certificate, and puts it on `chain` in this `state`.
    pub fn certificate(&self, chain: &Chain, state: &'static str) -> Auth {
        publish_certificate(&self.address, chain, state)
    }
}

/// Makes a certificate of `owner`'s with `leasehold cert`, and puts it on `chain` from its transaction.
pub fn publish_certificate(owner: &str, chain: &Chain, state: &'static str) -> Auth {
    let directory = tempfile::tempdir().unwrap();
    let made = run(
        leasehold()
            .args(["cert", "--host", "provider.test", "-o", "json", "--provider", owner, "--directory"])
            .arg(directory.path()),
        "",
    );
    let made: Value = serde_json::from_str(&made.ok()).unwrap();
    let read = |file: &str| std::fs::read_to_string(made[file].as_str().unwrap()).unwrap();
    let certificate = read("certificate");
    let key = read("key");
    let transaction = read("transaction");
    let message = serde_json::from_str::<Value>(&transaction).unwrap()["body"]["messages"][0].take();
    let published =
        String::from_utf8(data_encoding::BASE64.decode(message["cert"].as_str().unwrap().as_bytes()).unwrap()).unwrap();
    chain.ledger().certificates.insert(
        (message["owner"].as_str().unwrap().into(), made["serial"].as_str().unwrap().into()),
        (published, state),
    );
    Auth::Certificate(certificate, key)
}

/// Makes a certificate of the provider's that is valid on `chain`, saves it in `directory`, and gives the daemon's flags.
pub fn provider_certificate_flags(chain: &Chain, directory: &Path) -> String {
    let Auth::Certificate(certificate, key) = publish_certificate(PROVIDER, chain, "valid") else { unreachable!() };
    let [certificate, key] = [("chain.crt", certificate), ("chain.key", key)].map(|(name, pem)| {
        std::fs::write(directory.join(name), pem).unwrap();
        directory.join(name).display().to_string()
    });
    format!("--gateway-chain-cert {certificate} --gateway-chain-key {key}")
}
