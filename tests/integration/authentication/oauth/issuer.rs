//! An OAuth issuer on loopback. It signs with code of its own, so that a mistake in kring's cannot
//! hide itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::PACKAGE;
use crate::harness::{now_ms, unique};

pub const SECRET: &str = "hunter2";
const NAME: &str = "lab";
const AUDIENCE: &str = "kafka";

pub struct Issuer {
    pub key: Arc<Key>,
    address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub published: Vec<Value>,
    /// Of the tokens that it hands out.
    pub lifetime_seconds: i64,
    pub is_down: bool,
    pub key_requests: usize,
    /// When each token that it has handed out expires.
    pub expiries_ms: Vec<i64>,
    pub last_form: String,
}

pub struct Key {
    pub id: String,
    pair: EcdsaKeyPair,
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Those of a valid token, with `changes`. A null removes one.
pub fn claims(changes: Value) -> Value {
    let now = now_ms() / 1000;
    let mut claims =
        json!({"iss": NAME, "aud": AUDIENCE, "sub": "ann", "iat": now - 600, "exp": now + 3600});
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

pub fn token(header: Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
    format!("{signed}.{}", encode(sign(signed.as_bytes())))
}

impl Key {
    pub fn new() -> Self {
        let random = SystemRandom::new();
        let der = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&ES256, der.as_ref(), &random).unwrap();
        Self { id: unique("key"), pair }
    }

    pub fn point(&self) -> &[u8] {
        self.pair.public_key().as_ref()
    }

    pub fn public(&self) -> Value {
        let (x, y) = self.point()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": encode(x), "y": encode(y)})
    }

    pub fn sign(&self, changes: Value) -> String {
        self.sign_as(&self.id, changes)
    }

    pub fn sign_as(&self, id: &str, changes: Value) -> String {
        token(json!({"alg": "ES256", "kid": id}), &claims(changes), |signed| {
            self.pair.sign(&SystemRandom::new(), signed).unwrap().as_ref().to_vec()
        })
    }
}

impl Issuer {
    /// It serves until the test process ends.
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let (listener, key) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Key::new()));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let address = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state =
            State { published: vec![key.public()], lifetime_seconds: 3600, ..State::default() };
        let issuer = Self { key, address, state: Arc::new(state.into()) };
        let (key, state) = (issuer.key.clone(), issuer.state.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(session) => serve(StreamOwned::new(session, socket), &key, &state),
                    None => serve(socket, &key, &state),
                };
            }
        });
        issuer
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.address)
    }

    /// Kafka calls only the addresses that this option of the JVM names.
    pub fn jvm_option(&self) -> String {
        let (keys, token) = (self.url("keys"), self.url("token"));
        format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys},{token}")
    }

    /// For a listener, whose name is given in lower case.
    pub fn listener_settings(&self, listener: &str) -> Vec<String> {
        let prefix = format!("listener.name.{listener}.oauthbearer.sasl");
        vec![
            "sasl.enabled.mechanisms=OAUTHBEARER".into(),
            format!("{prefix}.jaas.config={PACKAGE}.OAuthBearerLoginModule required;"),
            format!(
                "{prefix}.server.callback.handler.class={PACKAGE}.OAuthBearerValidatorCallbackHandler"
            ),
            format!("sasl.oauthbearer.jwks.endpoint.url={}", self.url("keys")),
            format!("sasl.oauthbearer.expected.issuer={NAME}"),
            format!("sasl.oauthbearer.expected.audience=other,{AUDIENCE}"),
        ]
    }

    /// For a client, or for a broker's own login.
    pub fn login_settings(&self, id: &str, secret: &str) -> Vec<String> {
        vec![
            format!("sasl.login.callback.handler.class={PACKAGE}.OAuthBearerLoginCallbackHandler"),
            format!("sasl.oauthbearer.token.endpoint.url={}", self.url("token")),
            format!("sasl.oauthbearer.client.credentials.client.id={id}"),
            format!("sasl.oauthbearer.client.credentials.client.secret={secret}"),
        ]
    }
}

fn serve(stream: impl Read + Write, key: &Key, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> =
        (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
    };
    let length = header("content-length").map_or(0, |it| it.parse().unwrap());
    let form = io::read_to_string((&mut stream).take(length))?;
    let basic = header("authorization")
        .and_then(|it| BASE64_STANDARD.decode(it.strip_prefix("Basic ")?).ok());
    let basic = String::from_utf8(basic.unwrap_or_default()).unwrap();
    let (request, mut state) =
        (head.first().ok_or(io::ErrorKind::InvalidData)?, state.lock().unwrap());
    let (status, body) = match basic.split_once(':') {
        _ if state.is_down => (503, json!({})),
        _ if request.starts_with("GET /keys ") => {
            state.key_requests += 1;
            (200, json!({"keys": state.published}))
        }
        Some((id, SECRET))
            if request.starts_with("POST /token ")
                && form.starts_with("grant_type=client_credentials") =>
        {
            let expiry = now_ms() / 1000 + state.lifetime_seconds;
            state.expiries_ms.push(1000 * expiry);
            state.last_form = form;
            (200, json!({"access_token": key.sign(json!({"sub": id, "exp": expiry}))}))
        }
        _ => (401, json!({"error": "invalid_client", "error_description": basic})),
    };
    drop(state);
    let (body, stream) = (body.to_string(), stream.get_mut());
    let head =
        format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}", body.len());
    stream
        .write_all(format!("{head}\r\nContent-Type: application/json\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}
