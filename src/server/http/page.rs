//! The status page. The templates escape every name, and the page loads nothing else.

use std::cmp::Reverse;
use std::time::Duration;

use kring_rules::balancer::Bytes;
use kring_rules::balancer::status::Progress;
use kring_rules::link::{BrokerLoad, LoadSample, Overview};
use kring_rules::metadata::{Broker, PartitionState};
use kring_runtime::clock;
use kring_wire::ids::{BrokerId, PartitionId};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::partition_counts::PartitionCounts;
use super::shown_name;
use super::trend::chart;
use crate::metrics::{ShardReport, api_name};
use crate::shard::{Lags, SlowRequest, View};

const MAX_LAGS: usize = 10;
const MAX_SLOW_REQUESTS: usize = 10;

pub struct Page {
    pub view: View,
    pub is_ready: bool,
    /// Absent if no controller has answered.
    pub overview: Option<Overview>,
    /// Two reports of each shard, and the time between them.
    pub shards: Vec<(ShardReport, ShardReport)>,
    pub sampled: Duration,
    /// By shard.
    pub connections: Vec<usize>,
    pub lags: Lags,
    /// Oldest first.
    pub slow: Vec<SlowRequest>,
}

/// One load of each broker, in the image's order, and how an amount of it is written.
type Column = (&'static str, Vec<f64>, fn(f64) -> String);

pub fn document(content: &Markup, nonce: &str) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "kring" }
                link rel="icon" href="data:,";
                style { (PreEscaped(kring_chart::STYLE)) (PreEscaped(include_str!("page.css"))) }
            }
            body {
                p id="stale" class="notice" hidden { "The broker does not answer. This is what it showed last." }
                (content)
                script nonce=(nonce) { (PreEscaped(include_str!("refresh.js"))) }
            }
        }
    };
    document.into_string()
}

impl Page {
    pub fn render(&self) -> Markup {
        let (counts, nothing) = (PartitionCounts::of(&self.view.image), Overview::default());
        let overview = self.overview.as_ref().unwrap_or(&nothing);
        html! {
            main {
                (self.header())
                @if self.overview.is_none() {
                    p.notice { "No controller has answered, so the cluster's load is unknown." }
                }
                (self.tiles(&counts, overview))
                (self.brokers(&counts, overview))
                (traffic(overview))
                div.pair { (self.hot(overview)) (self.moves(&counts, overview)) }
                (self.shards())
                (self.slow_requests())
                (self.lags())
            }
        }
    }

    fn header(&self) -> Markup {
        html! {
            header {
                h1 { "kring " span { (if self.view.config.has_broker() { "broker " } else { "controller " }) (self.view.config.node_id) } }
                @if self.is_ready { span.tag.good { "ready" } } @else { span.tag.bad { "not ready" } }
                p {
                    "cluster " (self.view.image.cluster_id) " · version " (env!("CARGO_PKG_VERSION"))
                    " · " a href="metrics" { "metrics" }
                    " · " a href="slow-requests" { "slow requests" }
                }
            }
        }
    }

    fn tiles(&self, counts: &PartitionCounts, overview: &Overview) -> Markup {
        let total = |read: fn(&LoadSample) -> f64| {
            let sum = overview.brokers.values().map(|load| read(&load.recent)).sum();
            if self.overview.is_some() { rate(sum) } else { "–".into() }
        };
        let (active, known) = (counts.active_brokers, self.view.image.brokers.len());
        let tiles = [
            ("Brokers up", format!("{active} of {known}"), active < known),
            ("Ingress", total(|it| it.ingress), false),
            ("Egress", total(|it| it.egress), false),
            ("Partitions", count(counts.partitions as f64), false),
            (
                "Under-replicated",
                count(counts.under_replicated as f64),
                counts.under_replicated > 0,
            ),
            ("Offline", count(counts.offline as f64), counts.offline > 0),
            ("Moving", count(counts.moving as f64), false),
        ];
        html! {
            dl.tiles {
                @for (name, value, is_bad) in tiles { div.bad[is_bad] { dt { (name) } dd { (value) } } }
            }
        }
    }

