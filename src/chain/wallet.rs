//! The provider's key. Every buffer of ours that holds it is wiped, and no error quotes a file.

use std::{fs::File, io::Read};

use argon2::{Algorithm, Argon2, Params, Version};
use crypto_secretbox::{KeyInit, XSalsa20Poly1305, aead::Aead};
use data_encoding::{BASE64, HEXUPPER_PERMISSIVE};
use k256::ecdsa::{Signature, SigningKey, signature::Signer};
use ring::aead;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{base::document::text, lease::Address, settings::market::MarketSettings};

const ARMOR: &str = "-----BEGIN TENDERMINT PRIVATE KEY-----";
/// Amino's tag and length of a secp256k1 key.
const KEY_PREFIX: [u8; 5] = [0xe1, 0xb0, 0xf7, 0x9b, 0x20];
const MAX_FILE_BYTES: usize = 4096;
/// A mnemonic's accounts that are tried. Wallets hand them out in turn.
const ACCOUNTS: u32 = 20;

type Secret = Zeroizing<Vec<u8>>;

/// The key wipes itself when dropped.
pub(crate) struct Wallet(SigningKey);

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum WalletError {
    #[error("cannot read {0}: {1}")]
    Unreadable(String, String),
    #[error("wallet-key-file holds neither a valid BIP-39 mnemonic nor an armored key; `akash keys export` writes one")]
    NoKey,
    #[error("the armored key in wallet-key-file is damaged; export it again")]
    Damaged,
    #[error("the key in wallet-key-file is encrypted: set wallet-password-file")]
    NoPassword,
    #[error("wallet-password-file does not open the key in wallet-key-file")]
    WrongPassword,
    #[error("the key in wallet-key-file is that of {0}, and provider is {1}; correct one of the two")]
    OtherAccount(String, Address),
}

fn read(path: &str) -> Result<Zeroizing<String>, WalletError> {
    let unreadable = |cause: &dyn std::fmt::Display| WalletError::Unreadable(path.into(), cause.to_string());
    // Large enough never to be moved, which would leave a copy.
    let mut bytes = Secret::new(Vec::with_capacity(2 * MAX_FILE_BYTES));
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    let text = text::decode(&bytes).ok().filter(|_| bytes.len() <= MAX_FILE_BYTES);
    text.map(Zeroizing::new).ok_or_else(|| unreadable(&"it is not text of up to 4 KiB"))
}

fn open_argon2(password: &str, salt: &[u8], sealed: &[u8]) -> Option<Secret> {
    let (mut key, mut opened) = (Zeroizing::new([0; 32]), Secret::new(sealed.into()));
    let hasher = Argon2::new(Algorithm::Argon2id, Version::V0x13, Params::new(64 << 10, 1, 4, Some(32)).ok()?);
    hasher.hash_password_into(password.as_bytes(), salt, &mut *key).ok()?;
    let cipher = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::CHACHA20_POLY1305, &*key).ok()?);
    let length =
        cipher.open_in_place(aead::Nonce::assume_unique_for_key([0; 12]), aead::Aad::empty(), &mut opened).ok()?.len();
    opened.truncate(length);
    Some(opened)
}

fn open_bcrypt(password: &str, salt: &[u8], sealed: &[u8]) -> Option<Secret> {
    let hash = Zeroizing::new(
        bcrypt::hash_with_salt(password, 12, salt.try_into().ok()?).ok()?.format_for_version(bcrypt::Version::TwoA),
    );
    let key = Zeroizing::new(<[u8; 32]>::from(Sha256::digest(hash.as_bytes())));
    let (nonce, sealed) = sealed.split_first_chunk::<24>()?;
    XSalsa20Poly1305::new_from_slice(&*key).ok()?.decrypt(nonce.into(), sealed).ok().map(Secret::new)
}

impl Wallet {
    pub fn open(settings: &MarketSettings, provider: &Address) -> Result<Self, WalletError> {
        let text = read(&settings.key_file)?;
        let is_provider = |wallet: &Self| wallet.address().as_ref() == Some(provider);
        let wallet = match text.split_once(ARMOR) {
            Some(_) if settings.password_file.is_empty() => return Err(WalletError::NoPassword),
            Some((_, armored)) => Self::from_armor(armored, read(&settings.password_file)?.trim())?,
            None => {
                let mut accounts = (0..ACCOUNTS).map_while(|index| Self::from_mnemonic(&text, index));
                accounts.find(is_provider).or_else(|| Self::from_mnemonic(&text, 0)).ok_or(WalletError::NoKey)?
            }
        };
        let address = wallet.address().map(|address| address.to_string()).unwrap_or_default();
        Some(wallet).filter(is_provider).ok_or_else(|| WalletError::OtherAccount(address, provider.clone()))
    }

