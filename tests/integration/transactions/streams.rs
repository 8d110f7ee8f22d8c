//! Kafka Streams with `exactly_once_v2`, while one part after another is killed.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use kafka_protocol::messages::ListTransactionsRequest;

use super::failover::{bring_back, coordinator_id, kill};
use super::reader::read_committed;
use crate::harness::{
    Batch, Cluster, Coordinator, Process, Program, Topic, eventually, eventually_some,
    scratch_directory, text,
};

const PARTITIONS: i32 = 3;
const LINES_PER_PARTITION: usize = 60;
const WORDS: [&str; 8] = ["a", "log", "is", "never", "wrong", "about", "its", "order"];
const APPLICATION: &str = "word-count";

struct WordCount {
    cluster: Cluster,
    lines: Topic,
    counts: Topic,
    rng: Rng,
    expected: BTreeMap<String, u64>,
}

impl WordCount {
    fn new() -> Self {
        let settings = [
            "min.insync.replicas=2",
            "group.initial.rebalance.delay.ms=0",
            "offsets.topic.num.partitions=3",
            "transaction.state.log.num.partitions=3",
        ];
        let cluster = Cluster::start(3, &settings);
        let [lines, counts] =
            ["lines", "counts"].map(|name| cluster.client().create_topic(name, PARTITIONS, 3, &[]));
        Self { cluster, lines, counts, rng: Rng::with_seed(1), expected: BTreeMap::new() }
    }

    fn launch(&self, state: &Path) -> Process {
        Program::java("transactions/WordCount").arg(self.cluster.bootstrap()).arg(state).spawn()
    }

    /// Adds lines until the application is caught in a transaction, and returns its id.
    fn feed(&mut self) -> String {
        for partition in 0..PARTITIONS {
            let line = |_| [(); 4].map(|()| WORDS[self.rng.usize(..WORDS.len())]).join(" ");
            let lines: Vec<_> = (0..LINES_PER_PARTITION).map(line).collect();
            for word in lines.iter().flat_map(|line| line.split(' ')) {
                *self.expected.entry(word.to_owned()).or_default() += 1;
            }
            self.cluster.client().produce(&self.lines, partition, &Batch::of(lines));
        }
        let ongoing = ListTransactionsRequest::default().with_state_filters(vec![text("Ongoing")]);
        let open = eventually_some("the application works", || {
            let brokers = self.cluster.brokers.iter();
            let mut open =
                brokers.flat_map(|broker| broker.connect().call(0, &ongoing).transaction_states);
            let id = open.next().map(|state| state.transactional_id.to_string());
            (id.is_some() || self.counted() == self.expected).then_some(id)
        });
        open.unwrap_or_else(|| self.feed())
    }

    /// The latest count of each word. Its committed counts must be 1, 2, 3 and so on.
    fn counted(&self) -> BTreeMap<String, u64> {
        let mut counted = BTreeMap::new();
        for partition in 0..PARTITIONS {
            for record in
                read_committed(&self.cluster.client(), &self.counts, partition, 1 << 20).unwrap()
            {
                let word = String::from_utf8(record.key.clone().unwrap()).unwrap();
                let count = counted.entry(word).or_default();
                *count += 1;
                assert_eq!(record.text(), u64::to_string(count), "{record:?}");
            }
        }
        counted
    }

    /// Waits for as long as the application makes progress, however slow the machine.
    fn wait_for_exact_counts(&self) {
        while let counted = self.counted()
            && counted != self.expected
        {
            let is_within = |(word, count)| self.expected.get(word) >= Some(count);
            assert!(counted.iter().all(is_within), "{counted:?} exceeds {:?}", self.expected);
            eventually("more words are counted", || self.counted() != counted);
        }
    }

    fn lose_broker(&mut self, choose: impl Fn(&Self, &str) -> i32) {
        let transactional_id = self.feed();
        let id = choose(self, &transactional_id);
        kill(&mut self.cluster, id);
        self.wait_for_exact_counts();
        bring_back(&mut self.cluster, id);
    }
}

#[test]
fn counts_stay_exact_while_the_application_a_leader_and_the_coordinators_are_killed() {
    let (mut test, state) = (WordCount::new(), scratch_directory());
    let mut application = test.launch(state.path());
    test.feed();
    test.wait_for_exact_counts();

    test.feed();
    application.kill();
    let _application = test.launch(state.path());
    test.wait_for_exact_counts();

    test.lose_broker(|test, _| test.cluster.client().partition(&test.counts, 0).leader_id.0);
    test.lose_broker(|test, id| coordinator_id(&test.cluster, Coordinator::Transaction, id));
    test.lose_broker(|test, _| coordinator_id(&test.cluster, Coordinator::Group, APPLICATION));
    test.feed();
    test.wait_for_exact_counts();
}
