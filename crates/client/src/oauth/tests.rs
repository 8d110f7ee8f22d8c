use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_lite::future::block_on;

use super::refreshed::{Backoff, Refreshed};
use super::tokens::Schedule;
use super::*;
use crate::jaas;
use crate::sasl::bearer;
use crate::tls::Fault;

const HOUR: Duration = Duration::from_secs(3600);

fn with_settings<T>(
    (lines, options): (&str, &str),
    is_client: bool,
    read: fn(&Settings) -> Result<T, Fault>,
) -> Result<T, String> {
    let modules = jaas::parse_entries(&format!("a.B required {options};")).unwrap();
    let value = |key| lines.lines().rev().find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
    let settings = match is_client {
        true => Settings::of_client(modules.first(), value),
        false => Settings::of_listener(modules.first(), value),
    };
    settings.and_then(|it| read(&it)).map_err(|it| format!("{} {}", it.key, it.complaint))
}

#[test]
fn a_listener_that_would_check_too_little_is_refused() {
    let signed = format!(
        "sasl.server.callback.handler.class={}\nsasl.oauthbearer.expected.issuer=a\n\
         sasl.oauthbearer.expected.audience=b\nsasl.oauthbearer.jwks.endpoint.url=http://127.0.0.1:1",
        class::SIGNED_SERVER
    );
    let read = |more| with_settings((&format!("{signed}\n{more}"), ""), false, Validator::read);
    let waived = "sasl.oauthbearer.expected.issuer=\nsasl.oauthbearer.allow.unverified.issuer=true";
    assert!(read(waived).unwrap().checks_signatures());
    let unchecking = format!("sasl.oauthbearer.jwt.validator.class={}", class::CLIENT_VALIDATOR);
    for (more, expected) in [
        ("sasl.server.callback.handler.class=", "to accept unsigned tokens"),
        ("sasl.server.callback.handler.class=a.B", "plug-ins cannot be loaded"),
        (&unchecking, "BrokerJwtValidator"),
        ("sasl.oauthbearer.expected.issuer=", "unless sasl.oauthbearer.allow.unverified.issuer"),
        ("sasl.oauthbearer.expected.audience=", "unless sasl.oauthbearer.allow.unverified.aud"),
        ("sasl.oauthbearer.jwks.endpoint.url=", "url must be set"),
        ("sasl.oauthbearer.jwks.endpoint.url=http://a:hunter2@127.0.0.1", "without a user"),
        ("sasl.oauthbearer.jwks.endpoint.url=file:///nowhere", "names /nowhere"),
        ("sasl.oauthbearer.jwks.endpoint.url=file:/dev/null", "no JSON Web Key Set"),
    ] {
        let complaint = read(more).err().expect(more);
        assert!(complaint.contains(expected) && !complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn a_login_that_could_not_work_is_refused_without_being_quoted() {
    let signed = format!(
        "sasl.login.callback.handler.class={}\nsasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1",
        class::SIGNED_LOGIN
    );
    let (plain, both) = (
        "sasl.oauthbearer.token.endpoint.url=http://127.0.0.1:1",
        "clientId=a clientSecret=hunter2",
    );
    for (more, options, expected) in [
        ("sasl.login.callback.handler.class=", both, "must be org.apache"),
        (plain, "clientId=a", "or else the JAAS option clientSecret"),
        (plain, "clientId=a clientsecret=hunter2", "does not take"),
        (plain, &format!("{both} extension_a1=hunter2"), "is not letters"),
        ("", "ssl.truststore.location=/nowhere", "its option ssl.truststore.location names"),
        ("sasl.oauthbearer.assertion.file=a", both, "is not supported"),
        (&format!("{plain}\nsasl.oauthbearer.jwt.retriever.class=a.B"), both, "plug-ins"),
        (&format!("{plain}\nsasl.login.refresh.window.factor=2"), both, "from 0.5 to 1"),
    ] {
        let complaint = with_settings((&format!("{signed}\n{more}"), options), true, login);
        let complaint = complaint.expect_err(more);
        assert!(complaint.contains(expected) && !complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn an_unsigned_token_carries_the_claims_of_its_options() {
    let options = "unsecuredLoginStringClaim_name=ann unsecuredLoginPrincipalClaimName=name \
        unsecuredLoginListClaim_scope=\"|read|write\" unsecuredLoginExtension_trace=1";
    let login = with_settings(("", options), true, login).unwrap();
    let (_, message) = block_on(login.claim()).unwrap();
    assert!(message.ends_with("\x01trace=1\x01\x01"));
    assert!(bearer::read(message.replace("Bearer", "Basic").as_bytes()).is_none());
    let token = bearer::read(message.as_bytes()).unwrap().token;
    let check = |scopes| {
        let handler = format!("sasl.server.callback.handler.class={}", class::UNSIGNED_SERVER);
        let options = format!(
            "unsecuredValidatorPrincipalClaimName=name unsecuredValidatorRequiredScope='{scopes}'"
        );
        let validator = with_settings((&handler, &options), false, Validator::read).unwrap();
        validator.check(token, &Keys::default()).map(|bearer| bearer.user)
    };
    assert_eq!(check("write read"), Ok("ann".into()));
    assert_eq!(check("read rule"), Err(Invalid::Scope("[read, rule]".into())));
}

#[test]
fn a_token_is_replaced_when_java_would_replace_it() {
    let schedule = with_settings(("", ""), true, Schedule::read).unwrap();
    let period = |seconds, random| schedule.period(Duration::from_secs(seconds), random);
    let periods = [period(3600, 0.0), period(3600, 1.0), period(600, 0.0), period(10, 0.0)];
    assert_eq!(periods.map(|it| it.as_secs_f64().round()), [2880.0, 3060.0, 300.0, 8.0]);
}

#[test]
fn a_value_outlasts_a_failure_and_is_fetched_only_when_it_does_not_fit() {
    let fetches = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&fetches);
    let fetch = move || match counted.fetch_add(1, Ordering::Relaxed) {
        0 => Ok((7, HOUR)),
        _ => Err("it is down".to_owned()),
    };
    let backoff = Backoff { first: HOUR, longest: HOUR };
    let number = Refreshed::new("a number".into(), backoff, Box::new(fetch));
    let get = |wanted| block_on(number.get(|it| *it == wanted)).map_err(|it| it.to_string());
    assert_eq!(get(7), Ok(7.into()));
    assert_eq!(get(8), Err("cannot get a number: it is down".into()));
    assert_eq!(get(7), Ok(7.into()));
    assert_eq!(fetches.load(Ordering::Relaxed), 2);
}