    fn columns(&self, counts: &PartitionCounts, overview: &Overview) -> [Column; 5] {
        let ids = || self.view.image.brokers.keys();
        let loads = |read: fn(&BrokerLoad) -> f64| {
            ids().map(|id| overview.brokers.get(id).map_or(0.0, read)).collect()
        };
        let [leaders, replicas] = [&counts.leaders, &counts.replicas]
            .map(|counts| ids().map(|id| counts.get(id).map_or(0.0, |&it| it as f64)).collect());
        let is_known = self.overview.is_some();
        let if_known = |write: fn(f64) -> String| if is_known { write } else { |_| "–".into() };
        [
            ("Ingress", loads(|it| it.recent.ingress), if_known(rate)),
            ("Egress", loads(|it| it.recent.egress), if_known(rate)),
            ("Disk", loads(|it| it.stored_bytes as f64), if_known(size)),
            ("Leaders", leaders, count),
            ("Replicas", replicas, count),
        ]
    }

    fn brokers(&self, counts: &PartitionCounts, overview: &Overview) -> Markup {
        let (image, columns) = (&self.view.image, self.columns(counts, overview));
        let mosts =
            columns.each_ref().map(|(_, loads, _)| loads.iter().copied().fold(0.0, f64::max));
        let imbalance_of = |loads: &[f64]| {
            let active = image.brokers.keys().zip(loads).filter(|(id, _)| image.is_active(**id));
            imbalance(&active.map(|(_, &load)| load).collect::<Vec<_>>())
        };
        let table = html! {
            thead { tr {
                th { "Broker" } th.text { "Address" } th.text { "Rack" }
                @for (name, ..) in &columns { th { (name) } }
            } }
            @for (row, (&id, broker)) in image.brokers.iter().enumerate() {
                tr class=(colour(overview, id)) {
                    td { i.dot {} (id) (self.tags(id, broker)) }
                    td.text { @if let Some(it) = broker.endpoints.first() { (it.host) ":" (it.port) } }
                    td.text { (broker.rack.as_deref().unwrap_or("–")) }
                    @for ((_, loads, write), most) in columns.iter().zip(mosts) {
                        td { (write(loads[row])) (bar(loads[row], most)) }
                    }
                }
            }
            tfoot { tr {
                th colspan="3" { "Imbalance " small { "1 − least/most" } }
                @for (_, loads, _) in &columns { td { (imbalance_of(loads).map_or("–".into(), percent)) } }
            } }
        };
        let note = format!("rates over the last {} s", BrokerLoad::RECENT_SECONDS);
        section("Brokers", &note, scrolling(&table))
    }

    fn tags(&self, id: BrokerId, broker: &Broker) -> Markup {
        html! {
            @if id == self.view.image.controller { span.tag { "controller" } }
            @if broker.fenced { span.tag.bad { "down" } }
            @else if broker.stopping { span.tag.bad { "stopping" } }
        }
    }

