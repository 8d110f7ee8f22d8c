//! The leader's protocol, one rule to a scenario. Broker 1 leads; 2 and 3 are the other replicas.

use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId, Offset, PartitionId, TopicId};
use uuid::Uuid;

use super::{FollowerProgress, IsrAnswer, IsrProposal, Leader, LeaderRules, LogEnds};
use crate::metadata::{Broker, Change, Image, PartitionState};

const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), index: 0 };
const RULES: LeaderRules = LeaderRules { min_insync_replicas: 2, max_lag_ms: 1000 };

struct Scene {
    now_ms: u64,
    image: Image,
    leader: Leader,
}

impl Scene {
    /// Broker 1 is elected with ten records, of which it knows five to be committed.
    fn elected_with_isr(isr: &[i32]) -> Self {
        let mut image = Image::empty(ClusterId::from(Uuid::nil()));
        let replicas = brokers(&[1, 2, 3]);
        for &id in &replicas {
            image.apply(&Change::Broker { id, broker: Broker::default() });
        }
        let state = PartitionState { replicas, isr: brokers(isr), ..PartitionState::default() };
        let (id, name, overrides) = (PARTITION.topic, "topic".into(), Default::default());
        let replicas = vec![state.replicas.clone()];
        image.apply(&Change::CreateTopic { id, name, overrides, replicas });
        image.apply(&Change::Partition { id: PARTITION, state });
        let ends =
            LogEnds { high_watermark: Offset(5), readable: Offset(10), assigned: Offset(10) };
        let leader = Leader::new(0, BrokerId(1), PARTITION, &image, RULES, ends);
        Self { now_ms: 0, image, leader }
    }

    fn write_up_to(&mut self, end: i64) {
        self.leader.on_log_end(self.now_ms, Offset(end));
    }

    fn store(&mut self, broker: i32, offset: i64) -> Option<IsrProposal> {
        let (broker, offset) = (BrokerId(broker), Offset(offset));
        let broker_epoch = self.image.brokers[&broker].epoch;
        let progress = FollowerProgress {
            broker,
            broker_epoch,
            offset,
            log_start: Offset(0),
            is_tailing: true,
        };
        self.leader.on_progress(self.now_ms, progress)
    }

    fn wait(&mut self, duration_ms: u64) -> Option<IsrProposal> {
        self.now_ms += duration_ms;
        self.leader.review(self.now_ms)
    }

    fn answer(&mut self, proposal: &IsrProposal, answer: IsrAnswer) {
        self.leader.on_answer(self.now_ms, proposal, answer);
    }

    fn store_isr(&mut self, isr: &[i32]) {
        let mut state = self.image.partition(PARTITION).unwrap().clone();
        (state.isr, state.partition_epoch) = (brokers(isr), state.partition_epoch.next());
        self.publish(&Change::Partition { id: PARTITION, state });
    }

    fn restart(&mut self, broker: i32) {
        let registration = Broker { epoch: BrokerEpoch(1), ..Broker::default() };
        self.publish(&Change::Broker { id: BrokerId(broker), broker: registration });
    }

    fn publish(&mut self, change: &Change) {
        self.image.apply(change);
        self.leader.on_image(self.now_ms, &self.image, RULES);
    }

    fn watermark(&self) -> i64 {
        self.leader.high_watermark().0
    }
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn members(proposal: &IsrProposal) -> Vec<i32> {
    proposal.isr.iter().map(|(broker, _)| broker.0).collect()
}

#[test]
fn the_watermark_is_the_lowest_end_in_the_isr() {
    let mut scene = Scene::elected_with_isr(&[1, 2, 3]);
    scene.store(2, 10);
    assert_eq!(scene.watermark(), 5);
    scene.store(3, 8);
    assert_eq!(scene.watermark(), 8);
}

#[test]
fn the_follower_that_holds_the_watermark_is_known_with_its_lag() {
    let mut scene = Scene::elected_with_isr(&[1, 2, 3]);
    scene.store(2, 10);
    scene.store(3, 8);
    scene.wait(400);
    assert_eq!(scene.leader.slowest_follower(), Some(BrokerId(3)));
    let lags = scene.leader.lags(scene.now_ms, Offset(0)).map(|(_, it)| (it.records, it.millis));
    assert_eq!(Vec::from_iter(lags), [(0, 0), (2, 400)]);

    scene.store(3, 10);
    assert_eq!(scene.leader.slowest_follower(), None);
    assert_eq!(scene.leader.last_awaited_follower(), Some(BrokerId(3)));
}

#[test]
fn a_lagging_follower_holds_the_watermark_until_its_removal_is_stored() {
    let mut scene = Scene::elected_with_isr(&[1, 2, 3]);
    scene.store(2, 10);
    assert_eq!(scene.wait(RULES.max_lag_ms), None);
    let proposal = scene.wait(1).unwrap();
    assert_eq!(members(&proposal), [1, 2]);
    assert_eq!(scene.watermark(), 5);

    scene.store_isr(&[1, 2]);
    assert_eq!(scene.watermark(), 10);
}

#[test]
fn an_idle_follower_starts_to_lag_with_the_next_record() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    scene.store(2, 10);
    assert_eq!(scene.wait(60_000), None);
    scene.write_up_to(11);
    assert_eq!(scene.leader.next_review_ms(scene.now_ms), Some(60_001 + RULES.max_lag_ms));
}