    pub(super) fn from_mnemonic(words: &str, index: u32) -> Option<Self> {
        let seed = Zeroizing::new(bip39::Mnemonic::parse_normalized(words).ok()?.to_seed_normalized(""));
        let derived = bip32::XPrv::derive_from_path(&*seed, &format!("m/44'/118'/0'/0/{index}").parse().ok()?).ok()?;
        Some(Self(derived.private_key().clone()))
    }

    /// `armored` follows the first line.
    fn from_armor(armored: &str, password: &str) -> Result<Self, WalletError> {
        let lines = || armored.lines().map(str::trim).take_while(|line| !line.starts_with("-----"));
        let header = |name| lines().find_map(|line| Some(line.strip_prefix(name)?.trim())).ok_or(WalletError::Damaged);
        // The line that starts with `=` is a checksum, and the cipher has a better one.
        let body: String = lines().filter(|line| !line.contains(':') && !line.starts_with('=')).collect();
        let sealed = BASE64.decode(body.as_bytes()).map_err(|_| WalletError::Damaged)?;
        let salt = HEXUPPER_PERMISSIVE.decode(header("salt:")?.as_bytes()).map_err(|_| WalletError::Damaged)?;
        let opened = match header("kdf:")? {
            "argon2" => open_argon2(password, &salt, &sealed),
            "bcrypt" => open_bcrypt(password, &salt, &sealed),
            _ => return Err(WalletError::Damaged),
        };
        let opened = opened.ok_or(WalletError::WrongPassword)?;
        opened
            .strip_prefix(&KEY_PREFIX)
            .and_then(|key| SigningKey::from_slice(key).ok())
            .map(Self)
            .ok_or(WalletError::Damaged)
    }

    /// Compressed.
    pub fn public_key(&self) -> Vec<u8> {
        self.0.verifying_key().to_sec1_bytes().into()
    }

    fn address(&self) -> Option<Address> {
        Address::of_key(&self.public_key())
    }

    /// Over the SHA-256 of `document`: r, then a low s.
    pub fn sign(&self, document: &[u8]) -> Vec<u8> {
        Signer::<Signature>::sign(&self.0, document).to_bytes().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(key: impl AsRef<[u8]>, password: Option<&str>, provider: &Address) -> Result<(), WalletError> {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, content: &[u8]| {
            std::fs::write(directory.path().join(name), content).unwrap();
            directory.path().join(name).display().to_string()
        };
        let password_file = password.map(|password| write("password", password.as_bytes())).unwrap_or_default();
        Wallet::open(
            &MarketSettings { key_file: write("key", key.as_ref()), password_file, ..MarketSettings::default() },
            provider,
        )
        .map(drop)
    }

    /// `EncryptArmorPrivKey` of the Cosmos SDK's Go module made the two files: 0.53.5 and 0.47.17.
    #[test]
    fn armored_keys_of_both_kinds_open() {
        let own = Wallet(SigningKey::from_slice(&Sha256::digest("leasehold test key")).unwrap()).address().unwrap();
        for file in [include_str!("fixtures/argon2.txt"), include_str!("fixtures/bcrypt.txt")] {
            assert_eq!(
                open(format!("\u{feff}{}", file.replace('\n', "\r\n")), Some("correct horse\r\n"), &own),
                Ok(())
            );
            assert_eq!(open(file, Some("wrong"), &own), Err(WalletError::WrongPassword));
            assert_eq!(open(file, None, &own), Err(WalletError::NoPassword));
            assert_eq!(open(file.replace("kdf", "x"), Some("x"), &own), Err(WalletError::Damaged));
        }
    }

    #[test]
    fn a_mnemonic_must_be_valid_and_the_providers() {
        let words = format!("{}about", "abandon ".repeat(11));
        let second = Wallet::from_mnemonic(&words, 1).unwrap().address().unwrap();
        assert_eq!(open(words.replace(' ', "\r\n") + "\n", None, &second), Ok(()));
        assert_eq!(open(words.replace("about", "above"), None, &second), Err(WalletError::NoKey));
        assert!(matches!(open([0xff; 9], None, &second), Err(WalletError::Unreadable(..))));
        let refusal = open(&words, None, crate::LeaseId::example().provider()).unwrap_err().to_string();
        assert!(
            refusal.contains("is that of akash19rl4cm2hmr8afy4kldpxz3fka4jguq0a") && !refusal.contains("abandon"),
            "{refusal}"
        );
    }
}
