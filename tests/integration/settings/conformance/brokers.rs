//! Which of a broker's keys change at run time.

use kafka_protocol::ResponseError::InvalidRequest;

use crate::conformance::steps::check_table;
use crate::harness::target;
use crate::settings::steps::{BROKER, Settings};

#[cfg(feature = "peers")]
#[test]
fn every_key_that_kafka_calls_dynamic_is_taken() {
    let listing = crate::harness::Program::java("DynamicKeys").run();
    assert!(listing.lines().count() > 100, "{listing}");
    let (mut own, mut all) = (Settings::of_broker(&target()), Settings::of(&target(), BROKER, ""));
    (own.validates_only, all.validates_only) = (true, true);
    let mut refusals = Vec::new();
    for line in listing.lines() {
        let key = line.split('=').next().unwrap();
        let outcome = match key {
            "listeners" | "listener.security.protocol.map" => {
                let current = own.describe(key).unwrap().value.unwrap();
                own.alter(&[&format!("{key}={current}")])
            }
            "min.insync.replicas" => all.alter(&[line]),
            _ if ["ssl.", "sasl.", "listener.", "principal.", "cordoned."]
                .iter()
                .any(|it| key.starts_with(it)) =>
            {
                own.alter(&[line])
            }
            _ => own.alter(&[line]).and(all.alter(&[line])),
        };
        refusals.extend(outcome.err().map(|refusal| format!("{line}: {refusal:?}")));
    }
    assert!(refusals.is_empty(), "{}", refusals.join("\n"));
}

#[test]
fn a_tuning_key_is_stored_and_listed() {
    const KEY: &str = "num.recovery.threads.per.data.dir";
    let mut broker = Settings::of_broker(&target());
    broker.set(&[&format!("{KEY}=3")]);
    broker.wait_for(KEY, &format!("3/2 {KEY}=3/2 {KEY}=2/5"));
    assert!(!broker.describe(KEY).unwrap().read_only);
    broker.set(&[KEY]);
}

#[test]
fn a_password_is_stored_and_never_shown() {
    const KEY: &str = "listener.name.plaintext.ssl.keystore.password";
    let mut broker = Settings::of_broker(&target());
    broker.set(&[&format!("{KEY}=hunter2")]);
    broker.wait_for(KEY, &format!("null/2 {KEY}=null/2"));
    assert!(broker.describe(KEY).unwrap().is_sensitive);
    broker.set(&[KEY]);
}

#[test]
fn a_bad_value_or_a_wrong_place_is_refused_in_kafkas_words() {
    let own = Settings::of_broker(&target()).name;
    let rows = [
        (
            "num.io.threads=0",
            &*own,
            "Invalid value 0 for configuration num.io.threads: Value must be at least 1",
        ),
        (
            "group.consumer.assignment.interval.ms=15001",
            &own,
            "group.consumer.assignment.interval.ms must be less than or equal to \
             group.consumer.max.assignment.interval.ms",
        ),
        (
            "max.connections.per.ip=0",
            &own,
            "requirement failed: max.connections.per.ip can be set to zero only if \
             max.connections.per.ip.overrides property is set.",
        ),
        (
            "ssl.keystore.type=PEM",
            &own,
            "These security configs can be dynamically updated only per-listener using the \
             listener prefix: [ssl.keystore.type]",
        ),
        (
            "listener.name.plaintext.ssl.keystore.type=PEM",
            "",
            "Cannot update these configs at default cluster level, broker id must be specified: \
             [listener.name.plaintext.ssl.keystore.type]",
        ),
    ];
    let rows =
        rows.map(|(change, name, why)| (change, (change, name), Err((InvalidRequest, why.into()))));
    check_table(rows, |(change, name)| Settings::of(&target(), BROKER, name).alter(&[change]));
}
