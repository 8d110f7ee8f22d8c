//! Kafka's unsecured tokens, with `alg: none`, which anybody can make for any name.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use super::settings::{JAAS, Settings};
use super::{Claims, Invalid, now, time};
use crate::Secret;
use crate::tls::Fault;

/// What a client's tokens are made from.
pub struct Template {
    pub user: String,
    claims: Claims,
    lifetime: Duration,
}

/// What a listener asks of them.
pub struct Rules {
    skew: Duration,
    scope_claim: String,
    required_scopes: Vec<String>,
}

impl Template {
    /// None unless the options name a user.
    pub fn read(settings: &Settings) -> Result<Option<Self>, Fault> {
        let mut claims = Claims::new();
        for (name, text) in settings.options("unsecuredLoginStringClaim_") {
            claims.insert(name.into(), text.into());
        }
        for (name, text) in settings.options("unsecuredLoginNumberClaim_") {
            let complaint = "must have a number in each unsecuredLoginNumberClaim_";
            let number: f64 = text.parse().map_err(|_| Fault::new(JAAS, complaint))?;
            claims.insert(name.into(), number.into());
        }
        for (name, text) in settings.options("unsecuredLoginListClaim_") {
            // The first character is the delimiter.
            let items = text.chars().next().into_iter().flat_map(|it| text.split(it).skip(1));
            claims.insert(name.into(), items.collect());
        }
        let seconds = settings.number_option("unsecuredLoginLifetimeSeconds", 3600)?;
        let subject = settings.option("unsecuredLoginPrincipalClaimName").unwrap_or("sub");
        let user = claims.get(subject).and_then(Value::as_str).map(String::from);
        Ok(user.map(|user| Self { user, claims, lifetime: Duration::from_secs(seconds.into()) }))
    }

    pub fn make(&self) -> Secret {
        let (mut claims, now) = (self.claims.clone(), now());
        // Rounded down, since a listener allows for no skew by default.
        claims.insert("iat".into(), now.as_secs().into());
        claims.insert("exp".into(), (now + self.lifetime).as_secs_f64().into());
        let [header, claims] = [r#"{"alg":"none"}"#.to_owned(), Value::from(claims).to_string()]
            .map(|json| BASE64_URL_SAFE_NO_PAD.encode(json));
        Secret::new(format!("{header}.{claims}."))
    }
}

impl Rules {
    pub fn read(settings: &Settings) -> Result<Self, Fault> {
        let skew_ms = settings.number_option("unsecuredValidatorAllowableClockSkewMs", 0)?;
        let scopes = settings.option("unsecuredValidatorRequiredScope").unwrap_or_default();
        let scope_claim = settings.option("unsecuredValidatorScopeClaimName").unwrap_or("scope");
        Ok(Self {
            skew: Duration::from_millis(skew_ms.into()),
            scope_claim: scope_claim.into(),
            required_scopes: scopes.split_whitespace().map(String::from).collect(),
        })
    }

    pub fn check(&self, token: &str) -> Result<Claims, Invalid> {
        let (claims, now) = (parse(token).ok_or(Invalid::Malformed)?, now());
        let expiry = time(&claims, "exp").ok_or_else(|| Invalid::Claim("exp".into()))?;
        if expiry.saturating_add(self.skew) <= now {
            return Err(Invalid::Expired);
        }
        if time(&claims, "iat").is_some_and(|issued| issued > now + self.skew || issued >= expiry) {
            return Err(Invalid::Early);
        }
        let has = |scope: &String| match claims.get(&self.scope_claim) {
            Some(Value::Array(scopes)) => scopes.iter().any(|it| it == scope),
            one => one.is_some_and(|it| it == scope),
        };
        match self.required_scopes.iter().all(has) {
            true => Ok(claims),
            false => Err(Invalid::Scope(format!("[{}]", self.required_scopes.join(", ")))),
        }
    }
}

fn parse(token: &str) -> Option<Claims> {
    let json =
        |part| serde_json::from_slice::<Claims>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let (header, claims) = token.strip_suffix('.')?.split_once('.')?;
    json(header)?.get("alg").filter(|algorithm| *algorithm == "none").and(json(claims))
}
