//! What the brokers of a running cluster use, from kring's metrics or from the JMX exporter's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::Uri;

use super::{Counters, Observer, http, period};
use crate::clock::{self, SECOND};
use crate::measure::slot::Grid;

const PATIENCE: Duration = Duration::from_secs(10);
/// A scrape is load too, so a slow one is followed by a rest of this many times its length.
const REST_FACTOR: u64 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct MetricsAddress {
    broker: Option<i32>,
    pub(super) address: String,
    path: String,
}

impl MetricsAddress {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let numbered =
            text.split_once('=').and_then(|(id, url)| Some((Some(id.parse().ok()?), url)));
        let (broker, url) = numbered.unwrap_or((None, text));
        let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let url = url.parse::<Uri>().ok().filter(|it| it.scheme_str() == Some("http"));
        let parts = url.and_then(|url| {
            let path = url.path_and_query().map(|it| it.as_str()).filter(|it| *it != "/");
            let address = format!("{}:{}", url.host()?, url.port_u16()?);
            Some(Self { broker, address, path: path.unwrap_or("/metrics").into() })
        });
        parts.ok_or("[ID=]HOST:PORT[/PATH], without TLS")
    }
}

impl Observer<'_> {
    pub(super) async fn watch_metrics(&self, source: &MetricsAddress, grid: Grid) {
        let mut last = None;
        loop {
            let began = clock::now();
            match self.scrape(source).await {
                Ok((id, counters)) => {
                    last.replace(counters).inspect(|it| self.record_usage(id, *it, counters, grid));
                }
                // Later on, the broker may be down on purpose.
                Err(error) if last.is_none() => {
                    self.note(format!("no metrics from {}: {error:#}", source.address));
                }
                Err(_) => {}
            }
            let rest = (REST_FACTOR * (clock::now() - began)).min(10 * SECOND);
            clock::sleep_until(began + rest.max(period(grid)).max(SECOND)).await;
        }
    }

    async fn scrape(&self, source: &MetricsAddress) -> Result<(i32, Counters)> {
        let page = http::get(&source.address, &source.path, PATIENCE).await?;
        let page = String::from_utf8_lossy(&page);
        let counters = counters_in(&page);
        ensure!(
            counters.cpu_seconds.or(counters.network_bytes).is_some(),
            "it has neither kring's names nor Strimzi's"
        );
        let own = broker_in(&page);
        if let Some((given, own)) = source.broker.zip(own) {
            ensure!(given == own, "they are those of broker {own}, not {given}");
        }
        let id = source.broker.or(own).or_else(|| self.only_broker_at(source));
        Ok((id.context("it does not say whose they are; write ID=HOST:PORT")?, counters))
    }

    fn only_broker_at(&self, source: &MetricsAddress) -> Option<i32> {
        let host = |address: &str| address.rsplit_once(':').map(|(host, _)| host.to_owned());
        let view = self.trial.cluster.view();
        let mut there = view.brokers.iter().filter(|it| host(it.1) == host(&source.address));
        there.next().filter(|_| there.next().is_none()).map(|(id, _)| *id)
    }
}

/// Each sample's name, labels and value.
fn samples(page: &str) -> impl Iterator<Item = (&str, &str, f64)> {
    page.lines().filter_map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' '])?);
        let (labels, rest) = rest.rsplit_once('}').unwrap_or(("", rest));
        Some((name, labels, rest.split_whitespace().next()?.parse().ok()?))
    })
}

fn broker_in(page: &str) -> Option<i32> {
    let (_, labels, _) = samples(page).find(|(name, ..)| *name == "kring_info")?;
    labels.split_once("broker=\"")?.1.split_once('"')?.0.parse().ok()
}

fn counters_in(page: &str) -> Counters {
    let (at, [mut cpu_seconds, mut disk_bytes, mut network_bytes]) = (clock::now(), [None; 3]);
    for (name, labels, value) in samples(page) {
        let sum = match name {
            "process_cpu_seconds_total" => &mut cpu_seconds,
            "kring_disk_bytes_total"
            | "kafka_server_kafkaserver_linux_disk_read_bytes"
            | "kafka_server_kafkaserver_linux_disk_write_bytes" => &mut disk_bytes,
            "kring_listener_bytes_total" => &mut network_bytes,
            // The series without a topic is the whole broker's.
            "kafka_server_brokertopicmetrics_bytesin_total"
            | "kafka_server_brokertopicmetrics_bytesout_total"
            | "kafka_server_brokertopicmetrics_replicationbytesin_total"
            | "kafka_server_brokertopicmetrics_replicationbytesout_total"
                if !labels.contains("topic=") =>
            {
                &mut network_bytes
            }
            _ => continue,
        };
        *sum.get_or_insert(0.0) += value;
    }
    Counters { at, cpu_seconds, disk_bytes, network_bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_have_an_id_a_scheme_and_a_path() {
        let parts = |text| MetricsAddress::parse(text).map(|it| (it.broker, it.address + &it.path));
        assert_eq!(parts("b1:9644"), Ok((None, "b1:9644/metrics".into())));
        assert_eq!(parts("3=http://[::1]:94/a?b=1"), Ok((Some(3), "[::1]:94/a?b=1".into())));
        assert!(["b1", "https://b1:1", "x=b 1:2"].iter().all(|text| parts(text).is_err()));
    }

    #[test]
    fn the_exporters_page_gives_the_whole_brokers_bytes_once() {
        let counters = counters_in(
            "# HELP process_cpu_seconds_total 5\nprocess_cpu_seconds_total 1.5 1700000000\n\
             kafka_server_brokertopicmetrics_bytesin_total 2.0E3\n\
             kafka_server_brokertopicmetrics_bytesin_total{topic=\"a} b\",} 2000.0\n\
             kafka_server_brokertopicmetrics_replicationbytesout_total 40.0\n",
        );
        let Counters { cpu_seconds, disk_bytes, network_bytes, .. } = counters;
        assert_eq!([cpu_seconds, disk_bytes, network_bytes], [Some(1.5), None, Some(2040.0)]);
    }
}
