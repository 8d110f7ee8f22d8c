use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::WriteShareGroupStateRequest;

use super::*;
use crate::share::state::tests::Log;

const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;
const LIMITS: Limits =
    Limits { lock_ms: 100, max_deliveries: 5, max_in_flight: 100, may_renew: true };
/// Every producer's batch has ten records.
const BATCH: i64 = 10;

/// The first offset, the last, and their types.
type Batch<'a> = (i64, i64, &'a [i8]);

fn at(start: i64) -> SharePartition {
    SharePartition::load(&Stored::default().with_start_offset(-1), Offset(start))
}

impl SharePartition {
    /// Gives each range's first offset, its last, and its delivery count.
    fn fetch(&mut self, member: &str, max_records: i64, log_end: i64) -> Vec<(i64, i64, i16)> {
        let demand = Demand { max_records, batch_size: 20, is_exact: false };
        let Some(wanted) = self.wanted(demand, Offset(log_end), &LIMITS) else { return Vec::new() };
        let batches = 1..=(wanted.offsets.end.0 + BATCH - 1) / BATCH;
        let ends = Vec::from_iter(batches.map(|batch| Offset(batch * BATCH)));
        let acquired = self.acquire((&member.into(), 0), &wanted, &ends, &LIMITS);
        acquired.iter().map(|it| (it.first_offset, it.last_offset, it.delivery_count)).collect()
    }

    fn say(&mut self, member: &str, batches: &[Batch]) -> Result<(), ResponseError> {
        let read = Acknowledgement::read(batches.iter().copied(), true);
        read.and_then(|read| self.acknowledge((member, 50), &read, &LIMITS))
            .map_err(|refusal| refusal.0)
    }

    fn store(&mut self) -> PartitionData {
        let write = self.begin_write();
        self.end_write(true);
        write
    }
}

#[test]
fn members_get_whole_batches_that_nobody_else_holds() {
    let mut partition = at(3);
    assert_eq!(partition.fetch("a", 5, 90), [(3, 9, 1)]);
    assert_eq!(partition.fetch("b", 45, 90), [(10, 29, 1), (30, 49, 1), (50, 59, 1)]);
    partition.say("a", &[(3, 6, &[ACCEPT, RELEASE, REJECT, RELEASE]), (7, 9, &[GAP])]).unwrap();
    assert_eq!(partition.start(), Offset(4));
    assert_eq!(partition.fetch("c", 3, 90), [(4, 4, 2), (6, 6, 2), (60, 69, 1)]);
}

#[test]
fn one_record_that_is_not_done_holds_the_window() {
    let mut partition = at(0);
    partition.fetch("a", 500, 500);
    partition.say("a", &[(1, 99, &[ACCEPT])]).unwrap();
    assert_eq!(partition.fetch("b", 500, 500), []);
    partition.say("a", &[(0, 0, &[ACCEPT])]).unwrap();
    assert_eq!(partition.fetch("b", 1, 500), [(100, 109, 1)]);
}

#[test]
fn acknowledgements_take_effect_together_or_not_at_all() {
    let mut partition = at(0);
    partition.fetch("a", 10, 20);
    partition.fetch("b", 10, 20);
    let refused: [(&[Batch], _); 7] = [
        (&[(0, 9, &[ACCEPT]), (10, 10, &[ACCEPT])], InvalidRecordState),
        (&[(0, 4, &[ACCEPT]), (4, 9, &[RELEASE])], InvalidRecordState),
        (&[(0, 4, &[ACCEPT]), (2, 9, &[RELEASE])], InvalidRequest),
        (&[(0, 9, &[ACCEPT]), (20, 20, &[ACCEPT])], InvalidRequest),
        (&[(0, 2, &[ACCEPT, ACCEPT])], InvalidRequest),
        (&[(0, 0, &[5])], InvalidRequest),
        (&[(0, i64::MAX, &[ACCEPT])], InvalidRequest),
    ];
    for (batches, error) in refused {
        assert_eq!(partition.say("a", batches), Err(error), "{batches:?}");
    }
    assert_eq!(partition.say("a", &[(0, 9, &[ACCEPT])]), Ok(()));
}

