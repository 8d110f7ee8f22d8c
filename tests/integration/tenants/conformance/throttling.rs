//! What a client sees when it exceeds a quota. Limits are so low that no machine is too slow for them.

use super::*;

/// A connection whose client id alone has this quota.
fn limited(key: &str, limit: f64) -> Connection {
    let mut connection = target().connect();
    connection.client_id = unique("limited");
    let entity = [(CLIENT, Some(connection.client_id.as_str()))];
    assert_eq!(alter_quotas(&target(), &entity, &[(key, Some(limit))]), None);
    // Kafka may publish the quota with the first topic, and then applies the topic first.
    settle();
    settle();
    connection
}

fn sibling(of: &Connection) -> Connection {
    let mut connection = target().connect();
    connection.client_id.clone_from(&of.client_id);
    connection
}

fn is_muted(connection: &mut Connection) -> bool {
    connection.send(0, &ApiVersionsRequest::default());
    connection.is_silent_for(A_MOMENT)
}

#[test]
fn a_produce_beyond_the_quota_is_stored_and_mutes_its_connection_for_as_long_as_it_costs() {
    let (topic, mut connection) = (target().new_topic(1, &[]), limited(PRODUCE, 10.0));
    let request = topic.produce_request(0, Batch::of(["x".repeat(100_000)]).encode());
    let reply = connection.call(12, &request);
    // 10,000 s for the value and a little for the framing, less the 10 s that are free.
    assert!((9_990_000..10_020_000).contains(&reply.throttle_time_ms), "{reply:?}");
    assert_eq!(appended(&only_answer(reply)), Ok(0));
    assert!(is_muted(&mut connection));

    let small = topic.produce_request(0, Batch::of(["x"]).encode());
    assert_eq!(target().connect().call(12, &small).throttle_time_ms, 0);
}

#[test]
fn a_producer_that_wants_no_reply_is_muted_too() {
    let (topic, mut connection) = (target().new_topic(1, &[]), limited(PRODUCE, 10.0));
    let request = topic.produce_request(0, Batch::of(["x".repeat(100_000)]).encode());
    connection.send(12, &request.with_acks(0));
    assert!(is_muted(&mut connection));
}

#[test]
fn a_new_connection_fetches_nothing_while_its_client_is_beyond_the_quota() {
    let (topic, mut connection) = (topic_with(&[&[&"x".repeat(100_000)]]), limited(FETCH, 10.0));
    let request = topic.fetch_request(&[(0, 0)]);
    assert!(connection.call(12, &request).throttle_time_ms > 9_000_000);
    assert!(is_muted(&mut connection));

    let reply = sibling(&connection).call(12, &request);
    assert!(reply.throttle_time_ms > 9_000_000 && reply.responses.is_empty(), "{reply:?}");
    assert_eq!(reply.error_code, 0);
}

#[test]
fn request_time_delays_any_api_by_a_second_at_most() {
    let mut connection = limited(REQUEST, 1e-6);
    let delay_ms = eventually_some("it is throttled", || {
        Some(connection.try_metadata(&[]).unwrap().throttle_time_ms).filter(|millis| *millis > 0)
    });
    assert_eq!(delay_ms, 1000);
}
