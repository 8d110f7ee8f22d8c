//! What a listener asks of a token.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation};

use super::refreshed::{Backoff, Refreshed, Unavailable};
use super::settings::{SUBJECT_CLAIM, Settings, VALIDATOR, class};
use super::source::{CONNECT_TIMEOUT, READ_TIMEOUT, Source};
use super::{Claims, Keys, now, time, unsigned};
use crate::tls::Fault;

const HANDLER: &str = "sasl.server.callback.handler.class";
const ADDRESS: &str = "sasl.oauthbearer.jwks.endpoint.url";
const REFRESH: &str = "sasl.oauthbearer.jwks.endpoint.refresh.ms";
const BACKOFF: &str = "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms";
const MAX_BACKOFF: &str = "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms";
const SKEW: &str = "sasl.oauthbearer.clock.skew.seconds";
const AUDIENCE: &str = "sasl.oauthbearer.expected.audience";
const ANY_AUDIENCE: &str = "sasl.oauthbearer.allow.unverified.audience";
const ISSUER: &str = "sasl.oauthbearer.expected.issuer";
const ANY_ISSUER: &str = "sasl.oauthbearer.allow.unverified.issuer";
pub const KEYS: [&str; 14] = [
    HANDLER,
    VALIDATOR,
    ADDRESS,
    REFRESH,
    BACKOFF,
    MAX_BACKOFF,
    CONNECT_TIMEOUT,
    READ_TIMEOUT,
    SKEW,
    AUDIENCE,
    ANY_AUDIENCE,
    ISSUER,
    ANY_ISSUER,
    SUBJECT_CLAIM,
];

pub struct Validator {
    subject_claim: String,
    rules: Rules,
}

enum Rules {
    Signed { keys: Refreshed<Keys>, validation: Box<Validation> },
    Unsigned(unsigned::Rules),
}

/// Whom a valid token stands for.
#[derive(Debug, PartialEq)]
pub struct Bearer {
    pub user: String,
    /// Zero for a token that only the allowance for clock skew has saved.
    pub lasts: Duration,
}

/// It completes a sentence about the token, for the broker's log only.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error("is not a JWT of the kind that this listener takes, signed or unsigned")]
    Malformed,
    #[error("names a key or an algorithm that the issuer does not publish")]
    UnknownKey,
    #[error("has a wrong signature")]
    Signature,
    #[error("has expired")]
    Expired,
    #[error("is not valid yet")]
    Early,
    #[error("is not from {ISSUER}")]
    Issuer,
    #[error("is not for {AUDIENCE}")]
    Audience,
    #[error("has no usable claim {0}")]
    Claim(String),
    /// With all the scopes that are required, as Java lists them.
    #[error("lacks one of the scopes {0}")]
    Scope(String),
}

impl Validator {
    pub fn read(settings: &Settings) -> Result<Self, Fault> {
        // Kafka's default lets anybody in under any name.
        if settings.get(HANDLER).is_none() {
            let (signed, unsigned) = (class::SIGNED_SERVER, class::UNSIGNED_SERVER);
            let complaint = format!("must be {signed} or, to accept unsigned tokens, {unsigned}");
            return Err(Fault::new(HANDLER, complaint));
        }
        let handlers = [class::SIGNED_SERVER, class::UNSIGNED_SERVER];
        let (subject_claim, rules) = match settings.class(HANDLER, &handlers)? {
            class::SIGNED_SERVER => (settings.get(SUBJECT_CLAIM), signed_rules(settings)?),
            _ => (
                settings.option("unsecuredValidatorPrincipalClaimName"),
                Rules::Unsigned(unsigned::Rules::read(settings)?),
            ),
        };
        Ok(Self { subject_claim: subject_claim.unwrap_or("sub").into(), rules })
    }

    pub fn checks_signatures(&self) -> bool {
        matches!(self.rules, Rules::Signed { .. })
    }

    /// Begins to fetch the keys, ahead of the first login.
    pub fn start(&self) -> Result<(), Unavailable> {
        let Rules::Signed { keys, .. } = &self.rules else { return Ok(()) };
        keys.start()
    }

    /// If the token's key is not in hand, this waits for the issuer to be asked again.
    pub async fn keys_for(&self, token: &str) -> Result<Arc<Keys>, Unavailable> {
        match (&self.rules, header(token)) {
            (Rules::Signed { keys, .. }, Ok(header)) => {
                keys.get(|keys| keys.find(&header).is_some()).await
            }
            _ => Ok(Arc::default()),
        }
    }

