//! Refusals that are the same on kring and on Apache Kafka.

mod hiding;
mod logins;
mod partial;
mod requests;
mod share;
mod walk;

use std::fmt::Debug;
use std::sync::LazyLock;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::*;
use kring_rules::metadata::Operation::*;
use kring_rules::metadata::{CLUSTER_NAME, Operation, ResourceType as Kind};
use regex::Regex;

use super::stage::*;
use crate::conformance::steps::*;
use crate::groups::wire::Group;
use crate::harness::*;
use crate::transactions::producer::Producer;

/// Every error in a reply, at any depth, in the order of its fields.
fn errors(reply: &impl Debug) -> Vec<ResponseError> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"error_code: (-?\d+)").unwrap());
    let reply = format!("{reply:?}");
    CODE.captures_iter(&reply).filter_map(|it| it[1].parse::<i16>().unwrap().err()).collect()
}

/// A topic of one partition, which holds the record `a`.
fn topic() -> Topic {
    let topic = stage().root().new_topic(1, &[]);
    stage().root().produce(&topic, 0, &Batch::of(["a"]));
    topic
}
