//! `cordoned.log.dirs`.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};

use super::*;

const KEY: &str = "cordoned.log.dirs";

/// On the broker `id`, for the resource `name`.
fn cordon(client: &Client, id: i32, name: &str, value: &str) -> Outcome<()> {
    let request = alter_request(BROKER_RESOURCE, name, &[(SET, KEY, Some(value))]);
    let reply = Connection::open(&client.brokers()[&id]).call(1, &request);
    outcome(reply.responses[0].error_code, ())
}

fn could_create(client: &Client, topic: CreatableTopic) -> Outcome<()> {
    let topics = vec![topic.with_name(text(&unique("topic")).into())];
    let request = CreateTopicsRequest::default().with_topics(topics).with_validate_only(true);
    outcome(client.connect().call(7, &request).topics[0].error_code, ())
}

fn with_factor(factor: i16) -> CreatableTopic {
    CreatableTopic::default().with_num_partitions(1).with_replication_factor(factor)
}

fn placed_on(id: i32) -> CreatableTopic {
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(broker_ids(&[id]));
    with_factor(-1).with_num_partitions(-1).with_assignments(vec![assignment])
}

#[test]
fn a_cordoned_directory_keeps_its_replicas_and_gets_no_others() {
    let scratch = scratch_directory();
    let [one, two] = ["one", "two"].map(|name| scratch.path().join(name).display().to_string());
    let broker = Target::single(&[&format!("log.dirs={one},{two}"), &format!("{KEY}={one}")]);
    let (client, mut connection) = (broker.client(), broker.client().connect());
    let id = *client.brokers().keys().next().unwrap();
    let set = |value: &str| cordon(&client, id, &id.to_string(), value);

    let topic = client.new_topic(4, &[]);
    assert_eq!([0, 1, 2, 3].map(|index| connection.directory_of(&topic, index)), [1; 4]);
    assert_eq!(connection.start_move(&topic, 0, 0), Err(InvalidReplicaAssignment));

    assert_eq!(set("/no/such"), Err(InvalidRequest));
    assert_eq!(set(&format!("*,{one}")), Err(InvalidRequest));
    assert_eq!(cordon(&client, id, "", "*"), Err(InvalidRequest));

    assert_eq!(set(&format!("{two},{one}")), Ok(()));
    eventually("no topic can be made", || {
        could_create(&client, with_factor(1)) == Err(InvalidReplicationFactor)
    });
    assert_eq!(could_create(&client, placed_on(id)), Err(InvalidReplicaAssignment));
    assert_eq!(client.produce(&topic, 0, &Batch::of(["still served"])), 0);

    assert_eq!(set(""), Ok(()));
    eventually("a topic can be made", || could_create(&client, with_factor(1)).is_ok());
    assert_eq!(connection.move_across(&topic, 0), 0);
}

#[cfg(feature = "peers")]
#[test]
fn a_cordoned_broker_gets_no_new_replicas() {
    use super::replicas::{reassigned, reassignment};

    let cluster = Target::cluster(&[]);
    let client = cluster.client();
    assert_eq!(cordon(&client, 2, "2", "*"), Ok(()));
    eventually("three replicas are too many", || {
        could_create(&client, with_factor(3)) == Err(InvalidReplicationFactor)
    });
    assert_eq!(could_create(&client, placed_on(2)), Err(InvalidReplicaAssignment));

    let topic = client.create_topic(&unique("topic"), 6, 2, &[]);
    assert!((0..6).all(|it| !client.partition(&topic, it).replica_nodes.contains(&BrokerId(2))));
    let reply = client.connect().call(0, &reassignment(&topic, 0, Some(&[0, 2])));
    assert_eq!(reassigned(reply), Err(InvalidReplicaAssignment));
}
