//! What a record costs as brokers get more shards, counted since few hosts could time it.
//!
//! Three brokers replicate every partition. Each shard brings the same number of partitions, one
//! producer and one consumer, whose partitions are on any shard.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use kring::store::zookeeper::model::Ensemble;
use kring_runtime::simulation::{self, Counts, Host};
use kring_runtime::{clock, control};
use kring_wire::{Batch, BatchBuilder};

use crate::checkers::demand;
use crate::node::Node;
use crate::scenarios::Client;
use crate::settings::Settings;
use crate::{fail, sleep_ms};

const SHARDS: [usize; 3] = [2, 8, 64];
const MAX_GROWTH: f64 = 1.5;
const WIDE_BATCHES: usize = 30;
const FIGURES: [&str; 4] = ["messages", "wake-ups", "system calls", "streams a shard"];

const BROKERS: usize = 3;
const LED_PER_SHARD: usize = 16;
const TOPIC: TopicName = TopicName(StrBytes::from_static_str("scale"));
const MEASURED: Duration = Duration::from_millis(600);

/// Prints the table, and fails if a count grows by too much from 8 shards to 64.
pub fn compare() -> ExitCode {
    println!("batches  shards  {}", FIGURES.map(|it| format!("{it:>15}")).join(" "));
    let [narrow, wide] = [1, WIDE_BATCHES].map(|batches| SHARDS.map(|it| run_apart(it, batches)));
    let mut holds = true;
    for (place, figure) in FIGURES.iter().enumerate() {
        let [growth, wide_growth] = [&narrow, &wide].map(|rows| rows[2][place] / rows[1][place]);
        println!(
            "{figure}: {growth:.2} times as many with 64 as with 8, or {wide_growth:.2} if wide"
        );
        // A request must reach every shard that it has a batch for. Spread over more, it shares less
        // of that among its batches, and at worst nothing.
        holds &= growth <= MAX_GROWTH && wide[2][place] <= narrow[2][place];
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_apart(shards: usize, batches: usize) -> Vec<f64> {
    let mut command = Command::new("/proc/self/exe");
    let output = command.arg("--count").args([shards, batches].map(|it| it.to_string())).output();
    let output = output.expect("the simulator can start itself");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let row: Vec<f64> = text.split_whitespace().map(|it| it.parse().expect("a number")).collect();
    let cells: Vec<_> = row.iter().map(|it| format!("{it:15.2}")).collect();
    println!("{batches:7}  {shards:6}  {}", cells.join(" "));
    row
}

/// Prints one row's figures.
pub fn count(shards: usize, batches: usize) -> ! {
    simulation::set_cores((BROKERS * shards) as u32);
    if let Err(stuck) = simulation::run(0, measure(shards, batches)) {
        fail("progress", format_args!("{stuck}"));
    }
    simulation::exit(0)
}

async fn measure(shards: usize, batches: usize) {
    let read = start(shards, batches).await;
    control::sleep(Duration::from_secs(1)).await;
    let (before, read_before) = (simulation::counts(), read.get());
    control::sleep(MEASURED).await;
    let (after, records) = (simulation::counts(), (read.get() - read_before) as f64);
    let per_record = |count: fn(&Counts) -> u64| (count(&after) - count(&before)) as f64 / records;
    println!(
        "{} {} {} {}",
        per_record(|it| it.messages),
        per_record(|it| it.wake_ups),
        per_record(|it| it.wake_ups + it.sleeps + it.socket_calls),
        after.connections as f64 / (BROKERS * shards) as f64,
    );
}

/// Returns the number of records that the consumers have read.
async fn start(shards: usize, batches: usize) -> Rc<Cell<usize>> {
    let store = Ensemble::start(Host::new("zookeeper", Ipv4Addr::new(10, 0, 1, 1).into()));
    let settings = Settings::plain(BROKERS as i32, shards);
    let brokers: Vec<_> =
        (1..=BROKERS as u8).map(|id| Node::start(id.into(), id, &settings)).collect();
    demand("the first start", async || brokers.iter().all(|it| it.is_ready())).await;
    let topic = CreatableTopic::default()
        .with_name(TOPIC)
        .with_num_partitions((BROKERS * shards * LED_PER_SHARD) as i32)
        .with_replication_factor(BROKERS as i16);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    Client::connect(&brokers[0]).await.call(7, &request).await;
    control::sleep(Duration::from_secs(2)).await;

    let (image, read) = (store.image("/").expect("the tree is sound"), Rc::default());
    for broker in &brokers {
        let is_led = |leader| leader == Some(kring_wire::ids::BrokerId(broker.id));
        let mut led: Vec<_> =
            image.partitions().filter(|it| is_led(it.1.leader)).map(|it| it.0.index).collect();
        fastrand::shuffle(&mut led);
        for own in led.chunks(LED_PER_SHARD) {
            control::spawn(produce(Client::connect(broker).await, led.clone(), batches));
            control::spawn(consume(Client::connect(broker).await, own.into(), Rc::clone(&read)));
        }
    }
    read
}

/// Every producer sends about 100 records a second.
async fn produce(mut client: Client, partitions: Vec<i32>, batches: usize) {
    loop {
        sleep_ms(0..20 * batches as u64).await;
        let data = |&index: &i32| {
            let mut batch = BatchBuilder::new();
            batch.push(clock::wall_clock().as_millis() as i64, None, None);
            let records = Some(batch.finish().to_bytes());
            PartitionProduceData::default().with_index(index).with_records(records)
        };
        let data = fastrand::choose_multiple(&partitions, batches).into_iter().map(data).collect();
        let topic = TopicProduceData::default().with_name(TOPIC).with_partition_data(data);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000);
        let reply = client.call(9, &request.with_topic_data(vec![topic])).await;
        assert!(reply.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
    }
}

async fn consume(mut client: Client, partitions: Vec<i32>, read: Rc<Cell<usize>>) {
    let at = |index, offset| {
        let wanted = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
        wanted.with_partition_max_bytes(1 << 20)
    };
    let (mut session, mut moved) = (0, partitions.iter().map(|&index| at(index, 0)).collect());
    for epoch in 0.. {
        let topic = FetchTopic::default().with_topic(TOPIC).with_partitions(moved);
        let request = FetchRequest::default().with_max_wait_ms(500).with_min_bytes(1);
        let request = request.with_session_id(session).with_session_epoch(epoch);
        let reply = client.call(12, &request.with_topics(vec![topic])).await;
        assert!(reply.error_code == 0 && reply.session_id != 0);
        (session, moved) = (reply.session_id, Vec::new());
        for answer in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let mut records = answer.records.unwrap_or_default();
            let batches: Vec<_> =
                std::iter::from_fn(|| Batch::split_from(&mut records).unwrap()).collect();
            read.update(|read| read + batches.len());
            moved.extend(
                batches.last().map(|it| at(answer.partition_index, it.header.next_offset().0)),
            );
        }
    }
}
