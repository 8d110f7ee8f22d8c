//! Many shards, under the limits of an ordinary user or a container.

use std::fs;
use std::net::TcpStream;

use super::{FETCH_VERSION, PRODUCE_VERSION, outcome};
use crate::harness::{Batch, Broker, Connection, PATIENCE, Topic, eventually};

const SYNCED: &str = "log.flush.interval.messages=1";

fn unprivileged(settings: &[&str], limits: &[(&str, u64)]) -> Broker {
    let mut broker = Broker::new(settings);
    broker.run_unprivileged();
    limits.iter().for_each(|&(resource, value)| broker.limit(resource, value));
    broker
}

/// Each thread's value of a field of its status.
fn of_threads(broker: &mut Broker, field: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", broker.process().id())).unwrap();
    let value = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix(field)?[1..].trim().to_owned()))
    };
    threads.flatten().filter_map(value).collect()
}

fn kernel_workers(broker: &mut Broker) -> usize {
    of_threads(broker, "Name").iter().filter(|name| name.starts_with("iou-wrk")).count()
}

/// All at once, each connection writes to a partition of its own, and then reads it back.
fn write_and_read(topic: &Topic, connections: &mut [Connection]) {
    let batch = Batch::of([[7; 100_000]]).encode();
    let produce = |(index, it): (_, &mut Connection)| {
        it.send(PRODUCE_VERSION, &topic.produce_request(index, batch.clone()))
    };
    let replies: Vec<_> = (0..).zip(&mut *connections).map(produce).collect();
    for (connection, reply) in connections.iter_mut().zip(replies) {
        assert_eq!(outcome(&connection.receive(reply)), (0, 0));
    }
    let fetch = |index| topic.fetch_request(&[(index, 0)]);
    let replies: Vec<_> = (0..)
        .zip(&mut *connections)
        .map(|(index, it)| it.send(FETCH_VERSION, &fetch(index)))
        .collect();
    for ((index, connection), reply) in (0..).zip(connections).zip(replies) {
        let mut first = Some(connection.receive(reply));
        eventually("the batch is read", || {
            let reply =
                first.take().unwrap_or_else(|| connection.call(FETCH_VERSION, &fetch(index)));
            let answer = &reply.responses[0].partitions[0];
            assert_eq!(answer.error_code, 0);
            answer.records.as_ref().unwrap().ends_with(&batch[batch.len() - 100_000..])
        });
    }
}

fn use_partitions(broker: &Broker, count: usize) {
    let topic = broker.client().new_topic(count as i32, &[]);
    write_and_read(&topic, &mut (0..count).map(|_| broker.connect()).collect::<Vec<_>>());
}

#[test]
fn a_hundred_and_twenty_eight_shards_leave_a_quarter_of_the_usual_locked_memory() {
    let mut broker = unprivileged(&["kring.shards=128"], &[("memlock", 6 << 20)]);
    broker.restart();
    use_partitions(&broker, 128);
    assert_eq!(of_threads(&mut broker, "VmPin")[0], "0 kB");
}

#[test]
fn sixty_four_shards_sync_within_a_limit_of_256_threads() {
    let mut broker = unprivileged(&["kring.shards=64", SYNCED], &[("nproc", 256)]);
    broker.restart();
    use_partitions(&broker, 256);
    assert!((1..=128).contains(&kernel_workers(&mut broker)));
    broker.stop();
}

#[test]
fn shards_for_which_the_kernel_may_start_no_worker_use_their_files_all_the_same() {
    for path in ["kring.fetch.path=splice", "kring.fetch.path=copy"] {
        // The least that it starts with.
        let mut broker = unprivileged(&["kring.shards=16", path, SYNCED], &[("nproc", 45)]);
        broker.restart();
        use_partitions(&broker, 16);
        assert!(kernel_workers(&mut broker) < 8);
        assert_eq!(broker.get("/metrics").0, 200);
        broker.stop();
    }
}

#[test]
fn a_limit_that_is_too_low_for_the_shards_is_named_at_the_start() {
    for (resource, advice) in [("nproc", "`ulimit -u`"), ("nofile", "`ulimit -Hn` allows 100")] {
        let refusal =
            unprivileged(&["kring.shards=64"], &[(resource, 100)]).program().finish().stderr;
        assert!(refusal.contains(advice) && refusal.contains("lower kring.shards"), "{refusal}");
    }
}

#[test]
fn every_thread_stays_on_the_brokers_cpus() {
    let cpu = kring_runtime::allowed_cpus().unwrap().pop().unwrap().to_string();
    let mut broker = Broker::start(&[&format!("kring.cpus={cpu}"), SYNCED]);
    use_partitions(&broker, 8);
    let allowed = of_threads(&mut broker, "Cpus_allowed_list");
    assert!(kernel_workers(&mut broker) > 0 && allowed.iter().all(|it| *it == cpu), "{allowed:?}");
}

#[test]
fn with_1024_descriptors_32_shards_serve_383_connections_at_once() {
    let mut broker = Broker::new(&["kring.shards=32", "kring.fetch.path=splice", SYNCED]);
    broker.limit("nofile", 1024);
    broker.restart();
    let topic = broker.client().new_topic(383, &[]);
    eventually("no connection is left", || broker.metric("kring_connections", &[]) == 0.0);
    write_and_read(&topic, &mut (0..383).map(|_| broker.connect()).collect::<Vec<_>>());
    broker.stop();
    assert!(!broker.log().contains("Too many open files"), "{}", broker.log());
}

#[test]
fn pipes_are_closed_once_they_are_idle() {
    let mut broker = Broker::start(&["kring.fetch.path=splice"]);
    let folder = format!("/proc/{}/fd", broker.process().id());
    let pipes = || {
        let targets =
            fs::read_dir(&folder).unwrap().flatten().flat_map(|it| fs::read_link(it.path()));
        targets.filter(|target| target.to_string_lossy().starts_with("pipe:")).count()
    };
    let before = pipes();
    use_partitions(&broker, 32);
    assert!(broker.metric("kring_fetched_bytes_total", &[("path", "splice")]) > 0.0);
    eventually("they are closed", || pipes() == before);
}

#[test]
fn hundreds_of_connections_can_wait_to_be_accepted() {
    let mut broker = Broker::start(&[]);
    broker.freeze();
    let address = broker.address().parse().unwrap();
    let waiting: Vec<_> =
        (0..500).map(|_| TcpStream::connect_timeout(&address, PATIENCE).unwrap()).collect();
    broker.thaw();
    eventually("all are accepted", || {
        broker.metric("kring_connections", &[]) == waiting.len() as f64
    });
}