    fn name<'a>(&self, name: &'a str) -> &'a str {
        shown_name(&self.view.config, name)
    }

    /// The controller may know of a partition that this broker's image lacks yet.
    fn partition(&self, id: PartitionId) -> Option<(String, &PartitionState)> {
        let topic = self.view.image.topics.get(&id.topic)?;
        Some((format!("{}-{}", self.name(&topic.name), id.index), topic.partition(id.index)?))
    }

    fn hot(&self, overview: &Overview) -> Markup {
        let table = html! {
            thead { tr {
                th { "Partition" } th { "Leader" } th { "Produced" } th { "Consumed" } th { "Size" }
            } }
            @for hot in &overview.hot {
                @if let Some((name, state)) = self.partition(hot.id) {
                    tr {
                        td.name { (name) }
                        td { (list(state.leader.as_slice())) }
                        td { (rate(hot.produced_bytes_per_sec)) }
                        td { (rate(hot.consumed_bytes_per_sec)) }
                        td { (Bytes(hot.size_bytes)) }
                    }
                }
            }
        };
        let content = match overview.hot.is_empty() {
            true => none("No partition has had traffic."),
            false => scrolling(&table),
        };
        section("Hot partitions", &format!("over the last {} s", overview.hot_seconds), content)
    }

    fn moves(&self, counts: &PartitionCounts, overview: &Overview) -> Markup {
        let without = |state: &PartitionState, others: &[BrokerId]| {
            list(&Vec::from_iter(state.replicas.iter().copied().filter(|it| !others.contains(it))))
        };
        let table = html! {
            thead { tr { th { "Partition" } th { "From" } th { "To" } th { "Copied" } } }
            @for running in &overview.moves {
                @if let Some((name, state)) = self.partition(running.id) {
                    tr {
                        td.name { (name) }
                        td { (without(state, &state.adding)) }
                        td { (without(state, &state.removing)) }
                        td {
                            (Bytes(running.copied_bytes)) " of " (Bytes(running.size_bytes))
                            (bar(running.copied_bytes as f64, running.size_bytes as f64))
                        }
                    }
                }
            }
        };
        let content = html! {
            @if let Some(progress) = &overview.plan {
                (plan(progress))
                @for stall in &progress.stalls { p.notice { "Stalled: " (self.name(stall)) } }
            }
            @if counts.moving == 0 { (none("No partition is moving.")) } @else { (scrolling(&table)) }
        };
        section("Running moves", &shown(overview.moves.len(), counts.moving), content)
    }

    fn shards(&self) -> Markup {
        let table = html! {
            thead { tr {
                th { "Shard" } th { "Busy" } th { "Requests/s" } th { "Waiting" } th { "Appended" }
                th { "Sent" } th { "Connections" } th { "Leaders" } th { "Replicas" } th { "Stalls" }
            } }
            @for (index, (earlier, shard)) in self.shards.iter().enumerate() {
                @let per_second = |read: fn(&ShardReport) -> u64| {
                    (read(shard) - read(earlier)) as f64 / self.sampled.as_secs_f64()
                };
                @let busy = (shard.cpu_time - earlier.cpu_time).div_duration_f64(self.sampled);
                tr {
                    td { (index) }
                    td { (percent(busy.min(1.0))) (bar(busy, 1.0)) }
                    td { (count(per_second(|it| it.apis.iter().map(|api| api.received).sum()))) }
                    td { (shard.apis.iter().map(|api| api.waiting).sum::<usize>()) }
                    td { (rate(per_second(appended_bytes))) }
                    td { (rate(per_second(|it| it.fetched_bytes.iter().map(|path| path.1).sum()))) }
                    td { (self.connections[index]) }
                    td { (shard.leaders) }
                    td { (shard.partitions) }
                    td { (shard.stalls.count) }
                }
            }
        };
        section(
            "Shards",
            "of this broker; stalls of 10 ms or more since its start",
            scrolling(&table),
        )
    }

    fn slow_requests(&self) -> Markup {
        let millis = |time: Duration| format!("{} ms", count(time.as_secs_f64() * 1000.0));
        let now_ms = clock::wall_clock().as_millis() as u64;
        let table = html! {
            thead { tr {
                th { "Request" } th.text { "Client" } th.text { "Partition" } th { "Ended" } th { "Took" }
                th.text { "Waited for" } th { "Unread" } th { "Queue" } th { "Handle" }
                th { "Acknowledge" } th { "Send" }
            } }
            @for SlowRequest { ended_ms, client_id, timeline, .. } in self.slow.iter().rev().take(MAX_SLOW_REQUESTS) {
                @let partition = timeline.partition.and_then(|id| self.partition(id));
                tr {
                    td { (api_name(timeline.api_key)) }
                    td.name.text { (self.name(client_id)) }
                    td.name.text { (partition.map_or("–".into(), |(name, _)| name)) }
                    td { (count(now_ms.saturating_sub(*ended_ms) as f64 / 1000.0)) " s ago" }
                    td { (millis(timeline.time())) }
                    td.text { (timeline.wait.cause) }
                    @for time in [timeline.unread].into_iter().chain(timeline.stages) { td { (millis(time)) } }
                }
            }
        };
        let content = if self.slow.is_empty() { none("None so far.") } else { scrolling(&table) };
        let (limit_ms, all) = (self.view.config.slow_request_ms, self.slow.len());
        let note = shown(all.min(MAX_SLOW_REQUESTS), all);
        section("Slow requests", &format!("of this broker, from {limit_ms} ms {note}"), content)
    }

    fn lags(&self) -> Markup {
        let mut lags = Vec::from_iter(&self.lags.known);
        lags.sort_by_key(|lag| Reverse(lag.records));
        lags.truncate(MAX_LAGS);
        let all = self.lags.known.len() + self.lags.omitted;
        let table = html! {
            thead { tr { th { "Group" } th.text { "Topic" } th { "Records behind" } } }
            @for lag in &lags {
                tr {
                    td.name { (self.name(&lag.group)) } td.name.text { (self.name(&lag.topic)) }
                    td { (count(lag.records as f64)) }
                }
            }
        };
        let content =
            if all == 0 { none("No group has committed here.") } else { scrolling(&table) };
        let note = format!("of the groups that this broker coordinates {}", shown(lags.len(), all));
        section("Consumer lag", &note, content)
    }
}

