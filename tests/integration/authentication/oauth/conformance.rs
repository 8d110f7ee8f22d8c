//! Which tokens get in, and what the others are told.

use std::sync::LazyLock;

use kafka_protocol::ResponseError::SaslAuthenticationFailed;
use kafka_protocol::error::ParseResponseErrorCode;
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::issuer::{Issuer, Key, claims, encode, token};
use super::{PACKAGE, log_in, message, send, shake_hands};
use crate::harness::{Connection, Port, Target, eventually, is_kafka, now_ms};

const INVALID: &str = r#"{"status":"invalid_token"}"#;
const MAX_SESSION_MS: i64 = 7_200_000;

pub struct Stage {
    pub issuer: Issuer,
    pub target: Target,
    pub signed: Port,
    pub unsigned: Port,
}

pub static STAGE: LazyLock<Stage> = LazyLock::new(|| {
    let (issuer, signed, unsigned) = (Issuer::start(None), Port::reserve(), Port::reserve());
    let prefix = "listener.name.unsigned.oauthbearer.sasl";
    let mut settings = issuer.listener_settings("signed");
    settings.extend([
        format!(
            "listeners={{listeners}},SIGNED://{},UNSIGNED://{}",
            signed.address(),
            unsigned.address()
        ),
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,\
         SIGNED:SASL_PLAINTEXT,UNSIGNED:SASL_PLAINTEXT"
            .into(),
        format!(
            "{prefix}.server.callback.handler.class=\
             {PACKAGE}.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"
        ),
        format!(
            "{prefix}.jaas.config={PACKAGE}.OAuthBearerLoginModule required \
             unsecuredLoginStringClaim_sub=\"broker\" unsecuredValidatorRequiredScope=\"kafka\";"
        ),
        format!("connections.max.reauth.ms={MAX_SESSION_MS}"),
        "connection.failed.authentication.delay.ms=0".into(),
        "sasl.oauthbearer.clock.skew.seconds=300".into(),
        "sasl.oauthbearer.jwks.endpoint.refresh.ms=500".into(),
    ]);
    settings.extend(is_kafka().then(|| issuer.jvm_option()));
    let target = Target::single(&settings.iter().map(String::as_str).collect::<Vec<_>>());
    Stage { issuer, target, signed, unsigned }
});

fn connect() -> Connection {
    STAGE.target.client();
    Connection::open(&STAGE.signed.address())
}

fn sign(changes: Value) -> String {
    STAGE.issuer.key.sign(changes)
}

fn unsigned(changes: Value) -> String {
    token(json!({"alg": "none"}), &claims(changes), |_| Vec::new())
}

fn in_seconds(seconds: i64) -> i64 {
    LazyLock::force(&STAGE);
    now_ms() / 1000 + seconds
}

#[test]
fn a_session_lasts_as_long_as_its_token_or_the_brokers_limit() {
    let mut connection = connect();
    let lasts_ms = log_in(&mut connection, &sign(json!({"aud": ["a", "kafka"]}))).unwrap();
    assert!((3_000_000..=3_601_000).contains(&lasts_ms), "{lasts_ms}");
    connection.try_metadata(&[]).unwrap();
    let lasting = sign(json!({"exp": in_seconds(100_000), "nbf": in_seconds(100)}));
    assert_eq!(log_in(&mut connection, &lasting), Ok(MAX_SESSION_MS));
    connection.try_metadata(&[]).unwrap();
}

