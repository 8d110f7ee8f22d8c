//! `merge`, `compare` and `report`, on results of real runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::broker::Broker;
use crate::lab::{Lab, eventually, fates, number};
use crate::proxy::{Fault, Proxy};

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
    assert_eq!(
        (
            page.matches("<svg").count(),
            page.matches("<script").count(),
            page.matches("NaN").count()
        ),
        (6, 0, 0)
    );
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("producer.linger.ms"));
}
