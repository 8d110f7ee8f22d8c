//! Changes and reads settings on the wire.

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;

use crate::conformance::steps::{SET, alter_request, describe_request};
use crate::harness::{Client, Connection, eventually_ok};

pub const BROKER: i8 = 4;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;
const DELETE: i8 = 1;

pub type Refusal = (ResponseError, String);

/// A resource with settings, and a connection that outlasts any limit that they set.
pub struct Settings {
    pub connection: Connection,
    pub kind: i8,
    pub name: String,
    pub validates_only: bool,
}

impl Settings {
    pub fn of(client: &Client, kind: i8, name: &str) -> Self {
        Self { connection: client.connect(), kind, name: name.into(), validates_only: false }
    }

    /// Those of the only broker.
    pub fn of_broker(client: &Client) -> Self {
        Self::of(client, BROKER, &client.brokers().keys().next().unwrap().to_string())
    }

    /// Each change is `KEY=VALUE`, or a key to delete.
    pub fn alter(&mut self, changes: &[&str]) -> Result<(), Refusal> {
        let changes = changes.iter().map(|change| match change.split_once('=') {
            Some((key, value)) => (SET, key, Some(value)),
            None => (DELETE, *change, None),
        });
        let request = alter_request(self.kind, &self.name, &Vec::from_iter(changes));
        let request = request.with_validate_only(self.validates_only);
        let answer = self.connection.call(1, &request).responses.remove(0);
        let message = answer.error_message.unwrap_or_default().to_string();
        answer.error_code.err().map_or(Ok(()), |error| Err((error, message)))
    }

    #[track_caller]
    pub fn set(&mut self, changes: &[&str]) {
        self.alter(changes).unwrap();
    }

    pub fn describe(&mut self, key: &str) -> Option<DescribeConfigsResourceResult> {
        let request = describe_request(self.kind, &self.name, Some(&[key]));
        let mut result =
            self.connection.call(4, &request.with_include_synonyms(true)).results.remove(0);
        assert_eq!(result.error_code.err(), None, "{:?}", result.error_message);
        result.configs.pop()
    }

    /// Waits for the key's value and source, then its synonyms', as `VALUE/SOURCE NAME=VALUE/SOURCE`.
    #[track_caller]
    pub fn wait_for(&mut self, key: &str, expected: &str) {
        eventually_ok(&format!("{key} is {expected}"), || {
            let config = self.describe(key).ok_or("it is not listed")?;
            let mut found =
                format!("{}/{}", config.value.as_deref().unwrap_or("null"), config.config_source);
            for it in config.synonyms {
                found += &format!(
                    " {}={}/{}",
                    it.name,
                    it.value.as_deref().unwrap_or("null"),
                    it.source
                );
            }
            if found == expected { Ok(()) } else { Err(found) }
        });
    }
}