fn traffic(overview: &Overview) -> Markup {
    let charted = || overview.brokers.iter().filter(|(_, load)| !load.trend.is_empty());
    let lines: Vec<_> = charted().map(|(&id, load)| (id, &load.trend[..])).collect();
    let rate = |level| rate(level).replace(".0 ", " ");
    let milliseconds = |us: f64| format!("{} ms", us / 1000.0);
    let content = html! {
        p.legend {
            @for (&id, _) in charted() { span class=(colour(overview, id)) { i.dot {} "broker " (id) } }
        }
        div.pair {
            (chart("Ingress", &lines, |it| it.ingress, rate))
            (chart("Egress", &lines, |it| it.egress, rate))
            (chart("Copied by replicas that are catching up", &lines, |it| it.copied, rate))
            (chart("Produce p99", &lines, |it| it.produce_p99_us as f64, milliseconds))
        }
    };
    section("Traffic", &shown(lines.len(), overview.brokers.len()), content)
}

fn plan(progress: &Progress) -> Markup {
    html! {
        p.plan {
            "The balancer's plan has done " (progress.done) " of " (progress.steps) " moves, and copied "
            (Bytes(progress.copied_bytes)) " of " (Bytes(progress.bytes)) ". Its throttle is "
            (rate(progress.bytes_per_sec as f64)) "."
            (bar(progress.copied_bytes as f64, progress.bytes as f64))
        }
    }
}

fn section(title: &str, note: &str, content: Markup) -> Markup {
    html! { section { h2 { (title) " " small { (note) } } (content) } }
}

fn scrolling(rows: &Markup) -> Markup {
    html! { div.scrolling { table { (rows) } } }
}

fn none(text: &str) -> Markup {
    html! { p.none { (text) } }
}

fn bar(amount: f64, whole: f64) -> Markup {
    let share = if whole > 0.0 { (amount / whole).min(1.0) } else { 0.0 };
    html! { span.bar { span style={ "width:" (percent(share)) } {} } }
}

/// The class of a broker's line in the charts, if it has one.
fn colour(overview: &Overview, broker: BrokerId) -> String {
    let mut charted = overview.brokers.iter().filter(|(_, load)| !load.trend.is_empty());
    charted.position(|(&id, _)| id == broker).map_or("uncharted".into(), kring_chart::colour_class)
}

fn appended_bytes(shard: &ShardReport) -> u64 {
    shard.counters.produced_bytes.get() + shard.counters.replicated_bytes.get()
}

fn imbalance(loads: &[f64]) -> Option<f64> {
    let most = loads.iter().copied().reduce(f64::max).filter(|&most| most > 0.0)?;
    Some(1.0 - loads.iter().copied().fold(most, f64::min) / most)
}

fn shown(shown: usize, all: usize) -> String {
    if shown < all { format!("({shown} of {all} shown)") } else { String::new() }
}

fn list(brokers: &[BrokerId]) -> String {
    Vec::from_iter(brokers.iter().map(BrokerId::to_string)).join(", ")
}

fn size(bytes: f64) -> String {
    Bytes(bytes as u64).to_string()
}

fn rate(bytes_per_sec: f64) -> String {
    size(bytes_per_sec) + "/s"
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn count(amount: f64) -> String {
    let mut digits = (amount.round() as u64).to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|place| digits.insert(place, ','));
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_their_thousands_apart() {
        let counts = [0.0, 999.0, 1000.0, 123_456.0, 1_234_567.0].map(count);
        assert_eq!(counts, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn there_is_no_imbalance_without_load() {
        assert_eq!(imbalance(&[4.0, 3.0, 4.0]), Some(0.25));
        assert_eq!([imbalance(&[0.0, 0.0]), imbalance(&[])], [None, None]);
    }
}
