//! The messages of SASL, on both sides. The input is those of one side, in parts. The fuzzer cannot
//! guess the other side's nonce, so `%` stands for it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kring::security::sasl::{Authenticator, Exchange, Step, derive_credentials};
use kring_client::Secret;
use kring_client::sasl::{Claim, Login, Mechanism};
use kring_config::Security;
use kring_rules::metadata::Credentials;

use super::{SEPARATOR, parts, within};

const USER: &str = "a,b";
const PASSWORD: &str = "pw";
const SEED: &str = "seed";

static STORED: LazyLock<Credentials> = LazyLock::new(|| {
    let mut stored = Credentials::default();
    stored.set(&USER.into(), derive_credentials(SEED, USER, &Secret::new(PASSWORD)));
    stored
});

/// Says whether either side took the first message.
pub fn check(input: &[u8]) -> bool {
    let stored = LazyLock::force(&STORED);
    let converse = |mechanism| serve(stored, mechanism, input) | log_in(mechanism, input);
    within(16_384 + 512 * input.len(), || Mechanism::ALL.map(converse).contains(&true))
}

/// Only PLAIN can be passed without computing a proof, and only with the password.
fn serve(stored: &Credentials, mechanism: Mechanism, input: &[u8]) -> bool {
    let users = BTreeMap::from([(USER.to_owned(), Secret::new(PASSWORD))]);
    let authenticator = Authenticator::new(SEED.into(), &Security::default().inter_broker);
    let mut exchange = Exchange::start(mechanism, &users);
    let mut nonce = None;
    for message in parts(input) {
        let message = with_nonce(message, nonce.as_deref().unwrap_or("%"));
        let announced = exchange.scram_user(&message);
        let credential = |user: &str, variant| {
            assert_eq!(announced.as_deref(), Some(user), "another user's credential is fetched");
            authenticator.credential(Some(stored), false, user, variant)
        };
        match exchange.step(&message, credential) {
            Ok(Step::Challenge(text)) => nonce = Some(nonce_in(&text)),
            Ok(Step::Accepted { user, .. }) => {
                let right = ["", USER].map(|role| format!("{role}\0{USER}\0{PASSWORD}").into());
                assert!(mechanism == Mechanism::Plain && right.contains(&message) && user == USER);
                return true;
            }
            Err(_) => break,
        }
    }
    nonce.is_some()
}

/// A server that does not know the password never completes a SCRAM login.
fn log_in(mechanism: Mechanism, input: &[u8]) -> bool {
    if mechanism == Mechanism::Plain {
        return false;
    }
    let login = Login { mechanism, user: USER.into(), password: Secret::new(PASSWORD) };
    let (mut claim, first) = Claim::start(&login);
    let nonce = nonce_in(&first);
    let answers = parts(input).map_while(|part| claim.answer(&with_nonce(part, &nonce)).ok());
    answers.inspect(|next| assert!(next.is_some(), "a false server is believed")).count() > 0
}

fn nonce_in(message: &str) -> String {
    message.split(',').find_map(|part| part.strip_prefix("r=")).unwrap().to_owned()
}

fn with_nonce(message: &[u8], nonce: &str) -> Vec<u8> {
    match message.iter().position(|&byte| byte == b'%') {
        Some(at) => [&message[..at], nonce.as_bytes(), &message[at + 1..]].concat(),
        None => message.to_vec(),
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let digest = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
    let conversations: [&[&str]; 5] = [
        &["\0a,b\0pw"],
        &["a,b\0a,b\0pw"],
        &["n,,n=a=2Cb,r=mine", &format!("c=biws,r=%,p={digest}")],
        &["y,a=x=3D,n=x=3D,r=mine,more=1"],
        &["r=%theirs,s=c2FsdA==,i=4096", &format!("v={digest}")],
    ];
    let join = |messages: &[&str]| {
        messages.iter().map(|message| message.as_bytes()).collect::<Vec<_>>().join(SEPARATOR)
    };
    conversations.map(join).into()
}
