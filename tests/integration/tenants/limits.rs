//! What kring refuses and Kafka does not.

use kafka_protocol::ResponseError::{InvalidRequest, UnacceptableCredential};
use kafka_protocol::error::ParseResponseErrorCode;

use super::wire::*;
use crate::harness::Broker;

#[test]
fn what_is_not_served_or_too_long_is_refused_by_name() {
    let broker = Broker::start(&[]);
    let (client, longest, too_long) = (broker.client(), "n".repeat(512), "n".repeat(513));
    for (kind, name, key, limit, words) in [
        ("ip", "127.0.0.1", "connection_creation_rate", 1.0, "entity type ip is not served"),
        (USER, "a", "controller_mutation_rate", 1.0, "controller_mutation_rate is not served"),
        (USER, "a", REQUEST, f64::NAN, "greater than 0"),
        (USER, "a", REQUEST, f64::INFINITY, "too large"),
        (CLIENT, too_long.as_str(), FETCH, 1.0, "at most 512 bytes"),
    ] {
        let request = quota_request(&[(kind, Some(name))], &[(key, Some(limit))]);
        let result = client.connect().call(1, &request).entries.remove(0);
        assert_eq!(result.error_code.err(), Some(InvalidRequest));
        assert!(result.error_message.as_ref().unwrap().contains(words), "{result:?}");
    }
    assert_eq!(upsert(&client, upsertion(&longest, 1, 4096)), None);
    for refused in [
        upsertion(&too_long, 1, 4096),
        upsertion("a", 1, 4096).with_salt(vec![0; 513].into()),
        upsertion("a", 1, 4096).with_salted_password(Vec::new().into()),
    ] {
        assert_eq!(upsert(&client, refused), Some(UnacceptableCredential));
    }
}
