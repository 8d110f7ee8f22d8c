//! `merge`, `compare` and `report`, on results of real runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::broker::Broker;
use crate::lab::{Lab, eventually, fates, number};
use crate::proxy::{Fault, Proxy};

/// The two parts of a run of 20 records, as version 0.1.0 wrote them.
pub const FORMAT_1: [&str; 2] = [include_str!("format-1/1.json"), include_str!("format-1/2.json")];

#[test]
fn two_parts_merge_to_the_totals_of_the_whole() {
    let (broker, lab) = (
        Broker::start(),
        Lab::with_workload("partitionsPerTopic: 5\nproducerRate: 500\nduration: 1s"),
    );
    let mut lead_seconds = 1;
    eventually("both parts to be ready in time", || {
        lead_seconds *= 2;
        let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + lead_seconds;
        let part = |index| {
            lab.start(&format!(
                "run w.yaml --part {index}/2 --start-at {start} --output {index}.json {}",
                broker.flag()
            ))
        };
        let finished = [1, 2].map(part).map(|running| running.finish());
        finished
            .iter()
            .all(|one| !one.output.contains("--start-at"))
            .then(|| finished.iter().for_each(|one| one.expect_health()))
    });
    lab.command("merge 1.json 2.json --output merged.json").expect_health();
    let [first, second, merged] = ["1.json", "2.json", "merged.json"].map(|name| lab.json(name));
    assert_eq!([fates(&first)[0], fates(&second)[0]], [300, 200]);
    assert_eq!(fates(&merged), fates(&lab.run(&broker.flag())));
    let slowest = |result| number(result, "/measured/end_to_end_us/max");
    assert_eq!(slowest(&merged), slowest(&first).max(slowest(&second)));
    lab.command("merge 1.json --output half.json").expect(3, "parts are missing");
    lab.command("merge 1.json r.json --output odd.json").expect(2, "not parts of one run");
}

#[test]
fn compare_catches_an_added_delay() {
    let delay_ms = Arc::new(AtomicU64::new(0));
    let chosen = delay_ms.clone();
    // Only the first request of each run is held, so that the rate is still reached.
    let proxy = Proxy::start(move |_| {
        Fault::Delay(Duration::from_millis(chosen.swap(0, Ordering::Relaxed)))
    });
    let lab = Lab::with_workload("producerRate: 100\nduration: 2s\nconsumerMode: assigned");
    let run_until = |name: &str, delay: u64, usable: fn(f64) -> bool| {
        eventually("a valid run", || {
            delay_ms.store(delay, Ordering::Relaxed);
            let finished = lab.command(&format!("run w.yaml --output {name} {}", proxy.flag()));
            finished.expect_health();
            (finished.code == Some(0)
                && usable(number(&lab.json(name), "/measured/produce_us/p99")))
            .then_some(())
        });
    };
    run_until("plain.json", 0, |p99| p99 < 700_000.0);
    run_until("delayed.json", 1000, |_| true);
    lab.command("compare --baseline plain.json --candidate delayed.json")
        .expect(1, "produce_us.p99 has regressed");
    lab.command(
        "compare --baseline delayed.json --candidate plain.json --max-regression \
        produce_us.p99=10%",
    )
    .expect(0, "pass");
    lab.command("compare --baseline plain.json delayed.json --candidate plain.json delayed.json")
        .expect(3, "cannot tell");
    lab.write(
        "other.json",
        lab.read("plain.json")
            .replace("\"workload.producerRate\": \"100\"", "\"workload.producerRate\": \"200\""),
    );
    lab.command("compare --baseline plain.json --candidate other.json")
        .expect(3, "another workload");
    lab.command("compare --baseline plain.json --candidate w.yaml")
        .expect(2, "w.yaml is not a result");
}

