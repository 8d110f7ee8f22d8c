//! `kring balance snapshot` on a standalone broker.

use kring_rules::balancer::Snapshot;

use crate::harness::{Batch, Broker, Port, Program, Topic, eventually_ok};

/// The long window holds all of a test's traffic, so rates are in the ratio of its bytes.
pub const WINDOWS: &str = "kring.balancer.windows.seconds=1,3600";

pub fn snapshot_of(address: &str) -> Program {
    Program::kring().args(["balance", "snapshot", "--bootstrap-server", address])
}

/// Waits for a snapshot that `holds`.
#[track_caller]
pub fn snapshot_where(address: &str, holds: impl Fn(&Snapshot) -> bool) -> Snapshot {
    eventually_ok("the snapshot shows the traffic", || {
        let finished = snapshot_of(address).finish();
        let snapshot = Snapshot::parse(finished.stdout.as_bytes()).or(Err(finished.stderr))?;
        if holds(&snapshot) { Ok(snapshot) } else { Err(snapshot.to_json()) }
    })
}

pub fn is_ratio(one: f64, other: f64, ratio: f64) -> bool {
    (one / other - ratio).abs() < 1e-6
}

/// Returns the number of bytes that came.
pub fn consume(broker: &Broker, topic: &Topic, partition: i32) -> usize {
    let reply = broker.connect().call(12, &topic.fetch_request(&[(partition, 0)]));
    reply.responses[0].partitions[0].records.as_ref().unwrap().len()
}

#[test]
fn a_snapshot_has_rates_sizes_and_capacities() {
    let capacities = ["kring.network.bandwidth=900", "kring.listener.bandwidths=plaintext:700"];
    let broker = Broker::start(&[WINDOWS, "broker.rack=a", capacities[0], capacities[1]]);
    let (topic, batch) = (broker.client().new_topic(3, &[]), Batch::of([[0; 1000]]));
    snapshot_where(&broker.address(), |snapshot| snapshot.partitions.len() == 3);
    for partition in [0, 0, 0, 1] {
        broker.client().produce(&topic, partition, &batch);
    }
    let size = batch.encode().len();
    assert_eq!([consume(&broker, &topic, 1), consume(&broker, &topic, 1)], [size; 2]);

    let snapshot = snapshot_where(&broker.address(), |snapshot| {
        let [hot, read, _] = &snapshot.partitions[..] else { return false };
        is_ratio(hot.bytes_in_per_sec, read.bytes_in_per_sec, 3.0)
            && is_ratio(read.bytes_out_per_sec, read.bytes_in_per_sec, 2.0)
            && (hot.size_bytes, read.size_bytes) == (3 * size as u64, size as u64)
            && hot.other_windows[0].bytes_in_per_sec == 0.0
    });
    assert!(!snapshot.estimated);
    assert_eq!(
        snapshot.partitions[0].bytes_out_per_sec + snapshot.partitions[2].bytes_in_per_sec,
        0.0
    );
    let listed = &snapshot.brokers[0];
    assert_eq!(listed.rack.as_deref(), Some("a"));
    assert_eq!(
        (listed.network_in_bytes_per_sec, listed.listener_bytes_per_sec),
        (Some(900.0), Some(700.0))
    );
    assert!(listed.disk_bytes > Some(1 << 20));
}

#[test]
fn a_window_that_is_far_from_full_is_named() {
    let broker = Broker::start(&["kring.balancer.windows.seconds=3600"]);
    let finished = snapshot_of(&broker.address()).finish();
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(1), ""));
    assert!(finished.stderr.contains("windows.seconds is 3600 s"), "{}", finished.stderr);
}

#[test]
fn an_address_without_a_broker_is_named() {
    let port = Port::reserve();
    for address in [port.address().as_str(), "127.0.0.1", ""] {
        let finished = snapshot_of(address).finish();
        assert_eq!(finished.status.code(), Some(1));
        assert!(
            finished.stderr.contains(&format!("no answer from {address}:")),
            "{}",
            finished.stderr
        );
    }
}

#[test]
fn a_client_may_not_send_a_brokers_requests() {
    use kring::link::encode_request;
    use kring_rules::link::{Call, Request};

    let broker = Broker::start(&[]);
    let request = Request::ProducerIds { broker: kring_wire::ids::BrokerId(1) };
    let mut connection = broker.connect();
    connection.write(&encode_request(1, &Call::Operator(request)).unwrap());
    assert!(connection.gets_closed());
}

#[test]
fn a_bandwidth_for_an_unknown_listener_is_refused() {
    let setting = "kring.listener.bandwidths=OTHER:5";
    let finished = Program::kring().args(["check-config", "--override", setting]).finish();
    assert_eq!(finished.status.code(), Some(2));
    assert!(finished.stderr.contains("not OTHER"), "{}", finished.stderr);
}
