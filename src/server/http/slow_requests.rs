//! `/slow-requests`

use std::time::Duration;

use serde::Serialize;

use super::shows_names;
use crate::metrics::{Cause, Timeline, api_name};
use crate::shard::{SlowRequest, View};

#[derive(Serialize)]
struct List<'a> {
    broker: i32,
    threshold_ms: i32,
    until_ms: u64,
    requests: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    ended_ms: u64,
    took_ms: f64,
    api: String,
    shard: usize,
    answered: bool,
    client_id: Option<&'a str>,
    client_address: Option<String>,
    topic: Option<&'a str>,
    partition: Option<i32>,
    stages_ms: Stages,
    waited_for: Waited,
}

#[derive(Serialize)]
struct Stages {
    unread: f64,
    queue: f64,
    handle: f64,
    acknowledge: f64,
    send: f64,
}

#[derive(Serialize)]
struct Waited {
    cause: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    broker: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<usize>,
    ms: f64,
}

pub fn json(view: &View, requests: &[SlowRequest], until_ms: u64) -> String {
    let (broker, threshold_ms) = (view.config.node_id.0, view.config.slow_request_ms);
    let requests = requests.iter().map(|request| entry(view, request)).collect();
    let list = List { broker, threshold_ms, until_ms, requests };
    serde_json::to_string(&list).expect("its keys are text") + "\n"
}

fn entry<'a>(view: &'a View, request: &'a SlowRequest) -> Entry<'a> {
    let Timeline { api_key, partition, unread, stages, wait } = request.timeline;
    let is_shown = shows_names(&view.config);
    let topic = partition.and_then(|id| view.image.topics.get(&id.topic)).filter(|_| is_shown);
    let [queue, handle, acknowledge, send] = stages.map(millis);
    Entry {
        ended_ms: request.ended_ms,
        took_ms: millis(request.timeline.time()),
        api: api_name(api_key),
        shard: request.shard,
        answered: request.is_answered,
        client_id: is_shown.then_some(&request.client_id),
        client_address: is_shown.then(|| request.peer.to_string()),
        topic: topic.map(|topic| &*topic.name),
        partition: partition.map(|id| id.index),
        stages_ms: Stages { unread: millis(unread), queue, handle, acknowledge, send },
        waited_for: Waited {
            cause: Cause::NAMES[wait.cause.kind()],
            broker: if let Cause::Follower(broker) = wait.cause { Some(broker.0) } else { None },
            shard: if let Cause::Stall(shard) = wait.cause { Some(shard) } else { None },
            ms: millis(wait.time),
        },
    }
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
