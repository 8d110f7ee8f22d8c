//! A client's tokens: from the issuer for its id and secret, from a file, or unsigned.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::refreshed::{Backoff, Refreshed, Unavailable};
use super::settings::{JAAS, Settings, VALIDATOR, class};
use super::source::{CONNECT_TIMEOUT, Form, READ_TIMEOUT, Source};
use super::unsigned::Template;
use super::{Claims, now, time};
use crate::Secret;
use crate::sasl::{Login, Mechanism, Proof, bearer};
use crate::tls::Fault;

const HANDLER: &str = "sasl.login.callback.handler.class";
const RETRIEVER: &str = "sasl.oauthbearer.jwt.retriever.class";
const ADDRESS: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const ENCODES_HEADER: &str = "sasl.oauthbearer.header.urlencode";
const BACKOFF: &str = "sasl.login.retry.backoff.ms";
const MAX_BACKOFF: &str = "sasl.login.retry.backoff.max.ms";
const FACTOR: &str = "sasl.login.refresh.window.factor";
const JITTER: &str = "sasl.login.refresh.window.jitter";
const MIN_PERIOD: &str = "sasl.login.refresh.min.period.seconds";
const BUFFER: &str = "sasl.login.refresh.buffer.seconds";
const ASSERTIONS: [&str; 2] =
    ["sasl.oauthbearer.assertion.file", "sasl.oauthbearer.assertion.private.key.file"];
pub const KEYS: [&str; 18] = [
    HANDLER,
    RETRIEVER,
    VALIDATOR,
    ADDRESS,
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
    ENCODES_HEADER,
    CONNECT_TIMEOUT,
    READ_TIMEOUT,
    BACKOFF,
    MAX_BACKOFF,
    FACTOR,
    JITTER,
    MIN_PERIOD,
    BUFFER,
    ASSERTIONS[0],
    ASSERTIONS[1],
];

/// Against an issuer whose tokens are born almost expired.
const LEAST_PERIOD: Duration = Duration::from_millis(200);
/// What Java's URLEncoder escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*');

/// Shared by all of a client's connections.
pub struct Tokens {
    latest: Refreshed<Token>,
    extensions: Vec<(String, String)>,
}

struct Token {
    text: Secret,
    expiry: Duration,
}

/// When in its life a token is replaced.
pub(super) struct Schedule {
    factor: f64,
    jitter: f64,
    min_period: Duration,
    buffer: Duration,
}

struct Supply {
    /// For messages only: the listener takes the user from the token.
    user: String,
    what: String,
    next: Box<dyn Fn() -> Result<Secret, String> + Send>,
    extension_prefix: &'static str,
}

pub fn login(settings: &Settings) -> Result<Login, Fault> {
    let Supply { user, what, next, extension_prefix } =
        match settings.class(HANDLER, &[class::UNSIGNED_LOGIN, class::SIGNED_LOGIN])? {
            class::SIGNED_LOGIN => signed(settings)?,
            _ => unsigned(settings)?,
        };
    let extensions = settings.options(extension_prefix);
    let extensions: Vec<(String, String)> =
        extensions.map(|it| (it.0.into(), it.1.into())).collect();
    if !extensions.iter().all(|(name, value)| bearer::is_extension(name, value)) {
        let complaint = "has an extension whose name is not letters, or whose value is not ASCII";
        return Err(Fault::new(JAAS, complaint));
    }
    let schedule = Schedule::read(settings)?;
    let backoff = Backoff {
        first: settings.millis(BACKOFF, 100)?,
        longest: settings.millis(MAX_BACKOFF, 10_000)?,
    };
    let fetch = move || {
        let token = Token::parse(next()?)?;
        let lifetime = token.expiry.checked_sub(now()).ok_or("the token has expired")?;
        Ok((token, schedule.period(lifetime, fastrand::f64())))
    };
    let tokens = Tokens { latest: Refreshed::new(what, backoff, Box::new(fetch)), extensions };
    Ok(Login { mechanism: Mechanism::OAuthBearer, user, proof: Proof::Token(Arc::new(tokens)) })
}

fn unsigned(settings: &Settings) -> Result<Supply, Fault> {
    let template = Template::read(settings)?.ok_or_else(|| {
        let (signed, option) = (class::SIGNED_LOGIN, "unsecuredLoginStringClaim_sub");
        Fault::new(HANDLER, format!("must be {signed}, unless {JAAS} has {option}"))
    })?;
    Ok(Supply {
        user: template.user.clone(),
        what: "an unsigned token".into(),
        next: Box::new(move || Ok(template.make())),
        extension_prefix: "unsecuredLoginExtension_",
    })
}

