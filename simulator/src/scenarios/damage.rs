//! Damage must stay in the copy that has it.

use std::rc::Rc;
use std::time::Duration;

use kring_runtime::control::timeout;
use kring_runtime::simulation::Link;
use kring_wire::ids::BrokerId;

use super::{
    PARTITION, acknowledged_batches, any_follower, expect_everywhere, has_damage_note, leader,
    log_on, state, write_more, write_some,
};
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::faults::Outage;
use crate::logs::{StoredLog, end_of};
use crate::node::Node;
use crate::{fail, messages, milliseconds, one_in, sleep_ms};

/// The followers are away when their leader finds damage, and it restarts before they are back.
/// They are eligible or complete, so their records must replace its own, and none may be lost.
pub async fn only_copy(cluster: &Cluster) {
    write_some(cluster).await;
    write_some(cluster).await;
    let leader = leader(cluster).expect("all are in sync");
    let mut followers = Vec::new();
    for follower in cluster.others(leader) {
        followers.push(follower.stop().await);
    }
    leader.is_suspect.set(true);
    cluster.has_lost_a_copy.set(true);
    let found = messages::next(messages::DAMAGED);
    for log in StoredLog::find(leader, PARTITION) {
        log.flip_bit_in_records(&fastrand::choice(log.segments()).expect("it has records"));
    }
    if timeout(Duration::from_secs(10), found).await.is_err() {
        fail("scrubbing", format_args!("broker {} has not found its damage", leader.id));
    }
    sleep_ms(100..500).await;
    if !one_in(4) {
        drop(if fastrand::bool() { leader.kill() } else { leader.stop().await });
        sleep_ms(0..1000).await;
    }
    drop(followers);
    demand("a start", async || cluster.is_ready()).await;
}

/// After a power cut everywhere, the replica that is to lead lacks its oldest segment. It may
/// restart once more before the election. The others must not delete theirs to match it.
pub async fn lost_front(cluster: &Cluster) {
    fill_a_segment(cluster).await;
    cluster.workload().pause().await;
    sleep_ms(200..400).await;
    let batches = acknowledged_batches(cluster);
    cluster.excuse_losses();
    let damaged = cluster.broker(state(cluster).replicas[0].0);
    let hold = damaged.cut_power();
    cluster.others(damaged).for_each(|other| drop(other.cut_power()));
    remove_oldest_segment(damaged);
    demand("a start", async || cluster.others(damaged).all(|it| it.is_ready())).await;
    // The election waits for this one.
    let awaited = cluster.others(damaged).next().expect("there are three").stop().await;
    drop(hold);
    demand("a start", async || damaged.is_ready()).await;
    if fastrand::bool() {
        damaged.stop().await;
    }
    sleep_ms(50..200).await;
    if let Some(leader) = leader(cluster) {
        fail("election", format_args!("broker {} leads, and a longer log may be away", leader.id));
    }
    drop(awaited);
    cluster.workload().resume();
    cluster.settle().await;
    write_some(cluster).await;
    expect_everywhere(cluster, &batches).await;
}

/// The one replica that has the last records cannot read its log. Those that fell behind must not
/// lead before the operator has accepted the loss.
pub async fn unreadable_last_copy(cluster: &Cluster) {
    write_some(cluster).await;
    let last = leader(cluster).expect("all are in sync");
    let mut followers = Vec::new();
    for follower in cluster.others(last) {
        followers.push(follower.stop().await);
    }
    write_more(cluster).await;
    cluster.workload().pause().await;
    // A checkpoint covers the damage, so it is not taken for a torn tail.
    sleep_ms(700..1000).await;
    cluster.excuse_losses();
    let (hold, log) = (last.cut_power(), log_on(last));
    let segment = log.segments().pop().expect("it has records");
    log.volume.tamper(&segment, |bytes| bytes.truncate(bytes.len() / 2));
    cluster.workload().resume();
    drop(followers);
    let are_back = || cluster.others(last).all(|follower| follower.is_ready());
    demand("a start", async || are_back() && leader(cluster).is_none()).await;
    let slow = slow_down_reports(cluster, last).await;
    drop(hold);
    demand("a call for the operator", async || {
        if let Some(leader) = leader(cluster) {
            fail("consent", format_args!("broker {} leads, and records are lost", leader.id));
        }
        state(cluster).awaits_acceptance
    })
    .await;
    drop(slow);
}

/// A follower comes back damaged, and its report is slow to reach the controller. It must not join
/// the ISR meanwhile.
pub async fn damaged_follower(cluster: &Rc<Cluster>) {
    fill_a_segment(cluster).await;
    let follower = any_follower(cluster);
    let hold = follower.stop().await;
    remove_oldest_segment(follower);
    let (observed, id) = (Rc::clone(cluster), follower.id);
    cluster.store.observe(move || {
        if has_damage_note(observed.broker(id)) && state(&observed).isr.contains(&BrokerId(id)) {
            fail("completeness", format_args!("broker {id} has joined an ISR with a damaged log"));
        }
    });
    let slow = slow_down_reports(cluster, follower).await;
    drop(hold);
    demand("a start", async || follower.is_ready()).await;
    sleep_ms(500..1000).await;
    drop(slow);
    cluster.settle().await;
}

/// A batch on the leader's disk has a wrong offset, which no checksum covers. A follower that
/// catches up must not copy it.
pub async fn shifted_batch(cluster: &Cluster) {
    write_some(cluster).await;
    let (leader, behind) = (leader(cluster).expect("all are in sync"), any_follower(cluster));
    let sound = cluster.others(leader).find(|it| it.id != behind.id).expect("there are three");
    let behind_away = behind.stop().await;
    for _ in 0..3 {
        write_more(cluster).await;
    }
    let (sound_away, leader_away) = (sound.stop().await, leader.stop().await);
    let batches = log_on(sound).batches();
    cluster.excuse_losses();
    log_on(leader).shift_batch_from(end_of(&log_on(behind).batches()));
    drop((leader_away, behind_away));
    demand("a start", async || leader.is_ready() && behind.is_ready()).await;
    sleep_ms(500..1000).await;
    if log_on(behind).batches().iter().zip(&batches).any(|(copy, original)| copy != original) {
        fail("agreement", format_args!("broker {} has copied a damaged batch", behind.id));
    }
    drop(sound_away);
    cluster.settle().await;
}

/// What a broker that is away will tell the controller comes late, and in any order.
async fn slow_down_reports(cluster: &Cluster, broker: &Node) -> Outage {
    demand("an election", async || cluster.controller().is_some_and(|it| it.id != broker.id)).await;
    let (mut outage, controller) =
        (Outage::default(), cluster.controller().expect("it is elected"));
    outage.set(broker.host, controller.host, Link::Slow(milliseconds(200..400)));
    outage
}

async fn fill_a_segment(cluster: &Cluster) {
    write_some(cluster).await;
    while cluster.brokers.iter().any(|broker| log_on(broker).segments().len() < 2) {
        write_some(cluster).await;
    }
}

fn remove_oldest_segment(broker: &Node) {
    let log = log_on(broker);
    log.remove(&log.segments()[0]);
}
