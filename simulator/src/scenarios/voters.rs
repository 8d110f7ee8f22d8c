//! Scenarios in which a quorum might forget. The checker of consensus would notice.

use std::rc::Rc;
use std::time::Duration;

use kring_runtime::control::timeout;
use tokio::sync::Notify;

use super::write_some;
use crate::checkers::demand;
use crate::cluster::Cluster;
use crate::faults::{directory_of_voter, restore_vote};
use crate::store::{Quorum, Store, volume_of};
use crate::workload::Operation;
use crate::{fail, sleep_ms};

fn quorum_of(cluster: &Cluster) -> &Quorum {
    let Store::Quorum(quorum) = &cluster.store else { unreachable!("its seeds have one") };
    quorum
}

/// Two voters commit without the third, and one of the two loses its store. It and the third are a
/// majority that lacks those writes, so they must wait for the other.
pub async fn empty_voters(cluster: &Cluster) {
    write_some(cluster).await;
    let mut voters: Vec<_> = quorum_of(cluster).voters.iter().collect();
    fastrand::shuffle(&mut voters);
    let [behind, wiped, witness] = voters[..] else { unreachable!("a scenario has three") };
    let lost = directory_of_voter(cluster, wiped).await;
    let (away, sequence) = (behind.kill(), cluster.image().version.sequence);
    demand("a write", async || {
        cluster.workload().operate(Operation::RecreateTopic).await;
        cluster.image().version.sequence > sequence
    })
    .await;
    let (witness_away, (_, epoch)) = (witness.kill(), cluster.store.election());
    drop(wiped.kill());
    volume_of(wiped).wipe();
    drop(away);
    sleep_ms(3000..4000).await;
    if cluster.store.election().1 != epoch {
        fail("consensus", format_args!("a controller was elected without voter {}", witness.id));
    }
    drop(witness_away);
    restore_vote(cluster, wiped, Some(lost)).await;
}

/// The power of all voters goes right after a commit, again and again.
pub async fn blackouts(cluster: &Cluster) {
    let committed = Rc::new(Notify::new());
    let notified = Rc::clone(&committed);
    cluster.store.observe(move || notified.notify_waiters());
    for _ in 0..4 {
        let blackout = async {
            for _ in 0..fastrand::u8(1..3) {
                _ = timeout(Duration::from_secs(2), committed.notified()).await;
            }
            quorum_of(cluster).voters.iter().for_each(|voter| drop(voter.cut_power()));
        };
        tokio::join!(blackout, cluster.workload().operate(Operation::RecreateTopic));
    }
}
