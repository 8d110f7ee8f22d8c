//! What both sides of SCRAM compute and parse.

use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{hmac, pbkdf2};

use super::ScramMechanism;
use crate::secret::Secret;

/// Kafka's lowest count, and the default of its tools.
pub const USUAL_ITERATIONS: u32 = 4096;

/// Takes milliseconds, by design. Like Kafka, it does not normalise the password.
pub fn salted(variant: ScramMechanism, password: &Secret, salt: &[u8], iterations: u32) -> Vec<u8> {
    let algorithm = match variant {
        ScramMechanism::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        ScramMechanism::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    let mut salted = vec![0; variant.hmac().digest_algorithm().output_len()];
    pbkdf2::derive(algorithm, iterations, salt, password.expose().as_bytes(), &mut salted);
    salted
}

pub fn sign(variant: ScramMechanism, key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(variant.hmac(), key), text.as_bytes()).as_ref().to_vec()
}

pub fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

pub fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

/// The values of the attributes with which a message must begin, such as `r=` and `s=`.
pub fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(part, name)| part.strip_prefix(name));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

pub fn escape(user: &str) -> String {
    user.replace('=', "=3D").replace(',', "=2C")
}

pub fn unescape(name: &str) -> Option<String> {
    let user = name.replace("=2C", ",").replace("=3D", "=");
    (escape(&user) == name && !user.is_empty()).then_some(user)
}
