//! Producers come, go and stall, messages are lost and reordered, and the coordinator moves
//! between any two steps. Then the faults stop, and no transaction may be torn or left open.
//!
//! Only an epoch per transaction is safe against messages that arrive after their sender has gone
//! on, so only the ids that use it get those.

mod client;
mod host;
mod partition;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use self::client::{Client, Outcome};
use self::host::{Host, Output};
use self::partition::Partition;
use super::{Addition, Ending, Initialization, Markers, Producer, Protocol, Reply};

const TOPIC: &str = "topic";
const PARTITIONS: usize = 3;
const IDS: [(&str, Protocol); 3] = [
    ("classic", Protocol::Classic),
    ("new", Protocol::EpochPerTransaction),
    ("also new", Protocol::EpochPerTransaction),
];

/// Names one request of one client.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Call {
    client: usize,
    serial: u64,
}

/// Names one transaction of one client.
type Label = (usize, u64);

#[derive(Clone, Debug)]
struct Write {
    call: Call,
    transactional_id: Arc<str>,
    protocol: Protocol,
    producer: Producer,
    partition: usize,
    label: Label,
}

#[derive(Clone, Debug)]
enum Caller {
    Client(Call),
    /// A partition that holds a write back, and its guard.
    Partition(Write, u64),
}

#[derive(Clone, Debug)]
enum Message {
    Initialize(Call, Initialization),
    Add(Caller, Addition),
    End(Call, Ending),
    Write(Write),
    Reply(Caller, Reply),
    Marker(usize, Markers),
    MarkerWritten(usize, Markers),
}

impl Message {
    fn sender(&self) -> Option<usize> {
        match self {
            Self::Initialize(call, _) | Self::Add(Caller::Client(call), _) | Self::End(call, _) => {
                Some(call.client)
            }
            Self::Write(write) | Self::Add(Caller::Partition(write, _), _) => {
                Some(write.call.client)
            }
            _ => None,
        }
    }

    fn may_be_late(&self) -> bool {
        let protocol = match self {
            Self::End(_, Ending { protocol, .. })
            | Self::Write(Write { protocol, .. })
            | Self::Add(Caller::Partition(Write { protocol, .. }, _), _)
            | Self::Marker(_, Markers { protocol, .. }) => *protocol,
            _ => Protocol::Classic,
        };
        protocol == Protocol::EpochPerTransaction
    }
}

