//! The status page of a standalone broker.

use regex::Regex;

use super::wait_for_page;
use crate::harness::{Batch, Broker, eventually};

#[test]
fn the_page_shows_the_broker_its_shards_and_its_hottest_partition_first() {
    let broker = Broker::start(&["broker.id=7"]);
    let (client, topic) = (broker.client(), broker.client().create_topic("orders", 3, 1, &[]));
    // Traffic counts from the controller's first whole second.
    wait_for_page(&broker, &["Hot partitions over the last [1-9]"]);
    client.produce(&topic, 0, &Batch::of([[0; 1_000]]));
    client.produce(&topic, 2, &Batch::of([vec![0; 900_000]]));
    wait_for_page(
        &broker,
        &[
            "^kring broker 7 ready",
            "Brokers up 1 of 1 .* Partitions 3 Under-replicated 0 Offline 0 Moving 0",
            &format!("7 controller {} – .* 901.1 kB 3 3 Imbalance", broker.address()),
            r"Size orders-2 7 \S+ kB/s 0 B/s 900.1 kB orders-0 7 \S+ k?B/s 0 B/s 1.1 kB Running",
            "No partition is moving",
            r"Stalls 0 \S+% .* 1 \S+% .* Consumer lag",
        ],
    );
    eventually("each chart has a line", || broker.get("/").1.matches("<polyline").count() >= 4);
}

#[test]
fn the_page_loads_nothing_else() {
    let page = Broker::start(&[]).get("/").1;
    let reference = Regex::new(r#"(?:href|src)="([^"]*)"|url\(|@import|//\w"#).unwrap();
    let found = reference.find_iter(&page).map(|it| it.as_str());
    let links = ["data:,", "metrics", "slow-requests"].map(|it| format!(r#"href="{it}""#));
    assert_eq!(Vec::from_iter(found), links);
}