#[test]
fn a_follower_joins_only_with_all_that_an_earlier_leader_may_have_committed() {
    let mut scene = Scene::elected_with_isr(&[1, 2, 3]);
    scene.store_isr(&[1, 2]);
    assert_eq!(scene.store(3, 9), None);
    assert_eq!(members(&scene.store(3, 10).unwrap()), [1, 2, 3]);
}

#[test]
fn a_proposed_member_holds_the_watermark_until_the_proposal_can_no_longer_be_stored() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let proposal = scene.store(3, 10).unwrap();
    scene.write_up_to(12);
    scene.store(2, 12);
    scene.answer(&proposal, IsrAnswer::Superseded);
    scene.wait(60_000);
    assert_eq!(scene.watermark(), 10);

    scene.store_isr(&[1, 2]);
    assert_eq!(scene.watermark(), 12);
}

#[test]
fn a_refused_proposal_is_made_again_after_a_pause() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let proposal = scene.store(3, 10).unwrap();
    scene.answer(&proposal, IsrAnswer::Refused);
    assert_eq!(scene.wait(99), None);
    assert_eq!(scene.wait(1), Some(proposal));
}

#[test]
fn what_a_follower_stored_before_its_restart_does_not_get_it_into_the_isr() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let proposal = scene.store(3, 10).unwrap();
    scene.restart(3);
    scene.answer(&proposal, IsrAnswer::Refused);
    assert_eq!(scene.wait(100), None);
    assert!(scene.store(3, 10).unwrap().isr.contains(&(BrokerId(3), BrokerEpoch(1))));
}

#[test]
fn the_watermark_stands_still_below_the_minimum() {
    let mut scene = Scene::elected_with_isr(&[1]);
    scene.write_up_to(12);
    scene.store(2, 12);
    assert_eq!(scene.watermark(), 5);

    scene.store_isr(&[1, 2]);
    assert_eq!(scene.watermark(), 12);
}

#[test]
fn a_follower_that_holds_the_watermark_back_is_known_to_do_so() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let is_awaited = |scene: &Scene| scene.leader.waits_for(BrokerId(3), scene.now_ms);
    scene.store(3, 0);
    scene.write_up_to(20);
    scene.store(2, 20);
    assert!(!is_awaited(&scene));

    // It has all that the leader had at its last report, but is still below the watermark.
    assert!(scene.store(3, 10).is_none());
    scene.write_up_to(30);
    scene.store(2, 30);
    assert!(is_awaited(&scene));
    assert_eq!(scene.leader.high_watermark(), Offset(20));

    scene.wait(RULES.max_lag_ms + 1);
    assert!(!is_awaited(&scene));
    assert_eq!(scene.leader.high_watermark(), Offset(30));
}

#[test]
fn a_process_that_was_replaced_moves_no_watermark() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let (broker, broker_epoch) = (BrokerId(2), scene.image.brokers[&BrokerId(2)].epoch);
    scene.restart(2);
    let progress = FollowerProgress {
        broker,
        broker_epoch,
        offset: Offset(10),
        log_start: Offset(0),
        is_tailing: true,
    };
    scene.leader.on_progress(0, progress);
    assert_eq!(scene.watermark(), 5);
    scene.store(2, 10);
    assert_eq!(scene.watermark(), 10);
}

#[test]
fn a_rollback_lets_no_follower_join_without_what_an_earlier_leader_may_have_committed() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let ends = LogEnds { high_watermark: Offset(5), readable: Offset(5), assigned: Offset(10) };
    scene.leader = Leader::new(0, BrokerId(1), PARTITION, &scene.image, RULES, ends);
    scene.leader.on_rollback(Offset(10));
    assert_eq!(scene.store(3, 5), None);
    assert!(!scene.leader.has_reached_epoch_start());
}

#[test]
fn followers_that_are_ahead_of_the_leaders_write_commit_nothing_without_it() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    scene.store(2, 12);
    assert_eq!((scene.wait(60_000), scene.watermark()), (None, 10));
    scene.write_up_to(12);
    assert_eq!(scene.watermark(), 12);
}

#[test]
fn a_follower_that_is_always_a_little_behind_stays_in_the_isr() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    for end in 20..2000 {
        scene.write_up_to(end);
        assert_eq!((scene.store(2, end - 5), scene.wait(1)), (None, None));
    }
}

#[test]
fn an_outsider_that_takes_long_to_reach_an_old_end_is_not_waited_for() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    for step in 0..20 {
        scene.write_up_to(10 + step);
        scene.store(2, 10 + step);
        scene.store(3, step);
        scene.wait(50);
        assert!(!scene.leader.waits_for(BrokerId(3), scene.now_ms));
    }
}

#[test]
fn a_follower_joins_only_from_the_lane_of_those_in_sync() {
    let mut scene = Scene::elected_with_isr(&[1, 2]);
    let (broker, broker_epoch) = (BrokerId(3), scene.image.brokers[&BrokerId(3)].epoch);
    let (offset, log_start) = (Offset(10), Offset(0));
    let progress = FollowerProgress { broker, broker_epoch, offset, log_start, is_tailing: false };
    assert_eq!(scene.leader.on_progress(0, progress), None);
    assert!(!scene.leader.waits_for(broker, 0));
}
