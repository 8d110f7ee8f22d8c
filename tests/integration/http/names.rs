//! Whatever a name holds, it stays text.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest};

use super::metrics::families;
use super::wait_for_page;
use crate::groups::wire::Group;
use crate::harness::{Batch, Broker, frame, text};

const NAME: &str = "\"} 1\nforged 2\n\\\u{1b}[2J</td><script>alert('é')</script>&amp;";

#[test]
fn names_stay_text_in_labels_on_the_page_and_in_the_log() {
    let mut broker =
        Broker::new(&["broker.rack=<img src=x>", "group.initial.rebalance.delay.ms=100"]);
    broker.set_env("KRING_LOG", "kring=trace");
    broker.restart();
    let (client, topic) = (broker.client(), broker.client().new_topic(1, &[]));
    client.produce(&topic, 0, &Batch::of(["a"; 3]));
    let mut group = Group::named(&client, NAME);
    group.connection.client_id = NAME.into();
    assert_eq!(group.commit(8, group.commit_request(&topic, 1)), None);
    group.settle(&group.subscriber(&topic), b"");

    let named = MetadataRequestTopic::default().with_name(Some(text(NAME).into()));
    let asked = group.call(12, MetadataRequest::default().with_topics(Some(vec![named])));
    let wanted = CreatableTopic::default().with_name(text(NAME).into());
    let created = group.call(7, CreateTopicsRequest::default().with_topics(vec![wanted]));
    assert!(asked.topics[0].error_code != 0 && created.topics[0].error_code != 0);
    group.connection.write(&frame(format!("\0\u{3}\0\u{1}\0\0\0\0{NAME}").as_bytes()));
    assert!(group.connection.gets_closed());

    let metrics = broker.get("/metrics").1;
    families(&metrics);
    let label = "\\\"} 1\\nforged 2\\n\\\\\u{1b}[2J</td><script>alert('é')</script>&amp;";
    assert!(metrics.contains(&format!("{{group=\"{label}\",topic=\"{}\"}} 2\n", topic.name)));

    let script = r"&lt;/td&gt;&lt;script&gt;alert\('é'\)&lt;/script&gt;&amp;amp; topic-\d+ 2";
    wait_for_page(&broker, &[script, "&lt;img src=x&gt;"]);

    assert_eq!(
        super::slow_requests::latest(&broker.http_address(), "JoinGroup")["client_id"],
        NAME
    );
    assert!(!broker.get("/").1.contains("<script>alert"));

    let log = broker.log();
    assert!(!log.contains("\nforged") && !log.contains('\u{1b}'), "{log}");
}
