use std::collections::BTreeMap;

use kring_client::Secret;
use kring_client::sasl::{Claim, Login, Mechanism, Proof};
use kring_config::Security;
use kring_rules::metadata::Credentials;

use super::*;

const USER: &str = "a,b=2C";

fn login(mechanism: Mechanism, user: &str, password: &str) -> Login {
    Login { mechanism, user: user.into(), proof: Proof::Password(Secret::new(password)) }
}

fn stored() -> Credentials {
    let mut stored = Credentials::default();
    stored.set(&USER.into(), derive_credentials("seed", USER, &Secret::new("pw")));
    stored
}

/// Returns the user whom the server accepts, and its challenges.
fn converse(
    stored: &Credentials,
    login: &Login,
    mut tamper: impl FnMut(String) -> Vec<u8>,
) -> (Option<String>, Vec<String>) {
    let authenticator = Authenticator::new("seed".into(), &Security::default().inter_broker);
    let users = BTreeMap::from([(USER.to_owned(), Secret::new("pw"))]);
    let mut exchange = Exchange::start(login.mechanism, &users);
    let (mut claim, mut message) =
        Claim::with_password(login.mechanism, &login.user, login.password().unwrap());
    let mut challenges = Vec::new();
    loop {
        let credential =
            |user: &str, variant| authenticator.credential(Some(stored), false, user, variant);
        match exchange.step(&tamper(message), credential) {
            Ok(Step::Challenge(text)) => {
                let Ok(next) = claim.answer(text.as_bytes()) else { return (None, challenges) };
                message = next.unwrap();
                challenges.push(text);
            }
            Ok(Step::Accepted { user, last_word }) => {
                assert_eq!(claim.answer(last_word.as_bytes()), Ok(None));
                return (Some(user), challenges);
            }
            Err(Refused) => return (None, challenges),
        }
    }
}

#[test]
fn an_unknown_user_looks_like_a_wrong_password() {
    let stored = stored();
    for mechanism in [Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512] {
        let attempt = |user, password| {
            let login = login(mechanism, user, password);
            let (user, challenges) = converse(&stored, &login, Vec::from);
            let without_nonce = |text: &String| text.split_once(',').unwrap().1.to_owned();
            (user, challenges.iter().map(without_nonce).collect::<String>())
        };
        assert_eq!(attempt(USER, "pw").0.as_deref(), Some(USER));
        let (wrong, unknown) = (attempt(USER, "pW"), attempt("nobody", "pw"));
        assert_eq!((wrong.0, wrong.1.len()), (None, unknown.1.len()));
        assert_eq!((None, unknown.1), attempt("nobody", ""));
    }
}

#[test]
fn no_changed_byte_of_a_message_logs_in() {
    let stored = stored();
    let mut random = fastrand::Rng::with_seed(1);
    for (mechanism, messages) in [(Mechanism::Plain, 1), (Mechanism::ScramSha256, 2)] {
        for _ in 0..100 {
            let (target, mut sent) = (random.usize(1..=messages), 0);
            let tamper = |message: String| {
                let mut bytes = message.into_bytes();
                sent += 1;
                let index = random.usize(..bytes.len());
                bytes[index] ^= if sent == target { 1 << random.u8(..8) } else { 0 };
                bytes
            };
            let login = login(mechanism, USER, "pw");
            assert_eq!(converse(&stored, &login, tamper).0, None);
        }
    }
}
