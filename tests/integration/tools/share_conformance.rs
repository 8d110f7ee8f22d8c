//! The tools of share groups print the same on three brokers of kring and of Kafka.

use super::transcript::Session;
use crate::groups::wire::Group;
use crate::harness::{Batch, Client, target_cluster};
use crate::share::wire::{ACCEPT, FROM_THE_START, ShareGroup};

#[test]
fn the_tools_of_share_groups_print_what_they_print_on_kafka() {
    let client = Client::new(&target_cluster().brokers()[&0]);
    let mut session = Session::start(&client);
    let topic = client.create_topic("jobs", 2, 3, &[]);
    client.produce(&topic, 0, &Batch::of(["a", "b", "c", "d"]));
    client.produce(&topic, 1, &Batch::of(["e", "f"]));

    // Its one member has accepted two records of partition 0, and never fetched partition 1.
    let mut busy = ShareGroup::named(&client, "jobs-busy");
    busy.set(&[FROM_THE_START]);
    busy.join("member", &[&topic], 2);
    let mut consumer = busy.consumer(&topic);
    assert_eq!(consumer.poll(), [(0, 3, 1)]);
    assert_eq!(consumer.acknowledge(&[(1, 2, &[ACCEPT])]), None);
    assert_eq!(Group::named(&client, "jobs-classic").commit_as("", -1, &topic, 1), None);

    session.replay("share-consumers");
    session.replay("share-groups");
}
