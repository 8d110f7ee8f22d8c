//! The side that checks a password. An unknown user gets the same answers as a wrong password.

use std::collections::BTreeMap;

use kring_client::Secret;
use kring_client::sasl::scram::{self, USUAL_ITERATIONS};
use kring_client::sasl::{Mechanism, ScramCredential, ScramMechanism};
use kring_config::ClientSecurity;
use kring_rules::metadata::{Credentials, UserCredentials};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

/// Kafka's tools make salts of about this many digits and letters.
const SALT_CHARACTERS: usize = 25;

/// Knows the brokers' own SCRAM user, and makes up those that do not exist.
pub struct Authenticator {
    /// The same on every broker and after a restart. Whoever knew it could tell the made-up salts.
    seed: String,
    own_user: Credentials,
}

#[derive(Debug, PartialEq)]
pub struct Refused;

#[derive(Debug, PartialEq)]
pub enum Step {
    Challenge(String),
    Accepted { user: String, last_word: String },
}

pub enum Exchange<'a> {
    Plain(&'a BTreeMap<String, Secret>),
    Scram(ScramMechanism),
    Challenged(Box<Challenged>),
}

pub struct Challenged {
    variant: ScramMechanism,
    user: String,
    credential: ScramCredential,
    header: String,
    nonce: String,
    transcript: String,
}

impl Authenticator {
    pub fn new(seed: String, peers: &ClientSecurity) -> Self {
        let own = peers.login.as_ref().filter(|it| it.mechanism.scram().is_some());
        let mut own_user = Credentials::default();
        if let Some((user, password)) = own.and_then(|it| Some((&it.user, it.password()?))) {
            own_user.set(&user.as_str().into(), derive_credentials(&seed, user, password));
        }
        Self { seed, own_user }
    }

    /// A user with any stored credential has only those. Brokers must be able to log in to each
    /// other before they know what is stored, which is when `stored` is none.
    pub fn credential(
        &self,
        stored: Option<&Credentials>,
        is_between_brokers: bool,
        user: &str,
        variant: ScramMechanism,
    ) -> ScramCredential {
        let own = Some(&self.own_user).filter(|_| is_between_brokers);
        let known = [stored, own].into_iter().flatten().find_map(|it| it.of_user(user));
        // No digest equals an empty key, so no proof passes.
        let decoy = ScramCredential {
            salt: salt(&self.seed, user, variant),
            stored_key: Vec::new(),
            server_key: Vec::new(),
            iterations: USUAL_ITERATIONS,
        };
        known.and_then(|it| it.get(&variant)).cloned().unwrap_or(decoy)
    }
}

/// For a user of the settings. Its salts are those that it would have if it did not exist.
pub fn derive_credentials(seed: &str, user: &str, password: &Secret) -> UserCredentials {
    let derive = |variant| {
        let salt = salt(seed, user, variant);
        let salted = scram::salted(variant, password, &salt, USUAL_ITERATIONS);
        (variant, ScramCredential::from_salted_password(variant, &salt, USUAL_ITERATIONS, &salted))
    };
    ScramMechanism::VALUES.map(derive).into()
}

fn salt(seed: &str, user: &str, variant: ScramMechanism) -> Vec<u8> {
    let bytes = scram::sign(variant, seed.as_bytes(), user).into_iter().take(SALT_CHARACTERS);
    bytes.map(|byte| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)]).collect()
}

impl<'a> Exchange<'a> {
    pub fn start(mechanism: Mechanism, plain_users: &'a BTreeMap<String, Secret>) -> Self {
        mechanism.scram().map_or(Self::Plain(plain_users), Self::Scram)
    }

    /// The user whose credential this message will need.
    pub fn scram_user(&self, message: &[u8]) -> Option<String> {
        let first = str::from_utf8(message).ok()?.splitn(3, ',').nth(2)?;
        let [name] = scram::attributes(first, ["n="]).filter(|_| matches!(self, Self::Scram(_)))?;
        scram::unescape(name)
    }

    pub fn step(
        &mut self,
        message: &[u8],
        credential: impl FnOnce(&str, ScramMechanism) -> ScramCredential,
    ) -> Result<Step, Refused> {
        let message = str::from_utf8(message).map_err(|_| Refused)?;
        let step = match self {
            Self::Plain(users) => check_plain(users, message),
            Self::Scram(variant) => challenge(*variant, message, credential).map(|(next, text)| {
                *self = Self::Challenged(Box::new(next));
                Step::Challenge(text)
            }),
            Self::Challenged(challenged) => challenged.check(message),
        };
        step.ok_or(Refused)
    }
}

fn check_plain(users: &BTreeMap<String, Secret>, message: &str) -> Option<Step> {
    let [acting_as, user, password] = message.split('\0').collect::<Vec<_>>().try_into().ok()?;
    // Digests have one length, so the time taken says nothing about either password.
    let hash = |password: &str| digest(&SHA256, password.as_bytes());
    let known = hash(users.get(user).map_or("", Secret::expose));
    let is_right =
        bool::from(hash(password).as_ref().ct_eq(known.as_ref())) && !password.is_empty();
    (is_right && (acting_as.is_empty() || acting_as == user))
        .then(|| Step::Accepted { user: user.to_owned(), last_word: String::new() })
}

fn challenge(
    variant: ScramMechanism,
    message: &str,
    credential: impl FnOnce(&str, ScramMechanism) -> ScramCredential,
) -> Option<(Challenged, String)> {
    let [binding, acting_as, first] = message.splitn(3, ',').collect::<Vec<_>>().try_into().ok()?;
    let [name, client_nonce] = scram::attributes(first, ["n=", "r="])?;
    let is_own = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
    let is_token = first.split(',').any(|part| part == "tokenauth=true");
    (["n", "y"].contains(&binding) && is_own && !is_token).then_some(())?;

    let user = scram::unescape(name)?;
    let (credential, nonce) =
        (credential(&user, variant), client_nonce.to_owned() + &scram::nonce());
    let text =
        format!("r={nonce},s={},i={}", scram::encode(&credential.salt), credential.iterations);
    let (header, transcript) = (format!("{binding},{acting_as},"), format!("{first},{text}"));
    Some((Challenged { variant, user, credential, header, nonce, transcript }, text))
}

impl Challenged {
    fn check(&self, message: &str) -> Option<Step> {
        let Self { variant, credential, .. } = self;
        let (last, proof) = message.rsplit_once(",p=")?;
        let [header, nonce] = scram::attributes(last, ["c=", "r="])?;
        // librdkafka before 2.6.1 repeats its own part in front, and Kafka lets it.
        (header == scram::encode(&self.header) && nonce.ends_with(&self.nonce)).then_some(())?;

        let transcript = format!("{},{last}", self.transcript);
        let signature = scram::sign(*variant, &credential.stored_key, &transcript);
        let proof = scram::decode(proof).filter(|proof| proof.len() == signature.len())?;
        let shown = digest(variant.hmac().digest_algorithm(), &scram::xor(&proof, &signature));
        bool::from(shown.as_ref().ct_eq(&credential.stored_key)).then(|| {
            let signature = scram::sign(*variant, &credential.server_key, &transcript);
            let last_word = format!("v={}", scram::encode(signature));
            Step::Accepted { user: self.user.clone(), last_word }
        })
    }
}
