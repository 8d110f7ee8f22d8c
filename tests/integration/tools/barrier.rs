//! Waits until every broker has all the changes made so far.
//!
//! Changes reach a broker in order, so it makes one more, to a topic of its own, and waits for that.

use crate::conformance::steps::{SET, TOPIC_RESOURCE, alter_request, describe_request};
use crate::harness::{Client, Connection, eventually};

const TOPIC: &str = "barrier";
const KEY: &str = "retention.ms";

pub struct Barrier {
    client: Client,
    passes: u32,
}

impl Barrier {
    pub fn new(client: &Client) -> Self {
        client.create_topic(TOPIC, 1, 3, &[]);
        Self { client: client.clone(), passes: 0 }
    }

    pub fn pass(&mut self) {
        self.passes += 1;
        let value = self.passes.to_string();
        let change = alter_request(TOPIC_RESOURCE, TOPIC, &[(SET, KEY, Some(&value))]);
        eventually("it is stored", || {
            self.client.connect().call(1, &change).responses[0].error_code == 0
        });
        let question = describe_request(TOPIC_RESOURCE, TOPIC, Some(&[KEY]));
        for address in self.client.brokers().values() {
            let mut connection = Connection::open(address);
            eventually("the broker has it", || {
                let reply = connection.call(4, &question);
                reply.results[0].configs.iter().any(|it| it.value.as_deref() == Some(&value))
            });
        }
    }
}