fn signed(settings: &Settings) -> Result<Supply, Fault> {
    if let Some(key) = ASSERTIONS.into_iter().find(|key| settings.get(key).is_some()) {
        return Err(Fault::new(key, format!("is not supported; use {CLIENT_SECRET}")));
    }
    // A client only reads its token's expiry, whichever this names.
    let validators = [class::DEFAULT_VALIDATOR, class::CLIENT_VALIDATOR, class::BROKER_VALIDATOR];
    settings.class(VALIDATOR, &validators)?;
    let source = Source::read(settings, ADDRESS)?;
    let (retriever, user, form) = match source {
        Source::File(_) => (class::FILE_RETRIEVER, "the token's subject", None),
        Source::Http(_) => {
            let id = credential(settings, CLIENT_ID, "clientId")?;
            (class::CREDENTIALS_RETRIEVER, id, Some(form(settings, id)?))
        }
    };
    settings.class(RETRIEVER, &[class::DEFAULT_RETRIEVER, retriever])?;
    let what = format!("a token from {source}");
    let next = move || {
        let answer = source.fetch(form.as_ref())?;
        if form.is_none() {
            return Ok(Secret::new(String::from_utf8_lossy(&answer).trim()));
        }
        let answer: serde_json::Value = serde_json::from_slice(&answer).unwrap_or_default();
        Ok(Secret::new(answer["access_token"].as_str().ok_or("its answer has no access_token")?))
    };
    Ok(Supply { user: user.into(), what, next: Box::new(next), extension_prefix: "extension_" })
}

fn credential<'a>(
    settings: &Settings<'a>,
    key: &'static str,
    option: &str,
) -> Result<&'a str, Fault> {
    let value = settings.get(key).or(settings.option(option));
    value.ok_or_else(|| Fault::new(key, format!("must be set, or else the JAAS option {option}")))
}

/// The grant for client credentials (RFC 6749, 4.4).
fn form(settings: &Settings, id: &str) -> Result<Form, Fault> {
    let escape = |text| utf8_percent_encode(text, ESCAPED).to_string().replace("%20", "+");
    let secret = credential(settings, CLIENT_SECRET, "clientSecret")?;
    let pair = match settings.is_on(ENCODES_HEADER)? {
        true => format!("{}:{}", escape(id), escape(secret)),
        false => format!("{id}:{secret}"),
    };
    let scope = settings.get(SCOPE).or(settings.option("scope"));
    let scope = scope.map(|scope| format!("&scope={}", escape(scope))).unwrap_or_default();
    Ok(Form {
        authorization: Secret::new(format!("Basic {}", BASE64_STANDARD.encode(pair))),
        body: format!("grant_type=client_credentials{scope}"),
    })
}

impl Tokens {
    /// Begins to fetch them, ahead of the first login.
    pub fn start(&self) -> Result<(), Unavailable> {
        self.latest.start()
    }

    /// SASL's first message, with a token that has not expired.
    pub(crate) async fn message(&self) -> Result<String, Unavailable> {
        let token = self.latest.get(|token| token.expiry > now()).await?;
        Ok(bearer::write(token.text.expose(), &self.extensions))
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}

impl Token {
    fn parse(text: Secret) -> Result<Self, &'static str> {
        let claims = jsonwebtoken::dangerous::insecure_decode_claims::<Claims>(text.expose());
        let expiry = claims.ok().and_then(|claims| time(&claims, "exp"));
        let expiry = expiry.filter(|_| bearer::is_token(text.expose()));
        Ok(Self { text, expiry: expiry.ok_or("the token is not a JWT with an expiry")? })
    }
}

impl Schedule {
    pub(super) fn read(settings: &Settings) -> Result<Self, Fault> {
        let share = |key, default, least, most| {
            let share = settings.number(key, default).ok().filter(|it| (least..=most).contains(it));
            share.ok_or_else(|| Fault::new(key, format!("must be a number from {least} to {most}")))
        };
        let seconds = |key, default| settings.number::<u16>(key, default).map(u64::from);
        Ok(Self {
            factor: share(FACTOR, 0.8, 0.5, 1.0)?,
            jitter: share(JITTER, 0.05, 0.0, 0.25)?,
            min_period: Duration::from_secs(seconds(MIN_PERIOD, 60)?),
            buffer: Duration::from_secs(seconds(BUFFER, 300)?),
        })
    }

    /// As in Java, the least period and the buffer count only if the lifetime has room for both.
    pub(super) fn period(&self, lifetime: Duration, random: f64) -> Duration {
        let share = lifetime.as_secs_f64() * (self.factor + self.jitter * random);
        let share = Duration::try_from_secs_f64(share).unwrap_or(lifetime).min(lifetime);
        let period = match lifetime >= self.min_period + self.buffer {
            true => share.clamp(self.min_period, lifetime - self.buffer),
            false => share,
        };
        period.max(LEAST_PERIOD)
    }
}
