//! The messages of SASL, on both sides. The input is those of one side, in parts. The fuzzer cannot
//! guess the other side's nonce, so `%` stands for it. Nor can it write base64, so a token's header and
//! claims may follow the first message as parts of their own, for a `%` there.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kring::security::sasl::{Authenticator, Exchange, Step, check_token, derive_credentials};
use kring_client::Secret;
use kring_client::oauth::{Keys, Settings, Validator, class};
use kring_client::sasl::{Claim, Mechanism, bearer};
use kring_config::Security;
use kring_rules::metadata::Credentials;

use super::{SEPARATOR, parts, within};

const USER: &str = "a,b";
const PASSWORD: &str = "pw";
const SEED: &str = "seed";
/// The curves' base points.
const KEYS: &str = r#"{"keys": [{"kty": "EC", "crv": "P-256", "kid": "a",
    "x": "axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY", "y": "T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"},
    {"kty": "OKP", "crv": "Ed25519", "kid": "b", "x": "WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY"}]}"#;

/// For signed and for unsigned tokens. Neither is started, so neither calls the address.
static VALIDATORS: LazyLock<([Validator; 2], Keys)> = LazyLock::new(|| {
    let validators = [class::SIGNED_SERVER, class::UNSIGNED_SERVER].map(|handler| {
        let settings = Settings::of_listener(None, |key| match key {
            "sasl.server.callback.handler.class" => Some(handler),
            "sasl.oauthbearer.jwks.endpoint.url" => Some("http://127.0.0.1:1"),
            _ => key.contains(".expected.").then_some("a"),
        });
        Validator::read(&settings.unwrap()).unwrap()
    });
    (validators, Keys::parse(KEYS.as_bytes()).unwrap())
});

static STORED: LazyLock<Credentials> = LazyLock::new(|| {
    let mut stored = Credentials::default();
    stored.set(&USER.into(), derive_credentials(SEED, USER, &Secret::new(PASSWORD)));
    stored
});

/// Says whether either side took the first message.
pub fn check(input: &[u8]) -> bool {
    let stored = LazyLock::force(&STORED);
    let validators = LazyLock::force(&VALIDATORS);
    let converse = |mechanism| match mechanism {
        Mechanism::OAuthBearer => serve_token(validators, input),
        _ => serve(stored, mechanism, input) | log_in(mechanism, input),
    };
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

/// No token passes without its key, and the unsecured validator takes none that has a signature.
fn serve_token(([signed, unsigned], keys): &([Validator; 2], Keys), input: &[u8]) -> bool {
    let mut claim = Claim::after_token();
    let answers: Vec<_> = parts(input).map_while(|part| claim.answer(part).ok()).collect();
    assert!(!matches!(answers[..], [Some(_), _, ..]), "a refused client goes on");

    let encoded: Vec<_> =
        parts(input).skip(1).map(|it| BASE64_URL_SAFE_NO_PAD.encode(it)).collect();
    let message = with_nonce(parts(input).next().unwrap_or_default(), &encoded.join("."));
    let Some(request) = bearer::read(&message) else { return false };
    assert!(check_token(signed, keys, &request).is_err(), "a forged token is believed");
    if let Ok(bearer) = check_token(unsigned, keys, &request) {
        assert!(request.token.ends_with('.') && !bearer.user.is_empty());
        assert!(request.acting_as.is_none_or(|user| user == bearer.user));
    }
    true
}

/// A server that does not know the password never completes a SCRAM login.
fn log_in(mechanism: Mechanism, input: &[u8]) -> bool {
    if mechanism == Mechanism::Plain {
        return false;
    }
    let (mut claim, first) = Claim::with_password(mechanism, USER, &Secret::new(PASSWORD));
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
    let claims = r#"{"iss":"a","aud":["a"],"sub":"x","iat":1,"nbf":1.5,"exp":9e9,"scope":"s"}"#;
    let (token, signature) = ("n,,\x01auth=Bearer %\x01\x01", "s".repeat(64));
    let conversations: [&[&str]; 8] = [
        &["n,a=x,\x01auth=Bearer %.\x01more=1\x01\x01", r#"{"alg":"none"}"#, claims],
        &[token, r#"{"alg":"ES256","kid":"a","typ":"JWT"}"#, claims, &signature],
        &[token, r#"{"alg":"EdDSA"}"#, claims, &signature],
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