#[test]
fn expired_unsigned_wrongly_signed_and_wrongly_addressed_tokens_are_refused() {
    let (own, stranger) = (&STAGE.issuer.key, Key::new());
    let with_secret = |secret: &[u8]| {
        token(json!({"alg": "HS256", "kid": own.id}), &claims(json!({})), |signed| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), signed).as_ref().to_vec()
        })
    };
    let signature = sign(json!({})).rsplit('.').next().unwrap().to_owned();
    let content = sign(json!({"sub": "root"})).rsplit_once('.').unwrap().0.to_owned();
    for (what, token) in [
        ("expired", sign(json!({"exp": in_seconds(-400)}))),
        ("early", sign(json!({"nbf": in_seconds(3000)}))),
        ("endless", sign(json!({"exp": null}))),
        ("undated", sign(json!({"iat": null}))),
        ("unsigned", unsigned(json!({}))),
        ("stripped", format!("{content}.")),
        ("altered", format!("{content}.{signature}")),
        ("of a stranger", stranger.sign(json!({}))),
        ("of an impostor", stranger.sign_as(&own.id, json!({}))),
        ("HS256 with the public key", with_secret(own.point())),
        ("HS256 with its JSON", with_secret(own.public().to_string().as_bytes())),
        ("of another issuer", sign(json!({"iss": "elsewhere"}))),
        ("of no issuer", sign(json!({"iss": null}))),
        ("for others", sign(json!({"aud": ["a", "b"]}))),
        ("for nobody", sign(json!({"aud": null}))),
        ("of nobody", sign(json!({"sub": null}))),
        ("of a blank", sign(json!({"sub": " "}))),
        ("opaque", "abc".into()),
    ] {
        let mut connection = connect();
        assert_eq!(log_in(&mut connection, &token), Err(INVALID.into()), "{what}");
        let reply = send(&mut connection, "\x01");
        assert_eq!(reply.error_code.err(), Some(SaslAuthenticationFailed), "{what}");
        assert_eq!(reply.error_message.as_deref(), Some(INVALID), "{what}");
        assert!(connection.gets_closed(), "{what}");
    }
}

#[test]
fn a_session_ends_with_its_token() {
    let mut connection = connect();
    log_in(&mut connection, &sign(json!({"exp": in_seconds(2)}))).unwrap();
    eventually("the session has ended", || connection.try_metadata(&[]).is_err());

    let mut connection = connect();
    let within_skew = sign(json!({"exp": in_seconds(-5)}));
    assert_eq!(log_in(&mut connection, &within_skew), Ok(0));
    assert!(connection.try_metadata(&[]).is_err());
}

#[test]
fn only_the_same_user_renews_a_session() {
    let mut connection = connect();
    log_in(&mut connection, &sign(json!({}))).unwrap();
    connection.try_metadata(&[]).unwrap();
    shake_hands(&mut connection);
    let reply = send(&mut connection, &message(&sign(json!({"sub": "bo"}))));
    assert_eq!(reply.error_code.err(), Some(SaslAuthenticationFailed));
}

#[test]
fn the_first_message_keeps_to_its_grammar_and_to_the_tokens_user() {
    let token = sign(json!({}));
    for (form, error) in [
        ("n,a=ann,|auth=bearer  %|trace=a b||", None),
        ("n,a=bo,|auth=Bearer %||", Some(SaslAuthenticationFailed)),
        ("y,,|auth=Bearer %||", Some(SaslAuthenticationFailed)),
        ("n,,|auth=Bearer %|", Some(SaslAuthenticationFailed)),
        ("n,,|auth=Bearer %|a1=b||", Some(SaslAuthenticationFailed)),
        ("n,,|trace=%||", Some(SaslAuthenticationFailed)),
    ] {
        let mut connection = connect();
        shake_hands(&mut connection);
        let reply = send(&mut connection, &form.replace('|', "\x01").replace('%', &token));
        assert_eq!((reply.error_code.err(), reply.auth_bytes.len()), (error, 0), "{form}");
        let expected = match form.contains("a=bo") {
            true => "authorization id (bo) that is different from the token's principal name (ann)",
            false => "due to invalid credentials with SASL mechanism OAUTHBEARER",
        };
        assert!(error.is_none() || reply.error_message.unwrap().ends_with(expected), "{form}");
    }
}

#[test]
fn a_key_counts_while_it_is_published() {
    let (key, issuer) = (Key::new(), &STAGE.issuer);
    let gets_in = || log_in(&mut connect(), &key.sign(json!({}))).is_ok();
    issuer.state().published.push(key.public());
    eventually("the new key counts", gets_in);
    issuer.state().published.retain(|it| *it != key.public());
    eventually("the withdrawn key does not", || !gets_in());
}