struct World {
    rng: Rng,
    host: Host,
    partitions: [Partition; PARTITIONS],
    clients: Vec<Client>,
    network: Vec<Message>,
    /// Copies of messages that were delivered long ago.
    stragglers: Vec<Message>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let host = Host::new(&mut rng);
        let clients = (0..IDS.len()).map(|index| Client::new(index, IDS[index])).collect();
        let partitions = Default::default();
        Self { rng, host, partitions, clients, network: Vec::new(), stragglers: Vec::new() }
    }

    fn step_with_faults(&mut self) {
        match self.rng.u32(..1000) {
            0..4 => self.host.fail_over(&mut self.rng),
            4..6 => self.host.pass(self.rng.i64(0..=host::ID_EXPIRATION_MS)),
            6..10 => self.host.pass(host::TIMEOUT_MS.into()),
            10..16 => {
                let id = IDS[self.rng.usize(..IDS.len())];
                self.clients.push(Client::new(self.clients.len(), id));
            }
            16..30 => drop(take_any(&mut self.network, &mut self.rng)),
            30..70 => self.network.extend(take_any(&mut self.stragglers, &mut self.rng)),
            70..100 => self.run_client(true),
            100..120 => self.resend_markers(),
            120..300 => self.run_client(false),
            300..450 => self.commit(),
            450..500 => self.host.pass(self.rng.i64(0..20)),
            _ => self.deliver(),
        }
    }

    fn run_client(&mut self, impatient: bool) {
        let live = self.clients.iter_mut().filter(|client| client.is_alive());
        let Some(client) = self.rng.choice(live.collect::<Vec<_>>()) else { return };
        if let Some(message) = client.act(impatient, &mut self.rng) {
            self.network.retain(|old| old.sender() != message.sender() || old.may_be_late());
            self.network.push(message);
        }
    }

    fn resend_markers(&mut self) {
        for (partition, markers) in self.host.unwritten_markers() {
            let on_its_way = |message: &Message| match message {
                Message::Marker(to, sent) | Message::MarkerWritten(to, sent) => {
                    (*to, sent) == (partition, &markers)
                }
                _ => false,
            };
            if !self.network.iter().any(on_its_way) {
                self.network.push(Message::Marker(partition, markers));
            }
        }
    }

    fn commit(&mut self) {
        for output in self.host.commit(&mut self.rng) {
            match output {
                Output::Reply(caller, reply) => self.network.push(Message::Reply(caller, reply)),
                Output::Markers(markers) => self.host.begin_markers(markers),
            }
        }
        self.resend_markers();
    }

    fn deliver(&mut self) {
        let Some(message) = take_any(&mut self.network, &mut self.rng) else { return };
        if message.may_be_late() && self.rng.u8(..4) == 0 {
            self.stragglers.push(message.clone());
        }
        match message {
            Message::Initialize(call, request) => self.host.initialize(call, request),
            Message::Add(caller, request) => self.host.add(caller, request),
            Message::End(call, request) => self.host.end(call, request),
            Message::Write(write) => {
                self.network.push(self.partitions[write.partition].write(write))
            }
            Message::Reply(Caller::Client(call), reply) => {
                self.clients[call.client].on_reply(call, reply);
            }
            Message::Reply(Caller::Partition(write, guard), reply) => {
                self.network
                    .push(self.partitions[write.partition].on_verified(write, guard, reply));
            }
            Message::Marker(partition, markers) => {
                if self.partitions[partition].mark(&markers) {
                    self.network.push(Message::MarkerWritten(partition, markers));
                }
            }
            Message::MarkerWritten(partition, markers) => self.host.on_written(partition, &markers),
        }
    }

    /// The producers are gone, so the coordinator alone must end what they began.
    fn heal(&mut self) {
        self.network.append(&mut self.stragglers);
        for _ in 0..4 {
            while !self.network.is_empty() || self.host.is_busy() {
                self.deliver();
                self.commit();
            }
            self.host.pass(host::ID_EXPIRATION_MS);
        }
    }

    /// Returns how many transactions were committed.
    fn check(&self) -> usize {
        assert_eq!(self.host.ids(), 0, "every id ends its transaction and expires");
        let mut fates = BTreeMap::<Label, Vec<(usize, bool)>>::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            assert!(!partition.has_open_transaction(), "partition {index} hangs");
            for &(label, committed) in partition.decided() {
                fates.entry(label).or_default().push((index, committed));
            }
        }
        let transactions = self.clients.iter().flat_map(Client::history);
        transactions
            .filter(|(label, (partitions, outcome))| {
                let fates = fates.remove(label).unwrap_or_default();
                let committed = fates.iter().any(|&(_, committed)| committed);
                let whole: Vec<_> = partitions.iter().map(|&index| (index, true)).collect();
                assert!(!committed || fates == whole, "{label:?} is torn: {fates:?}");
                match outcome {
                    Outcome::Committed => assert!(committed, "{label:?} is lost"),
                    Outcome::NeverCommitted => assert!(!committed, "{label:?} is visible"),
                    Outcome::Unknown => {}
                }
                committed
            })
            .count()
    }
}

fn take_any(messages: &mut Vec<Message>, rng: &mut Rng) -> Option<Message> {
    (!messages.is_empty()).then(|| messages.swap_remove(rng.usize(..messages.len())))
}

#[test]
fn no_transaction_is_torn_lost_or_left_open() {
    let mut committed = 0;
    for seed in 0..300 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..3000).for_each(|_| world.step_with_faults());
        world.heal();
        committed += world.check();
    }
    assert!(committed > 1000, "the faults left only {committed} commits to check");
}