#[test]
fn a_lock_expires_unless_it_is_renewed() {
    let mut partition = at(0);
    partition.fetch("a", 10, 10);
    partition.say("a", &[(5, 9, &[RENEW])]).unwrap();
    partition.expire_locks(100, &LIMITS);
    assert_eq!(partition.next_expiry_ms(), Some(150));
    assert_eq!(partition.say("a", &[(0, 4, &[ACCEPT])]), Err(InvalidRecordState));
    assert_eq!(partition.fetch("b", 10, 10), [(0, 4, 2)]);
}

#[test]
fn a_record_that_crashes_its_consumers_takes_no_neighbour_with_it() {
    let (mut partition, mut accepted) = (at(0), Vec::new());
    while let [(first, last, _), ..] = partition.fetch("a", 10, 10)[..] {
        if !(first..=last).contains(&2) {
            partition.say("a", &[(first, last, &[ACCEPT])]).unwrap();
            accepted.extend(first..=last);
        }
        partition.release_all_of("a", &LIMITS);
    }
    assert_eq!((accepted, partition.tally.exhausted), (vec![0, 1, 3, 4, 5, 6, 7, 8, 9], 1));
}

#[test]
fn a_record_that_was_there_before_a_fetch_waits_for_a_later_write() {
    let mut partition = at(0);
    let first = partition.arrive(Offset(0));
    assert!(!partition.may_deliver(first, Offset(0)), "the start is not stored");
    partition.begin_write();
    let arrival = partition.arrive(Offset(10));
    partition.end_write(true);
    assert!(partition.may_deliver(arrival, Offset(10)));
    assert!(!partition.may_deliver(arrival, Offset(9)), "that write began before the fetch");
    partition.request_write(arrival);
    assert!(partition.is_write_due());
    partition.store();
    assert!(partition.may_deliver(arrival, Offset(9)));
}

/// Leaders come and go, writes are lost or come late, and the coordinator's log is pruned.
#[test]
fn no_confirmed_record_comes_again_and_no_other_is_dropped() {
    const END: i64 = 300;
    for seed in 0..100 {
        let (mut random, mut log) = (fastrand::Rng::with_seed(seed), Log::new());
        log.initialize(7, -1).unwrap();
        let (mut epoch, mut late) = (0, Vec::new());
        let mut leader = SharePartition::load(&log.read(epoch).unwrap(), Offset(0));
        let (mut unconfirmed, mut confirmed, mut accepted) =
            (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let mut deliveries = BTreeMap::<i64, i16>::new();
        while log.summary().start_offset < END {
            let member = ["a", "b", "c"][random.usize(..3)];
            for (first, last, _) in leader.fetch(member, random.i64(1..30), END) {
                for offset in first..=last {
                    assert!(!confirmed.contains(&offset), "seed {seed}: {offset}");
                    *deliveries.entry(offset).or_default() += 1;
                    let kind = [ACCEPT, RELEASE, RENEW][random.usize(..3)];
                    leader.say(member, &[(offset, offset, &[kind])]).unwrap();
                    unconfirmed.extend((kind == ACCEPT).then_some(offset));
                }
            }
            accepted.extend(unconfirmed.iter().copied());
            match random.u8(..12) {
                0 => {
                    (epoch, unconfirmed) = (epoch + random.i32(0..2), Vec::new());
                    leader = SharePartition::load(&log.read(epoch).unwrap(), Offset(0));
                }
                1 => log.reload(),
                2 => late
                    .pop()
                    .into_iter()
                    .for_each(|write| _ = log.call::<WriteShareGroupStateRequest>(write)),
                3 | 4 => {
                    late.push(leader.begin_write().with_leader_epoch(epoch));
                    leader.end_write(false);
                }
                5 | 6 => leader.release_all_of(member, &LIMITS),
                _ => {
                    log.call::<WriteShareGroupStateRequest>(
                        leader.store().with_leader_epoch(epoch),
                    )
                    .unwrap();
                    confirmed.extend(unconfirmed.drain(..));
                }
            }
        }
        let is_dropped =
            |offset: &i64| !accepted.contains(offset) && deliveries[offset] < LIMITS.max_deliveries;
        assert_eq!((0..END).find(is_dropped), None, "seed {seed}");
    }
}
