//! What a steady produce and fetch cost, in things that can be counted.

use std::alloc::System;
use std::future::pending;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, FetchRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use kring::server::{Hooks, serve};
use kring_config::Config;
use kring_rules::metadata::{Operation, PatternType, Permission, ResourceType};
use kring_wire::encode_request;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::sync::oneshot;

use super::{FETCH_VERSION, PRODUCE_VERSION};
use crate::harness::{
    Batch, Broker, Client, Codec, LATEST, Program, Topic, scratch_directory, text, versions,
};
use crate::tenants::wire::{CLIENT, FETCH, PRODUCE, REQUEST, alter_quotas};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const WINDOWS: usize = 30;
const TURNS_PER_WINDOW: usize = 10;

fn encode<R: Request>(request: &R) -> Vec<u8> {
    encode_request(0, *versions::<R>().end(), "counted", request).unwrap().into()
}

/// Allocates nothing, and returns the reply's size.
fn skip_reply(stream: &mut TcpStream) -> usize {
    let mut buffer = [0; 1024];
    stream.read_exact(&mut buffer[..4]).unwrap();
    let size = u32::from_be_bytes(*buffer.first_chunk().unwrap()) as usize;
    stream.read_exact(&mut buffer[..size]).unwrap();
    size
}

fn restrict(client: &Client, topic: &Topic) {
    let rule = AclCreation::default()
        .with_resource_type(ResourceType::Topic as i8)
        .with_resource_name(text(&topic.name))
        .with_resource_pattern_type(PatternType::Literal as i8)
        .with_principal(text("User:ANONYMOUS"))
        .with_host(text("*"))
        .with_operation(Operation::All as i8)
        .with_permission_type(Permission::Allow as i8);
    let request = CreateAclsRequest::default().with_creations(vec![rule]);
    assert_eq!(client.connect().call(3, &request).results[0].error_code, 0);
    let limits = [PRODUCE, FETCH, REQUEST].map(|key| (key, Some(1e9)));
    assert_eq!(alter_quotas(client, &[(CLIENT, None)], &limits), None);
}

/// The fewest of any window. Other threads allocate now and then, and so does a tail that grows.
fn allocations(client: &Client, codec: Codec) -> usize {
    let topic = client.new_topic(1, &[]);
    restrict(client, &topic);
    let turn = |number: usize| {
        let batch = Batch::of(["x".repeat(100)]).by(1, 0, number as i32).compressed(codec);
        let fetch: FetchRequest = topic.fetch_request(&[(0, number as i64)]);
        let produce: ProduceRequest = topic.produce_request(0, batch.encode());
        (encode(&fetch.with_max_wait_ms(60_000)), encode(&produce))
    };
    let turns: Vec<_> = (0..WINDOWS * TURNS_PER_WINDOW).map(turn).collect();
    let [mut consumer, mut producer] =
        [(); 2].map(|()| TcpStream::connect(client.bootstrap()).unwrap());
    let count = |window: &[(Vec<u8>, Vec<u8>)]| {
        let region = Region::new(ALLOCATOR);
        for (fetch, produce) in window {
            consumer.write_all(fetch).unwrap();
            producer.write_all(produce).unwrap();
            skip_reply(&mut producer);
            assert!(skip_reply(&mut consumer) > 130, "the fetch has no batch");
        }
        region.change().allocations + region.change().reallocations
    };
    let fewest = turns.chunks(TURNS_PER_WINDOW).map(count).min().unwrap();
    assert_eq!(client.offset(&topic, 0, LATEST), turns.len() as i64);
    fewest
}

#[test]
#[ignore = "the next test runs it in a process of its own"]
fn allocations_of_the_process() {
    let directory = scratch_directory();
    let settings = [
        "listeners=PLAINTEXT://127.0.0.1:0",
        "kring.http.listener=",
        "kring.shards=1",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
        &format!("log.dirs={}", directory.path().display()),
    ];
    let (config, _) = Config::load(None, &settings.map(String::from)).unwrap();
    let (on_ready, ready) = oneshot::channel();
    thread::spawn(|| {
        serve(config, Hooks { on_ready: Some(on_ready), ..Hooks::default() }, pending())
    });
    let client = Client::new(&format!("127.0.0.1:{}", ready.blocking_recv().unwrap()[0].port));
    let counts = Codec::ALL.map(|codec| (codec, allocations(&client, codec)));
    assert_eq!(counts, Codec::ALL.map(|codec| (codec, 0)));
}

#[test]
fn a_steady_produce_and_fetch_allocate_nothing() {
    let alone = ["--ignored", "--exact", "broker::counts::allocations_of_the_process"];
    let output = Program::new("counter", std::env::current_exe().unwrap()).args(alone).run();
    assert!(output.contains("1 passed"), "{output}");
}

fn submissions(broker: &Broker) -> usize {
    broker.metric("kring_shard_submissions_total", &[("shard", "0")]) as usize
}

#[test]
fn a_produce_to_many_partitions_is_one_submission_a_sync_is_one_more_and_their_fetch_is_none() {
    const PARTITIONS: i32 = 50;
    for (settings, expected) in [(&[][..], 1), (&["flush.messages=1"], 2)] {
        let broker = Broker::start(&["kring.shards=1"]);
        let (topic, mut connection) =
            (broker.client().new_topic(PARTITIONS, settings), broker.connect());
        let mut produce = topic.produce_request(0, Batch::of(["a"]).encode());
        let one = produce.topic_data[0].partition_data.remove(0);
        produce.topic_data[0]
            .partition_data
            .extend((0..PARTITIONS).map(|it| one.clone().with_index(it)));
        let mut turn = |offset| {
            let before = submissions(&broker);
            connection.call(PRODUCE_VERSION, &produce);
            let tails: Vec<_> = (0..PARTITIONS).map(|index| (index, offset)).collect();
            let fetched = connection.call(FETCH_VERSION, &topic.fetch_request(&tails));
            assert!(
                fetched.responses[0]
                    .partitions
                    .iter()
                    .all(|it| it.records.as_ref().unwrap().len() > 60)
            );
            submissions(&broker) - before
        };
        // The first turns make files, and some others include the writes behind.
        assert_eq!((0..20).map(&mut turn).min(), Some(expected), "{settings:?}");
    }
}
