//! Subscriptions, GetTelemetrySubscriptions and PushTelemetry. Without a plug-in Kafka does not
//! advertise the two, but it answers them.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{
    ApiVersionsRequest, GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse,
    PushTelemetryRequest,
};
use uuid::Uuid;

use crate::conformance::steps::check_table;
use crate::harness::{Connection, eventually_some, target, text, unique};
use crate::settings::steps::{CLIENT_METRICS, Settings};

const DEFAULT_INTERVAL_MS: i32 = 300_000;

fn ask(connection: &mut Connection, id: Uuid) -> GetTelemetrySubscriptionsResponse {
    connection.call(0, &GetTelemetrySubscriptionsRequest::default().with_client_instance_id(id))
}

fn push_of(asked: &GetTelemetrySubscriptionsResponse) -> PushTelemetryRequest {
    let push = PushTelemetryRequest::default().with_client_instance_id(asked.client_instance_id);
    push.with_subscription_id(asked.subscription_id)
}

fn push(connection: &mut Connection, push: &PushTelemetryRequest) -> Option<ResponseError> {
    connection.call(0, push).error_code.err()
}

/// What a new instance is told, once that is these prefixes.
#[track_caller]
fn wait_for(connection: &mut Connection, prefixes: &[&str]) -> GetTelemetrySubscriptionsResponse {
    eventually_some("the subscriptions are in force", || {
        let mut asked = ask(connection, Uuid::nil());
        asked.requested_metrics.sort();
        asked.requested_metrics.iter().map(|it| &**it).eq(prefixes.iter().copied()).then_some(asked)
    })
}

/// A connection with a client id of its own, and a subscription to its metrics.
fn subscribed() -> (Connection, Settings) {
    let (mut connection, name) = (target().connect(), unique("client"));
    let mut subscription = Settings::of(&target(), CLIENT_METRICS, &name);
    subscription.set(&["metrics=a.", "interval.ms=200000", &format!("match=client_id={name}")]);
    connection.client_id = name;
    (connection, subscription)
}

#[test]
fn a_client_that_nothing_matches_gets_an_id_and_is_asked_for_nothing() {
    let mut connection = target().connect();
    let asked = ask(&mut connection, Uuid::nil());
    assert_eq!((asked.error_code.err(), asked.client_instance_id.is_nil()), (None, false));
    assert_eq!((asked.requested_metrics.len(), asked.push_interval_ms), (0, DEFAULT_INTERVAL_MS));
    assert_eq!(asked.accepted_compression_types, [4, 3, 1, 2]);
    assert_eq!(asked.telemetry_max_bytes, 1 << 20);
    let own = Uuid::new_v4();
    assert_eq!(ask(&mut connection, own).client_instance_id, own);
}

#[test]
fn the_subscriptions_that_match_add_up_and_a_change_is_noticed_at_the_next_push() {
    let ((mut connection, mut first), software) = (subscribed(), unique("software"));
    let hello = ApiVersionsRequest::default().with_client_software_name(text(&software));
    connection.call(3, &hello.with_client_software_version(text("1.2")));
    let mut second = Settings::of(&target(), CLIENT_METRICS, &software);
    let pattern = r"client_software_version=1\..,client_source_address=127.0.0.1";
    let pattern = format!("match=client_software_name={software},{pattern}");
    second.set(&["metrics=b.,a.", "interval.ms=100000", &pattern]);
    let asked = wait_for(&mut connection, &["a.", "b."]);
    assert_eq!(asked.push_interval_ms, 100_000);
    second.wait_for("metrics", "b.,a./7 metrics=b.,a./7");

    first.set(&["metrics=*"]);
    wait_for(&mut connection, &["*"]);
    assert_eq!(push(&mut connection, &push_of(&asked)), Some(UnknownSubscriptionId));
    let anew = ask(&mut connection, asked.client_instance_id);
    // Kafka throttles any other push that comes in the same millisecond as the question.
    assert_eq!(push(&mut connection, &push_of(&anew).with_terminating(true)), None);

    second.set(&["metrics", "interval.ms", "match"]);
    second.wait_for("interval.ms", "300000/5");
}

#[test]
fn a_client_comes_once_in_its_interval_and_once_more_to_end() {
    let (mut connection, _) = subscribed();
    let asked = wait_for(&mut connection, &["a."]);
    let (usual, last) = (push_of(&asked), push_of(&asked).with_terminating(true));
    // On Kafka, any other case's subscription resets the interval.
    eventually_some("it is throttled", || {
        ask(&mut connection, asked.client_instance_id)
            .error_code
            .err()
            .filter(|it| *it == ThrottlingQuotaExceeded)
    });
    eventually_some("its second push is throttled", || {
        push(&mut connection, &usual).filter(|it| *it == ThrottlingQuotaExceeded)
    });
    assert_eq!(push(&mut connection, &last), None);
    eventually_some("it has ended", || {
        push(&mut connection, &last).filter(|it| *it == InvalidRequest)
    });
}

#[test]
fn a_bad_push_is_refused() {
    let (mut connection, _) = subscribed();
    let mut sound = || push_of(&wait_for(&mut connection, &["a."]));
    let large = vec![0; (1 << 20) + 1].into();
    let rows = [
        ("no id", sound().with_client_instance_id(Uuid::nil()), Some(InvalidRequest)),
        ("another subscription", sound().with_subscription_id(7), Some(UnknownSubscriptionId)),
        ("an unknown codec", sound().with_compression_type(9), Some(UnsupportedCompressionType)),
        ("too much", sound().with_metrics(large), Some(TelemetryTooLarge)),
        ("nothing", sound(), None),
    ];
    check_table(rows, |request| push(&mut connection, &request));
}

#[test]
fn a_bad_subscription_is_refused_in_kafkas_words() {
    let rows = [
        ("x=1", InvalidRequest, "Unknown client metrics configuration: x"),
        (
            "interval.ms=99",
            InvalidRequest,
            "Invalid value 99 for interval.ms, interval must be between 100 and 3600000 (1 hour)",
        ),
        (
            "interval.ms=a",
            InvalidConfig,
            "Invalid value a for configuration interval.ms: Not a number of type INT",
        ),
        ("match=x=y", InvalidConfig, "Illegal client matching pattern: x=y"),
        ("match=client_id=", InvalidConfig, "Illegal client matching pattern: client_id="),
        ("match=client_id=(", InvalidConfig, "Illegal client matching pattern: client_id=("),
    ];
    let mut subscription = Settings::of(&target(), CLIENT_METRICS, &unique("subscription"));
    let rows = rows.map(|(change, error, why)| (change, change, Err((error, why.into()))));
    check_table(rows, |change| subscription.alter(&[change]));
}