    pub fn check(&self, token: &str, keys: &Keys) -> Result<Bearer, Invalid> {
        let claims = match &self.rules {
            Rules::Signed { validation, .. } => verify(token, keys, validation)?,
            Rules::Unsigned(rules) => rules.check(token)?,
        };
        let user = claims.get(&self.subject_claim).and_then(|it| it.as_str()).map(str::trim);
        let user = user.filter(|user| !user.is_empty());
        let user = user.ok_or_else(|| Invalid::Claim(self.subject_claim.clone()))?.to_owned();
        let expiry = time(&claims, "exp").ok_or_else(|| Invalid::Claim("exp".into()))?;
        Ok(Bearer { user, lasts: expiry.saturating_sub(now()) })
    }
}

fn signed_rules(settings: &Settings) -> Result<Rules, Fault> {
    settings.class(VALIDATOR, &[class::DEFAULT_VALIDATOR, class::BROKER_VALIDATOR])?;
    let source = Source::read(settings, ADDRESS)?;
    if let Source::File(_) = source {
        let unusable = |why| Fault::new(ADDRESS, format!("names {source}, which is no use: {why}"));
        if source.fetch(None).and_then(|json| Keys::parse(&json)).map_err(unusable)?.is_empty() {
            return Err(unusable("it has no key for RSA, P-256, P-384 or Ed25519".into()));
        }
    }
    let (validation, period) = (validation(settings)?.into(), settings.millis(REFRESH, 3_600_000)?);
    let backoff = Backoff {
        first: settings.millis(BACKOFF, 100)?,
        longest: settings.millis(MAX_BACKOFF, 10_000)?,
    };
    let what = format!("the issuer's keys from {source}");
    let fetch = move || Ok((Keys::parse(&source.fetch(None)?)?, period));
    Ok(Rules::Signed { keys: Refreshed::new(what, backoff, Box::new(fetch)), validation })
}

fn validation(settings: &Settings) -> Result<Validation, Fault> {
    let expected = |key, waiver| match settings.get(key) {
        None if !settings.is_on(waiver)? => {
            Err(Fault::new(key, format!("must be set, unless {waiver} is true")))
        }
        value => Ok(value),
    };
    let (audience, issuer) = (expected(AUDIENCE, ANY_AUDIENCE)?, expected(ISSUER, ANY_ISSUER)?);
    // The library passes a token that lacks a claim, unless that claim is required.
    let required = [Some("exp"), audience.and(Some("aud")), issuer.and(Some("iss"))];
    Ok(Validation {
        required_spec_claims: required.into_iter().flatten().map(String::from).collect(),
        leeway: settings.number::<u16>(SKEW, 30)?.into(),
        validate_nbf: true,
        validate_aud: audience.is_some(),
        aud: audience.map(|list| list.split(',').map(|it| it.trim().into()).collect()),
        iss: issuer.map(|issuer| HashSet::from([issuer.into()])),
        ..Validation::default()
    })
}

/// A token that no key could ever fit is no reason to ask the issuer.
fn header(token: &str) -> Result<Header, Invalid> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| Invalid::Malformed)?;
    (header.alg.family() != AlgorithmFamily::Hmac).then_some(header).ok_or(Invalid::UnknownKey)
}

fn verify(token: &str, keys: &Keys, validation: &Validation) -> Result<Claims, Invalid> {
    let header = header(token)?;
    let key = keys.find(&header).ok_or(Invalid::UnknownKey)?;
    let mut validation = validation.clone();
    validation.algorithms = vec![header.alg];
    let decoded = jsonwebtoken::decode::<Claims>(token, key, &validation);
    let decoded = decoded.map_err(|error| match error.into_kind() {
        ErrorKind::InvalidSignature => Invalid::Signature,
        ErrorKind::ExpiredSignature => Invalid::Expired,
        ErrorKind::ImmatureSignature => Invalid::Early,
        ErrorKind::InvalidIssuer => Invalid::Issuer,
        ErrorKind::InvalidAudience => Invalid::Audience,
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            Invalid::Claim(name)
        }
        _ => Invalid::Malformed,
    })?;
    // Kafka requires it.
    time(&decoded.claims, "iat").ok_or_else(|| Invalid::Claim("iat".into()))?;
    Ok(decoded.claims)
}
