//! The HTTP listener: its metrics, its page and its limits.

mod client_metrics;
#[cfg(feature = "peers")]
mod followers;
mod kafka_names;
mod limits;
mod metrics;
mod names;
mod page;
#[cfg(feature = "peers")]
mod prometheus;
pub mod slow_requests;

use regex::Regex;

use crate::harness::{Broker, eventually_ok};

/// The status page without its markup, with one space between any two texts.
fn page_text(broker: &Broker) -> String {
    let (status, page) = broker.get("/");
    assert_eq!(status, 200);
    let main = &page[page.find("<main>").unwrap()..page.find("</main>").unwrap()];
    let text = Regex::new("<[^>]*>").unwrap().replace_all(main, " ");
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Waits until that text matches all of these regular expressions.
#[track_caller]
pub fn wait_for_page(broker: &Broker, patterns: &[&str]) {
    eventually_ok("the page shows everything", || {
        let text = page_text(broker);
        let missing = patterns.iter().find(|it| !Regex::new(it).unwrap().is_match(&text));
        missing.map_or(Ok(()), |pattern| Err(format!("no {pattern} in {text}")))
    });
}

#[track_caller]
pub fn wait_for_metric(broker: &Broker, name: &str, labels: &[(&str, &str)], expected: f64) {
    eventually_ok(&format!("{name} {labels:?} is {expected}"), || {
        let value = broker.find_metric(name, labels);
        (value == Some(expected)).then_some(()).ok_or(value)
    });
}
