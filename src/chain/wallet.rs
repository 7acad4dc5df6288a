//! The provider's key. Every buffer of ours that holds it is wiped, and no error quotes a file.

use std::{
    fs::File,
    io::{self, Read},
};

use argon2::{Algorithm, Argon2, Params, Version};
use crypto_secretbox::{KeyInit, XSalsa20Poly1305, aead::Aead};
use data_encoding::{BASE64, HEXUPPER_PERMISSIVE};
use k256::ecdsa::{Signature, SigningKey, signature::Signer};
use ring::{
    aead,
    rand::{SecureRandom, SystemRandom},
};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{base::document::text, lease::Address, settings::market::MarketSettings};

/// The first line of a key that `akash keys export` has written.
const ARMOR: &str = "-----BEGIN TENDERMINT PRIVATE KEY-----";
/// Amino's tag and length of a secp256k1 key.
const KEY_PREFIX: [u8; 5] = [0xe1, 0xb0, 0xf7, 0x9b, 0x20];
const MAX_FILE_BYTES: usize = 4096;
/// How many of a mnemonic's accounts are tried. Wallets hand them out in turn.
const MAX_ACCOUNTS: u32 = 20;

/// Bytes that are wiped when dropped.
type SecretBytes = Zeroizing<Vec<u8>>;

/// The key that signs the provider's transactions. It wipes itself when dropped.
pub(crate) struct Wallet(SigningKey);

/// Why the provider's key cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum WalletError {
    #[error("cannot read {0}: {1}")]
    Unreadable(String, #[source] SecretFileError),
    #[error("wallet-key-file holds neither a valid BIP-39 mnemonic nor an armored key; `akash keys export` writes one")]
    NoKey,
    #[error("the armored key in wallet-key-file is damaged; export it again")]
    Damaged,
    #[error("the key in wallet-key-file is encrypted: set wallet-password-file")]
    NoPassword,
    #[error("wallet-password-file does not open the key in wallet-key-file")]
    WrongPassword,
    #[error("the key in wallet-key-file is that of {found}, and provider is {provider}; correct one of the two")]
    OtherAccount { found: String, provider: Address },
}

/// Why the file of a key or a password cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretFileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not text of up to 4 KiB")]
    NotText,
}

/// Compares by kind, as an I/O error has no equality of its own.
impl PartialEq for SecretFileError {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Io(error), Self::Io(other)) => error.kind() == other.kind(),
            (Self::NotText, Self::NotText) => true,
            _ => false,
        }
    }
}

/// Reads the file of a key or a password.
fn read(path: &str) -> Result<Zeroizing<String>, WalletError> {
    read_text(path).map_err(|cause| WalletError::Unreadable(path.into(), cause))
}

fn read_text(path: &str) -> Result<Zeroizing<String>, SecretFileError> {
    // The buffer is large enough never to be moved, which would leave a copy.
    let mut bytes = SecretBytes::new(Vec::with_capacity(2 * MAX_FILE_BYTES));
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(SecretFileError::NotText);
    }
    text::decode(&bytes).map(Zeroizing::new).map_err(|_| SecretFileError::NotText)
}

/// Decrypts a key as newer Cosmos SDKs seal it: with Argon2id and ChaCha20-Poly1305.
fn open_argon2(password: &str, salt: &[u8], sealed: &[u8]) -> Option<SecretBytes> {
    let mut key = Zeroizing::new([0; 32]);
    let hasher = Argon2::new(Algorithm::Argon2id, Version::V0x13, Params::new(64 << 10, 1, 4, Some(32)).ok()?);
    hasher.hash_password_into(password.as_bytes(), salt, &mut *key).ok()?;
    let cipher = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::CHACHA20_POLY1305, &*key).ok()?);
    let nonce = aead::Nonce::assume_unique_for_key([0; 12]);
    let mut opened = SecretBytes::new(sealed.into());
    let length = cipher.open_in_place(nonce, aead::Aad::empty(), &mut opened).ok()?.len();
    opened.truncate(length);
    Some(opened)
}

/// Decrypts a key as older Cosmos SDKs seal it: with bcrypt and XSalsa20-Poly1305.
fn open_bcrypt(password: &str, salt: &[u8], sealed: &[u8]) -> Option<SecretBytes> {
    let hash = Zeroizing::new(
        bcrypt::hash_with_salt(password, 12, salt.try_into().ok()?).ok()?.format_for_version(bcrypt::Version::TwoA),
    );
    let key = Zeroizing::new(<[u8; 32]>::from(Sha256::digest(hash.as_bytes())));
    let (nonce, sealed) = sealed.split_first_chunk::<24>()?;
    XSalsa20Poly1305::new_from_slice(&*key).ok()?.decrypt(nonce.into(), sealed).ok().map(SecretBytes::new)
}

/// A key as `akash keys export` writes it, still encrypted.
pub(crate) struct ArmoredKey {
    /// Decrypts `sealed` with a password and `salt`.
    open: fn(&str, &[u8], &[u8]) -> Option<SecretBytes>,
    salt: Vec<u8>,
    sealed: Vec<u8>,
}