#[test]
fn keys_on_p384_and_ed25519_sign_too() {
    let (random, curve) = (SystemRandom::new(), &signature::ECDSA_P384_SHA384_FIXED_SIGNING);
    let der = EcdsaKeyPair::generate_pkcs8(curve, &random).unwrap();
    let p384 = EcdsaKeyPair::from_pkcs8(curve, der.as_ref(), &random).unwrap();
    let ed25519 = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let (x, y) = p384.public_key().as_ref()[1..].split_at(48);
    STAGE.issuer.state().published.extend([
        json!({"kty": "EC", "crv": "P-384", "kid": "ES384", "x": encode(x), "y": encode(y)}),
        json!({"kty": "OKP", "crv": "Ed25519", "kid": "EdDSA", "x": encode(ed25519.public_key())}),
    ]);
    let sign = |algorithm, bytes: &[u8]| match algorithm {
        "ES384" => p384.sign(&random, bytes).unwrap().as_ref().to_vec(),
        _ => ed25519.sign(bytes).as_ref().to_vec(),
    };
    for algorithm in ["ES384", "EdDSA"] {
        let (header, claims) = (json!({"alg": algorithm, "kid": algorithm}), claims(json!({})));
        let right = token(header.clone(), &claims, |signed| sign(algorithm, signed));
        eventually("the key counts", || log_in(&mut connect(), &right).is_ok());
        let wrong = token(header, &claims, |signed| sign(algorithm, &signed[1..]));
        assert_eq!(log_in(&mut connect(), &wrong), Err(INVALID.into()));
    }
}

#[test]
fn the_unsecured_validator_takes_only_unsigned_tokens_that_are_in_time_and_in_scope() {
    let attempt = |token: String| log_in(&mut Connection::open(&STAGE.unsigned.address()), &token);
    assert!(attempt(unsigned(json!({"scope": ["a", "kafka"]}))).is_ok());
    let lacking = r#"{"status":"insufficient_scope", "scope":"[kafka]"}"#;
    assert_eq!(attempt(unsigned(json!({"scope": "a"}))), Err(lacking.into()));
    for token in [
        unsigned(json!({"scope": "kafka", "exp": in_seconds(-5)})),
        unsigned(json!({"scope": "kafka", "iat": in_seconds(1000)})),
        unsigned(json!({"scope": "kafka", "sub": null})),
        sign(json!({"scope": "kafka"})),
    ] {
        assert_eq!(attempt(token), Err(INVALID.into()));
    }
}

#[cfg(feature = "peers")]
#[test]
fn an_rsa_key_signs_with_each_algorithm_unless_it_is_for_encryption() {
    use ring::signature::{RsaEncoding, RsaKeyPair, RsaPublicKeyComponents};
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use rustls::pki_types::pem::PemObject;

    use crate::harness::Program;

    let pem = Program::new("openssl", "openssl").args(["genpkey", "-algorithm", "RSA"]).run();
    let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).unwrap();
    let pair = RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).unwrap();
    let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
    let (padded, n, e) = (encode([&[0], &n[..]].concat()), encode(n), encode(e));
    STAGE.issuer.state().published.extend([
        json!({"kty": "RSA", "kid": "any", "n": padded, "e": e}),
        json!({"kty": "RSA", "kid": "one", "alg": "RS256", "use": "sig", "n": n, "e": e}),
        json!({"kty": "RSA", "kid": "none", "use": "enc", "n": n, "e": e}),
    ]);
    let gets_in = |id, algorithm, encoding: &'static dyn RsaEncoding| {
        let token = token(json!({"alg": algorithm, "kid": id}), &claims(json!({})), |signed| {
            let mut signature = vec![0; pair.public().modulus_len()];
            pair.sign(encoding, &SystemRandom::new(), signed, &mut signature).unwrap();
            signature
        });
        log_in(&mut connect(), &token).is_ok()
    };
    eventually("the keys count", || gets_in("one", "RS256", &signature::RSA_PKCS1_SHA256));
    assert!(gets_in("any", "RS384", &signature::RSA_PKCS1_SHA384));
    assert!(gets_in("any", "RS512", &signature::RSA_PKCS1_SHA512));
    assert!(gets_in("any", "PS256", &signature::RSA_PSS_SHA256));
    assert!(gets_in("any", "PS384", &signature::RSA_PSS_SHA384));
    assert!(gets_in("any", "PS512", &signature::RSA_PSS_SHA512));
    assert!(!gets_in("any", "RS256", &signature::RSA_PSS_SHA256));
    assert!(!gets_in("none", "RS256", &signature::RSA_PKCS1_SHA256));
}
