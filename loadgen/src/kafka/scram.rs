//! The client's side of SCRAM (RFC 5802), without channel binding, as Kafka has it.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};

use crate::input::security::{Login, Mechanism};

/// What Kafka allows. Fewer would help a false broker to the password, and more would stall a worker.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const NO_BINDING: &str = "n,,";

pub struct Scram<'a> {
    login: &'a Login,
    /// The mechanism's number in Kafka's credential APIs.
    pub number: i8,
    hmac: hmac::Algorithm,
    stretch: pbkdf2::Algorithm,
}

/// What a broker that knows the password answers last.
pub struct Signature {
    key: hmac::Key,
    transcript: String,
}

/// Random text for a nonce or a salt.
pub fn random_text() -> Result<String> {
    let random = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
    Ok(BASE64_STANDARD
        .encode(random.map_err(|_| anyhow!("the system has no randomness"))?.expose()))
}

impl<'a> Scram<'a> {
    /// `None` for another mechanism.
    pub fn of(login: &'a Login) -> Option<Self> {
        let (number, hmac, stretch) = match login.mechanism {
            Mechanism::Plain => return None,
            Mechanism::ScramSha256 => (1, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Mechanism::ScramSha512 => (2, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        };
        Some(Self { login, number, hmac, stretch })
    }

    pub fn greeting(&self, nonce: &str) -> String {
        let user = self.login.user.replace('=', "=3D").replace(',', "=2C");
        format!("{NO_BINDING}n={user},r={nonce}")
    }

    /// Answers the broker's reply to the greeting.
    pub fn prove(&self, nonce: &str, challenge: &str) -> Result<(String, Signature)> {
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let fields = || {
            let salt = BASE64_STANDARD.decode(field("s=")?).ok()?;
            Some((field("r=").filter(|_| field("m=").is_none())?, salt, field("i=")?.parse().ok()?))
        };
        let (joint_nonce, salt, iterations) = fields().context("its challenge is malformed")?;
        ensure!(joint_nonce.starts_with(nonce), "its challenge answers another greeting");

        let salted = hmac::Key::new(self.hmac, &self.salted_password(&salt, iterations)?);
        let answer = format!("c={},r={joint_nonce}", BASE64_STANDARD.encode(NO_BINDING));
        let transcript =
            format!("{},{challenge},{answer}", &self.greeting(nonce)[NO_BINDING.len()..]);
        let client_key = hmac::sign(&salted, b"Client Key");
        let stored_key = digest::digest(self.hmac.digest_algorithm(), client_key.as_ref());
        let mask =
            hmac::sign(&hmac::Key::new(self.hmac, stored_key.as_ref()), transcript.as_bytes());
        let proof: Vec<u8> =
            client_key.as_ref().iter().zip(mask.as_ref()).map(|(key, mask)| key ^ mask).collect();
        let key = hmac::Key::new(self.hmac, hmac::sign(&salted, b"Server Key").as_ref());
        Ok((format!("{answer},p={}", BASE64_STANDARD.encode(proof)), Signature { key, transcript }))
    }

    pub fn salted_password(&self, salt: &[u8], iterations: u32) -> Result<Vec<u8>> {
        let rounds = NonZeroU32::new(iterations).filter(|_| ITERATIONS.contains(&iterations));
        let rounds = rounds.with_context(|| {
            format!("it asks for {iterations} iterations; allowed: {ITERATIONS:?}")
        })?;
        let mut salted = vec![0; self.hmac.digest_algorithm().output_len()];
        pbkdf2::derive(self.stretch, rounds, salt, self.login.password.as_bytes(), &mut salted);
        Ok(salted)
    }
}

impl Signature {
    pub fn verify(&self, verdict: &str) -> Result<()> {
        let signature = verdict.split(',').next().and_then(|field| field.strip_prefix("v="));
        let signature = signature.and_then(|text| BASE64_STANDARD.decode(text).ok());
        hmac::verify(&self.key, self.transcript.as_bytes(), &signature.unwrap_or_default())
            .map_err(|_| anyhow!("the broker has not shown that it knows the password"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The exchange in RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const JOINT: &str = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "s=W22ZaJ0SNY7soEsUEjb6gQ==";

    fn prove(challenge: &str) -> Result<(String, Signature)> {
        let (user, password) = ("user".into(), "pencil".into());
        Scram::of(&Login { mechanism: Mechanism::ScramSha256, user, password })
            .unwrap()
            .prove(NONCE, challenge)
    }

    #[test]
    fn both_sides_prove_that_they_know_the_password() {
        let (answer, signature) = prove(&format!("{JOINT},{SALT},i=4096")).unwrap();
        assert_eq!(
            answer,
            format!("c=biws,{JOINT},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
        );
        signature.verify("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        for verdict in ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=", "e=other-error", ""]
        {
            assert!(signature.verify(verdict).is_err(), "{verdict}");
        }
    }

    #[test]
    fn a_foreign_weak_or_endless_challenge_is_refused() {
        for challenge in [
            format!("r=other,{SALT},i=4096"),
            format!("{JOINT},{SALT},i=1"),
            format!("{JOINT},{SALT},i=2000000000"),
            format!("{JOINT},i=4096"),
            format!("m=new,{JOINT},{SALT},i=4096"),
        ] {
            assert!(prove(&challenge).is_err(), "{challenge}");
        }
    }
}