impl ArmoredKey {
    /// Parses the text after the armor's first line.
    pub fn parse(armored: &str) -> Result<Self, WalletError> {
        let lines = || armored.lines().map(str::trim).take_while(|line| !line.starts_with("-----"));
        let header = |name| lines().find_map(|line| Some(line.strip_prefix(name)?.trim())).ok_or(WalletError::Damaged);
        // The line that starts with `=` is a checksum, and the cipher has a better one.
        let body: String = lines().filter(|line| !line.contains(':') && !line.starts_with('=')).collect();
        Ok(Self {
            open: match header("kdf:")? {
                "argon2" => open_argon2,
                "bcrypt" => open_bcrypt,
                _ => return Err(WalletError::Damaged),
            },
            salt: HEXUPPER_PERMISSIVE.decode(header("salt:")?.as_bytes()).map_err(|_| WalletError::Damaged)?,
            sealed: BASE64.decode(body.as_bytes()).map_err(|_| WalletError::Damaged)?,
        })
    }
}

impl Wallet {
    /// Reads the key that the settings name, which must be that of `provider`.
    pub fn open(settings: &MarketSettings, provider: &Address) -> Result<Self, WalletError> {
        let text = read(&settings.key_file)?;
        let wallet = match text.split_once(ARMOR) {
            Some(_) if settings.password_file.is_empty() => return Err(WalletError::NoPassword),
            Some((_, armored)) => Self::from_armor(armored, read(&settings.password_file)?.trim())?,
            None => Self::find_in_mnemonic(&text, provider).ok_or(WalletError::NoKey)?,
        };
        if !wallet.belongs_to(provider) {
            let found = wallet.address().map(|address| address.to_string()).unwrap_or_default();
            return Err(WalletError::OtherAccount { found, provider: provider.clone() });
        }
        Ok(wallet)
    }

    /// Makes a new mnemonic of 24 words, and gives it with the address of its first account. It fails only if the
    /// system has no random numbers.
    pub fn generate() -> Option<(Zeroizing<String>, Address)> {
        let mut entropy = Zeroizing::new([0; 32]);
        SystemRandom::new().fill(&mut *entropy).ok()?;
        let words = Zeroizing::new(bip39::Mnemonic::from_entropy(&*entropy).ok()?.to_string());
        let address = Self::from_mnemonic(&words, 0)?.address()?;
        Some((words, address))
    }

    /// Finds the provider's account in a mnemonic, or else gives its first account for the error to name.
    fn find_in_mnemonic(words: &str, provider: &Address) -> Option<Self> {
        let mut accounts = (0..MAX_ACCOUNTS).map_while(|index| Self::from_mnemonic(words, index));
        accounts.find(|wallet| wallet.belongs_to(provider)).or_else(|| Self::from_mnemonic(words, 0))
    }

    /// Derives the key of the account with this `index`, on Cosmos's path. Gives `None` if the mnemonic is not valid.
    pub(super) fn from_mnemonic(words: &str, index: u32) -> Option<Self> {
        let seed = Zeroizing::new(bip39::Mnemonic::parse_normalized(words).ok()?.to_seed_normalized(""));
        let path = format!("m/44'/118'/0'/0/{index}").parse().ok()?;
        let derived = bip32::XPrv::derive_from_path(&*seed, &path).ok()?;
        Some(Self(derived.private_key().clone()))
    }

    /// Opens an armored key. `armored` is the text after its first line.
    fn from_armor(armored: &str, password: &str) -> Result<Self, WalletError> {
        let ArmoredKey { open, salt, sealed } = ArmoredKey::parse(armored)?;
        let opened = open(password, &salt, &sealed).ok_or(WalletError::WrongPassword)?;
        let key = opened.strip_prefix(&KEY_PREFIX).ok_or(WalletError::Damaged)?;
        SigningKey::from_slice(key).map(Self).map_err(|_| WalletError::Damaged)
    }

    /// The public key, compressed.
    pub fn public_key(&self) -> Vec<u8> {
        self.0.verifying_key().to_sec1_bytes().into()
    }

    fn belongs_to(&self, account: &Address) -> bool {
        self.address().as_ref() == Some(account)
    }

    fn address(&self) -> Option<Address> {
        Address::of_key(&self.public_key())
    }

    /// Signs the SHA-256 of `document`. The signature is r, and then a low s.
    pub fn sign(&self, document: &[u8]) -> Vec<u8> {
        Signer::<Signature>::sign(&self.0, document).to_bytes().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::LeaseId;

    fn open(key: impl AsRef<[u8]>, password: Option<&str>, provider: &Address) -> Result<(), WalletError> {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, content: &[u8]| {
            std::fs::write(directory.path().join(name), content).unwrap();
            directory.path().join(name).display().to_string()
        };
        let password_file = password.map(|password| write("password", password.as_bytes())).unwrap_or_default();
        let settings =
            MarketSettings { key_file: write("key", key.as_ref()), password_file, ..MarketSettings::default() };
        Wallet::open(&settings, provider).map(drop)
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
        let refusal = open(&words, None, LeaseId::example().provider()).unwrap_err().to_string();
        assert!(
            refusal.contains("is that of akash19rl4cm2hmr8afy4kldpxz3fka4jguq0a") && !refusal.contains("abandon"),
            "{refusal}"
        );
    }
}
