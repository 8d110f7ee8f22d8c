//! The side that logs in.

use std::sync::{Mutex, PoisonError};

use subtle::ConstantTimeEq;

use super::scram::{self, USUAL_ITERATIONS};
use super::{Mechanism, ScramCredential, ScramMechanism, bearer};
use crate::secret::Secret;

/// Kafka's highest count. A server that asked for more could keep this thread busy.
const MAX_ITERATIONS: u32 = 16_384;
/// No channel binding, and no other identity.
const HEADER: &str = "n,,";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the server did not prove that it knows the password")]
pub struct BadServer;

pub struct Claim {
    stage: Stage,
}

enum Stage {
    Named {
        variant: ScramMechanism,
        password: Secret,
        nonce: String,
        first: String,
    },
    Proved {
        server_signature: Vec<u8>,
    },
    ShownToken,
    /// Only an error may follow.
    Refused,
    Done,
}

impl Claim {
    /// Also returns the first message.
    pub fn with_password(mechanism: Mechanism, user: &str, password: &Secret) -> (Self, String) {
        match mechanism.scram() {
            Some(variant) => Self::with_nonce(variant, user, password.clone(), scram::nonce()),
            None => (Self { stage: Stage::Done }, format!("\0{user}\0{}", password.expose())),
        }
    }

    /// For a client that has sent its token.
    pub fn after_token() -> Self {
        Self { stage: Stage::ShownToken }
    }

    fn with_nonce(
        variant: ScramMechanism,
        user: &str,
        password: Secret,
        nonce: String,
    ) -> (Self, String) {
        let first = format!("n={},r={nonce}", scram::escape(user));
        let message = format!("{HEADER}{first}");
        (Self { stage: Stage::Named { variant, password, nonce, first } }, message)
    }

    /// The next message, or none when the login is complete.
    pub fn answer(&mut self, challenge: &[u8]) -> Result<Option<String>, BadServer> {
        let challenge = str::from_utf8(challenge).map_err(|_| BadServer)?;
        match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Named { variant, password, nonce, first } => {
                self.prove(variant, &password, &nonce, &first, challenge).map(Some).ok_or(BadServer)
            }
            Stage::Proved { server_signature } => {
                let shown = scram::attributes(challenge, ["v="]).and_then(|[it]| scram::decode(it));
                let is_genuine = shown.is_some_and(|it| it.ct_eq(&server_signature).into());
                is_genuine.then_some(None).ok_or(BadServer)
            }
            Stage::ShownToken if !challenge.is_empty() => {
                self.stage = Stage::Refused;
                Ok(Some(bearer::SEPARATOR.into()))
            }
            Stage::Refused => Err(BadServer),
            Stage::ShownToken | Stage::Done => Ok(None),
        }
    }

    fn prove(
        &mut self,
        variant: ScramMechanism,
        password: &Secret,
        own_nonce: &str,
        first: &str,
        challenge: &str,
    ) -> Option<String> {
        let [nonce, salt, iterations] = scram::attributes(challenge, ["r=", "s=", "i="])?;
        let (salt, iterations) = (scram::decode(salt)?, iterations.parse().ok()?);
        let is_sound = (USUAL_ITERATIONS..=MAX_ITERATIONS).contains(&iterations);
        (is_sound && nonce.starts_with(own_nonce)).then_some(())?;

        let salted = remembered_salting(password, variant, &salt, iterations);
        let keys = ScramCredential::from_salted_password(variant, &salt, iterations, &salted);
        let last = format!("c={},r={nonce}", scram::encode(HEADER));
        let transcript = format!("{first},{challenge},{last}");
        let signature = scram::sign(variant, &keys.stored_key, &transcript);
        let proof = scram::xor(&scram::sign(variant, &salted, "Client Key"), &signature);
        let server_signature = scram::sign(variant, &keys.server_key, &transcript);
        self.stage = Stage::Proved { server_signature };
        Some(format!("{last},p={}", scram::encode(proof)))
    }
}

/// A broker logs in many times with the same salt, and a shard should pay for that only once.
fn remembered_salting(
    password: &Secret,
    variant: ScramMechanism,
    salt: &[u8],
    count: u32,
) -> Vec<u8> {
    type Inputs = (Secret, ScramMechanism, Vec<u8>, u32);
    static LAST: Mutex<Option<(Inputs, Vec<u8>)>> = Mutex::new(None);
    let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let inputs = (password.clone(), variant, salt.to_vec(), count);
    if let Some((_, salted)) = last().as_ref().filter(|(known, _)| *known == inputs) {
        return salted.clone();
    }
    let salted = scram::salted(variant, password, salt, count);
    *last() = Some((inputs, salted.clone()));
    salted
}

#[cfg(test)]
mod tests {
    use super::*;

    // The exchange in RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const JOINT: &str = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "s=W22ZaJ0SNY7soEsUEjb6gQ==";

    fn answers(challenge: &str, last_word: &str) -> [Result<Option<String>, BadServer>; 2] {
        let (variant, password) = (ScramMechanism::Sha256, Secret::new("pencil"));
        let (mut claim, _) = Claim::with_nonce(variant, "user", password, NONCE.into());
        [challenge, last_word].map(|message| claim.answer(message.as_bytes()))
    }

    #[test]
    fn both_sides_prove_that_they_know_the_password() {
        let challenge = format!("{JOINT},{SALT},i=4096");
        let proof = format!("c=biws,{JOINT},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        let genuine = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert_eq!(answers(&challenge, genuine), [Ok(Some(proof)), Ok(None)]);
        for last_word in [&genuine.replace('6', "7"), "v=", "e=other-error", ""] {
            assert_eq!(answers(&challenge, last_word)[1], Err(BadServer), "{last_word}");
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
            assert_eq!(answers(&challenge, "")[0], Err(BadServer), "{challenge}");
        }
    }
}
