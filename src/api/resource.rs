//! The kinds of things that have settings, by Kafka's numbers.

use kring_wire::ids::BrokerId;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

/// A node has only its own loggers.
pub fn check_own_id(name: &str, own: BrokerId) -> Result<(), String> {
    match name.parse().map(BrokerId) {
        Ok(id) if id == own => Ok(()),
        Ok(other) => Err(format!("This is node {own}, which has no loggers of node {other}.")),
        Err(_) => Err("Loggers are named by the id of their node.".to_owned()),
    }
}
