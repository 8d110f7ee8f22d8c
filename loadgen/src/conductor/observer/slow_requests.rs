//! What kring's brokers say that this run's slow requests have waited for.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;

use super::{Observer, http};
use crate::clock::{self, MILLISECOND};
use crate::measure::observation::{Cause, Observation};

const EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);

/// How far one broker's list has been read.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    since_ms: u64,
    /// This host's clock less the broker's, by the quickest reply.
    offset: Option<i128>,
    has_no_list: bool,
}

#[derive(Deserialize)]
struct List {
    broker: i32,
    until_ms: u64,
    requests: Vec<Request>,
}

#[derive(Deserialize)]
struct Request {
    ended_ms: u64,
    took_ms: f64,
    api: String,
    client_id: Option<String>,
    waited_for: Waited,
}

#[derive(Deserialize)]
struct Waited {
    cause: String,
    broker: Option<i32>,
}

impl Observer<'_> {
    pub(super) async fn watch_slow_requests(&self) {
        loop {
            self.fetch_slow_requests().await;
            tokio::time::sleep(EVERY).await;
        }
    }

    pub(super) async fn fetch_slow_requests(&self) {
        let addresses: Vec<String> = match self.trial.site.launched {
            Some(launched) => launched.http_addresses().into_iter().map(|it| it.1).collect(),
            None => self.trial.site.job.metrics.iter().map(|it| it.address.clone()).collect(),
        };
        join_all(addresses.into_iter().map(|address| self.fetch_list(address))).await;
    }

    /// A broker that is down or frozen is asked again the next time.
    async fn fetch_list(&self, address: String) {
        let mut cursor = self.lists.borrow().get(&address).copied().unwrap_or_default();
        if cursor.has_no_list {
            return;
        }
        let path = format!("/slow-requests?since_ms={}", cursor.since_ms);
        match http::get(&address, &path, PATIENCE)
            .await
            .map(|it| serde_json::from_slice::<List>(&it))
        {
            Ok(Ok(list)) => {
                let offset =
                    i128::from(clock::now()) - i128::from(list.until_ms) * i128::from(MILLISECOND);
                let offset = cursor.offset.map_or(offset, |known| known.min(offset));
                (cursor.since_ms, cursor.offset) = (list.until_ms, Some(offset));
                let all =
                    list.requests.iter().filter_map(|it| self.interpret(it, list.broker, offset));
                all.for_each(|observation| self.trial.plan.observe(observation));
            }
            // The JMX exporter answers any path with its metrics.
            Ok(Err(_)) => cursor.has_no_list = true,
            Err(error) => cursor.has_no_list = error.is::<http::NoSuchPage>(),
        }
        self.lists.borrow_mut().insert(address, cursor);
    }

    fn interpret(&self, request: &Request, broker: i32, offset: i128) -> Option<Observation> {
        let clients = &self.trial.plan.clients;
        let (network, only_consumers) = match request.api.as_str() {
            "Produce" | "AddPartitionsToTxn" | "EndTxn" => (&clients.producer.network, false),
            "Fetch" => (&clients.consumer.network, true),
            _ => return None,
        };
        if request.client_id.as_ref().is_some_and(|id| *id != network.client_id) {
            return None;
        }
        let cause = match request.waited_for.cause.as_str() {
            "follower" => Cause::Follower,
            "disk" => Cause::Disk,
            "sync" => Cause::Sync,
            "quota" => Cause::Quota,
            "memory" => Cause::Memory,
            "election" => Cause::Election,
            "stall" => Cause::Stall,
            _ => return None,
        };
        let to =
            u64::try_from(i128::from(request.ended_ms) * i128::from(MILLISECOND) + offset).ok()?;
        let from = to.saturating_sub((request.took_ms * MILLISECOND as f64) as u64);
        let broker = request.waited_for.broker.or(Some(broker));
        Some(Observation { cause, broker, only_consumers, from, to })
    }
}
