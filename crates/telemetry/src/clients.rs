//! The clients that are asked for metrics: when each may come again, and its latest report.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::report::Report;
use crate::subscriptions::Demand;

/// As many as Kafka keeps.
pub(crate) const MAX_CLIENTS: usize = 16_384;
/// Of all reports together.
pub(crate) const MAX_BYTES: usize = 64 << 20;
/// A client is forgotten after three of its intervals, but not before a scraper has seen it.
const LEAST_LIFETIME_MS: u64 = 60_000;
const SWEEP_INTERVAL_MS: u64 = 1000;

#[derive(Default)]
pub struct Clients {
    instances: BTreeMap<Uuid, Instance>,
    bytes: usize,
    dropped_series: u64,
    next_sweep_ms: u64,
}

#[derive(Default)]
struct Instance {
    demand: i32,
    next_ask_ms: u64,
    next_push_ms: u64,
    has_terminated: bool,
    expires_ms: u64,
    report: Arc<Report>,
}

/// All that a scrape shows. It can be made into text without holding [`Clients`].
pub struct Page {
    reports: Vec<Arc<Report>>,
    bytes: usize,
    dropped_series: u64,
}

impl Clients {
    /// For a GetTelemetrySubscriptions.
    pub fn on_ask(&mut self, now_ms: u64, id: Uuid, demand: &Demand) -> Result<(), ResponseError> {
        let Some(instance) = self.hear(now_ms, id, demand) else { return Ok(()) };
        if now_ms < instance.next_ask_ms {
            return Err(ResponseError::ThrottlingQuotaExceeded);
        }
        // Clients spread their first pushes, so that one may come at any time.
        (instance.next_ask_ms, instance.next_push_ms) = (now_ms + demand.interval_ms as u64, 0);
        Ok(())
    }

    /// For a PushTelemetry, with what is wrong with the request itself. Kafka looks at that last.
    pub fn on_push(
        &mut self,
        now_ms: u64,
        (id, demand): (Uuid, &Demand),
        is_terminating: bool,
        soundness: Result<(), ResponseError>,
    ) -> Result<(), ResponseError> {
        let Some(instance) = self.hear(now_ms, id, demand) else { return soundness };
        if instance.has_terminated {
            return Err(ResponseError::InvalidRequest);
        }
        if is_terminating {
            (instance.has_terminated, instance.expires_ms) = (true, now_ms + LEAST_LIFETIME_MS);
        } else if now_ms < instance.next_push_ms {
            return Err(ResponseError::ThrottlingQuotaExceeded);
        }
        instance.next_push_ms = now_ms + demand.interval_ms as u64;
        instance.next_ask_ms = match soundness {
            Err(
                ResponseError::UnknownSubscriptionId | ResponseError::UnsupportedCompressionType,
            ) => 0,
            _ => instance.next_push_ms,
        };
        soundness
    }

    /// A report without room is dropped whole, and takes the client's last one with it.
    pub fn keep(&mut self, id: Uuid, report: Report) {
        self.dropped_series += report.dropped as u64;
        let mut instance = self.instances.get_mut(&id);
        self.bytes -= instance.as_mut().map_or(0, |it| std::mem::take(&mut it.report).bytes);
        match instance.filter(|_| self.bytes + report.bytes <= MAX_BYTES) {
            Some(instance) => {
                self.bytes += report.bytes;
                instance.report = Arc::new(report);
            }
            None => self.dropped_series += report.series as u64,
        }
    }

    pub fn page(&mut self, now_ms: u64) -> Page {
        self.sweep(now_ms);
        let reports = self.instances.values().map(|it| Arc::clone(&it.report)).collect();
        Page { reports, bytes: self.bytes, dropped_series: self.dropped_series }
    }

    /// Nothing for a new client that finds no room.
    fn hear(&mut self, now_ms: u64, id: Uuid, demand: &Demand) -> Option<&mut Instance> {
        self.sweep(now_ms);
        if self.instances.len() >= MAX_CLIENTS && !self.instances.contains_key(&id) {
            return None;
        }
        let instance = self.instances.entry(id).or_default();
        if instance.demand != demand.id {
            (instance.demand, instance.next_ask_ms, instance.next_push_ms) = (demand.id, 0, 0);
        }
        if !instance.has_terminated {
            instance.expires_ms = now_ms + LEAST_LIFETIME_MS.max(3 * demand.interval_ms as u64);
        }
        Some(instance)
    }

    fn sweep(&mut self, now_ms: u64) {
        if now_ms >= self.next_sweep_ms {
            self.next_sweep_ms = now_ms + SWEEP_INTERVAL_MS;
            let expired = self.instances.extract_if(.., |_, it| it.expires_ms <= now_ms);
            self.bytes -= expired.map(|(_, instance)| instance.report.bytes).sum::<usize>();
        }
    }
}

impl Page {
    /// In Prometheus's text format, which wants the lines of a family together.
    pub fn render(&self) -> String {
        let mut text = String::with_capacity(self.bytes);
        let own = [
            (
                "clients",
                "gauge",
                "The clients that are asked for metrics",
                self.reports.len() as u64,
            ),
            ("bytes", "gauge", "The memory of their latest pushes", self.bytes as u64),
            ("dropped_series_total", "counter", "Series that were left out", self.dropped_series),
        ];
        for (name, kind, help, value) in own {
            let name = format!("kring_telemetry_{name}");
            _ = writeln!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}\n{name} {value}");
        }
        let mut families: Vec<_> = self.reports.iter().flat_map(|it| &it.families).collect();
        families.sort_by_key(|(name, _)| *name);
        for same in families.chunk_by(|one, other| one.0 == other.0) {
            let name = same[0].0;
            let kind = if same.iter().all(|it| it.1.is_counter) { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP {name} As clients push it.\n# TYPE {name} {kind}");
            text.extend(same.iter().map(|(_, family)| &*family.lines));
        }
        text
    }
}
