//! Laravel's `Encrypter`: AES in CBC mode with an HMAC, or in GCM mode.

use super::php::{self, Value};
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7};
use aes::{Aes128, Aes256};
use aes_gcm::{Aes128Gcm, Aes256Gcm, aead::Aead};
use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// The key that encrypts, then the earlier ones that may still decrypt.
#[derive(Clone, Default)]
pub struct Keys(Vec<Vec<u8>>);

/// The job may be sound, but this process lacks the key to it.
#[derive(Debug)]
pub struct KeyError(&'static str);

const ABSENT: KeyError = KeyError("the job is encrypted and APP_KEY is not set: set it in the environment or in .env");
const MALFORMED: KeyError =
    KeyError("APP_KEY is not a key: write `base64:` and the output of `openssl rand -base64 32`");
const WRONG: KeyError =
    KeyError("APP_KEY does not decrypt the job: add the key that encrypted it to APP_PREVIOUS_KEYS");

impl_error!(KeyError, |error| error.0);

#[derive(Serialize, Deserialize)]
struct Sealed {
    iv: String,
    value: String,
    mac: String,
    #[serde(default)]
    tag: Option<String>,
}

impl Keys {
    /// From `APP_KEY` and `APP_PREVIOUS_KEYS`. A malformed key is reported when it is needed.
    pub fn new(current: Option<&str>, previous: Option<&str>) -> Self {
        let texts = current.into_iter().chain(previous.into_iter().flat_map(|list| list.split(',')));
        let decode = |text: &str| match text.strip_prefix("base64:") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            None => text.into(),
        };
        Self(texts.map(str::trim).filter(|text| !text.is_empty()).map(decode).collect())
    }

    fn current(&self) -> Result<&[u8], KeyError> {
        let key = self.0.first().ok_or(ABSENT)?;
        if matches!(key.len(), 16 | 32) { Ok(key) } else { Err(MALFORMED) }
    }

    pub fn encrypt(&self, plain: &[u8]) -> Result<String> {
        let key = self.current()?;
        let mut iv = [0; 16];
        getrandom::fill(&mut iv)?;
        // Laravel serializes whatever it encrypts, even a command that is serialized already.
        let plain = Value::String(plain.into()).to_bytes();
        let value = match key.len() {
            16 => cbc::Encryptor::<Aes128>::new_from_slices(key, &iv)?.encrypt_padded_vec::<Pkcs7>(&plain),
            _ => cbc::Encryptor::<Aes256>::new_from_slices(key, &iv)?.encrypt_padded_vec::<Pkcs7>(&plain),
        };
        let (iv, value) = (BASE64_STANDARD.encode(iv), BASE64_STANDARD.encode(value));
        let mut sealed = Sealed { iv, value, mac: String::new(), tag: Some(String::new()) };
        sealed.mac = hex::encode(sealed.signature(key).finalize().into_bytes());
        Ok(BASE64_STANDARD.encode(serde_json::to_vec(&sealed)?))
    }

    pub fn decrypt(&self, text: &[u8]) -> Result<Vec<u8>> {
        let sealed = BASE64_STANDARD.decode(text).ok().and_then(|json| serde_json::from_slice::<Sealed>(&json).ok());
        let sealed = sealed.ok_or_else(|| anyhow!("the command is neither a PHP object nor encrypted, from byte 0"))?;
        self.current()?;
        let plain = self.0.iter().find_map(|key| sealed.open(key)).ok_or(WRONG)?;
        match php::read(&plain).context("the decrypted command cannot be read")? {
            Value::String(command) => Ok(command.into_owned()),
            _ => Ok(plain.clone()),
        }
    }
}

impl Sealed {
    fn signature(&self, key: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key");
        mac.chain_update(&self.iv).chain_update(&self.value)
    }

    fn open(&self, key: &[u8]) -> Option<Vec<u8>> {
        let decode = |text: &str| BASE64_STANDARD.decode(text).ok();
        let (iv, mut value) = (decode(&self.iv)?, decode(&self.value)?);
        if let Some(tag) = self.tag.as_deref().filter(|tag| !tag.is_empty()) {
            value.extend(decode(tag)?);
            let nonce = iv.as_slice().try_into().ok()?;
            return match key.len() {
                16 => Aes128Gcm::new_from_slice(key).ok()?.decrypt(nonce, &*value).ok(),
                _ => Aes256Gcm::new_from_slice(key).ok()?.decrypt(nonce, &*value).ok(),
            };
        }
        self.signature(key).verify_slice(&hex::decode(&self.mac).ok()?).ok()?;
        match key.len() {
            16 => cbc::Decryptor::<Aes128>::new_from_slices(key, &iv).ok()?.decrypt_padded_vec::<Pkcs7>(&value).ok(),
            _ => cbc::Decryptor::<Aes256>::new_from_slices(key, &iv).ok()?.decrypt_padded_vec::<Pkcs7>(&value).ok(),
        }
    }
}
