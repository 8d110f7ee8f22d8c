//! The cluster's secret, which its brokers read from the store and clients never see.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use serde::{Deserialize, Serialize};

const SECRET_BYTES: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ClusterSecret([u8; SECRET_BYTES]);

impl ClusterSecret {
    pub fn random() -> Self {
        let mut bytes = [0; SECRET_BYTES];
        getrandom::fill(&mut bytes).expect("the kernel has random bytes");
        Self(bytes)
    }

    /// HMAC-SHA-256. Each use begins its text differently, so that none can stand in for another.
    pub fn sign(&self, text: &str) -> [u8; 32] {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), text.as_bytes());
        tag.as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    /// What the salts of SCRAM users that are not stored are made from.
    pub fn salt_seed(&self) -> String {
        STANDARD.encode(self.sign("salts"))
    }
}

impl From<ClusterSecret> for String {
    fn from(secret: ClusterSecret) -> Self {
        STANDARD.encode(secret.0)
    }
}

impl TryFrom<String> for ClusterSecret {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("the secret is not 32 bytes in Base64")
    }
}

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}