#[test]
fn a_run_leaves_json_an_interval_log_and_a_page_in_which_text_stays_text() {
    let lab =
        Lab::with_workload("name: <script>alert(1)</script>\nproducerRate: 100\nduration: 2s");
    let result = lab.run("--repeat 2");
    assert_eq!(
        (number(&result, "/messageSize"), number(&lab.json("r-2.json"), "/measured/acked")),
        (100.0, 200.0)
    );
    assert!(number(&result, "/run/launched/processes/0/peak_memory_bytes") > 1e6);
    let log = lab.read("r.hlog");
    let intervals = IntervalLogIterator::new(log.as_bytes())
        .filter(|entry| matches!(entry, Ok(LogEntry::Interval(_))));
    assert_eq!(intervals.count(), 6);
    lab.command("report r.json r-2.json --html page.html").expect(0, "200 acked");
    let page = lab.read("page.html");
    assert!(!["<script", "NaN", "src=", "url("].iter().any(|text| page.contains(text)));
    for lane in ["Latency over time", "CPU", "Disk", "Network", "Leaders and ISRs"] {
        assert_eq!(page.matches(&format!("<h3>{lane}</h3><svg")).count(), 2, "{lane}");
    }
    assert!(page.contains("\np99 produce: "), "no values on hover");
    let broker = &result["run"]["brokers"]["1"];
    assert_eq!(broker["version"], concat!("kring ", env!("CARGO_PKG_VERSION")));
    assert_eq!(broker["settings"]["auto.create.topics.enable"], "false");
    let mut usage = broker["usage"].as_array().unwrap().iter();
    assert!(usage.any(|it| number(it, "/network_bytes_per_sec") > 10_000.0), "{broker}");
    assert!(lab.read("r-2.logs/broker-1.log").contains("ready"));
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("producer.linger.ms"));
}

#[test]
fn results_of_format_1_open_whole() {
    let lab = Lab::new();
    lab.write("1.json", FORMAT_1[0]);
    lab.write("2.json", FORMAT_1[1]);
    lab.command("report 1.json 2.json --html page.html").expect(0, "10 acked");
    lab.command("compare --baseline 1.json --candidate 1.json").expect(0, "produce_us.p99");
    lab.command("merge 1.json 2.json --output merged.json").expect(0, "20 acked");
    let [first, second, merged] = ["1.json", "2.json", "merged.json"].map(|name| lab.json(name));
    let slowest = |result| number(result, "/measured/end_to_end_us/max");
    assert_eq!(slowest(&merged), slowest(&first).max(slowest(&second)));
    assert_eq!([&first, &merged].map(|result| number(result, "/run/format")), [1.0, 4.0]);
}

#[test]
fn runs_with_other_settings_get_a_curve_of_their_own() {
    let (lab, mut names) = (Lab::new(), Vec::new());
    for (linger, partitions) in [("0", "2"), ("5", "2"), ("5", "8")] {
        for rate in [100, 200] {
            let mut result: Value = serde_json::from_str(FORMAT_1[0]).unwrap();
            result["measured"]["offered_per_sec"] = rate.into();
            result["run"]["target"] = "kring:1".into();
            let settings = &mut result["run"]["settings"];
            settings["workload.producerRate"] = rate.to_string().into();
            settings["producer.linger.ms"] = linger.into();
            settings["workload.partitions"] = partitions.into();
            let name = format!("{}.json", names.len());
            lab.write(&name, result.to_string());
            names.push(name);
        }
    }
    lab.command(&format!("report {} --html page.html", names.join(" "))).expect(0, "acked");
    let page = lab.read("page.html");
    let chart = page.split("<figure>").find(|it| it.contains("p99 against load")).unwrap();
    // Each has a line for produce and one for end-to-end, with a dot at both rates.
    assert_eq!(["<polyline", "<circle"].map(|tag| chart.matches(tag).count()), [6, 12]);
    assert!(chart.contains("5. kring:1, producer.linger.ms=5, workload.partitions=8 produce"));
}
