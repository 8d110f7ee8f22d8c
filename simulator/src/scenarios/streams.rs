//! Followers that are ahead of their leader, slow, or no followers at all.

use std::time::Duration;

use kring::link;
use kring_rules::replication::StreamRequest;
use kring_runtime::control::{sleep, timeout};
use kring_runtime::simulation::Health;
use kring_wire::BatchBuilder;

use super::client::Client;
use crate::cluster::Cluster;
use crate::fail;
use crate::logs::end_of;

const STALL: Duration = Duration::from_millis(800);
/// Well above a write on a sound disk.
const PATIENCE: Duration = Duration::from_millis(400);
/// Well within the time that a handover may take.
const SHORT_STALL: Duration = Duration::from_millis(100);

/// Broker 1 leads and broker 2 follows, and both have a record.
async fn replicated(cluster: &Cluster, topic: &'static str) -> Client {
    let mut client = Client::connect(cluster.broker(1)).await;
    client.topic = topic;
    client.create_topic(&[cluster.broker(1), cluster.broker(2)]).await;
    cluster.settle().await;
    client.write(1).await;
    client
}

/// A client asks for a stream, without a broker's token.
pub async fn forged_follower(cluster: &Cluster) {
    let mut client = replicated(cluster, "scenario").await;
    let request = StreamRequest { shard: 0, is_in_sync: true };
    if link::replicate(client.frames(), request).await.is_ok() {
        fail("identity", format_args!("a client has been given a stream"));
    }
}

/// The follower has a batch for which the leader finds no room. Others then get its offsets.
pub async fn rolled_back_write(cluster: &Cluster) {
    let (leader, follower) = (cluster.broker(1), cluster.broker(2));
    let mut client = replicated(cluster, "scenario").await;
    leader.has_bad_disk.set(true);
    leader.volumes.iter().for_each(|it| it.set_health(Health::Small(it.used_bytes())));
    // It is too large for the journal, which may have room left.
    client.produce(BatchBuilder::new(), 3000).await;
    leader.volumes.iter().for_each(|volume| volume.set_health(Health::Sound));
    client.write(1).await;
    if client.log_on(leader).batches() != client.log_on(follower).batches() {
        fail("agreement", format_args!("a follower keeps what its leader has rolled back"));
    }
    cluster.settle().await;
}

/// The follower stores a batch long before its leader does.
pub async fn slow_leader(cluster: &Cluster) {
    let (leader, mut client) = (cluster.broker(1), replicated(cluster, "scenario").await);
    leader.volumes.iter().for_each(|volume| volume.stall(STALL));
    client.write(1).await;
    if end_of(&client.log_on(leader).batches()) < 2 {
        fail("completeness", format_args!("a leader has acknowledged what it has not written"));
    }
}

/// One of the follower's disks stalls. A partition on the other goes on, over the same stream.
pub async fn slow_partition(cluster: &Cluster) {
    let (leader, follower) = (cluster.broker(1), cluster.broker(2));
    let mut slow = replicated(cluster, "slow").await;
    let disk = slow.log_on(follower).volume;
    for topic in ["a", "b", "c", "d"] {
        let mut other = replicated(cluster, topic).await;
        if other.log_on(follower).volume == disk {
            continue;
        }
        disk.stall(4 * STALL);
        slow.acks = 1;
        for _ in 0..20 {
            slow.write(1).await;
        }
        if timeout(PATIENCE, other.write(1)).await.is_err() {
            fail("independence", format_args!("a slow partition holds up another"));
        }
        // What the follower stores from now on is what it had been sent.
        let away = leader.kill();
        sleep(5 * STALL).await;
        if let copied @ 8.. = slow.log_on(follower).batches().len() {
            fail("credit", format_args!("{copied} batches were in flight, beyond their window"));
        }
        drop(away);
        return cluster.settle().await;
    }
}

/// The successor lacks records that were written with `acks=1` when it is elected.
pub async fn handover(cluster: &Cluster) {
    let (successor, mut client) = (cluster.broker(2), replicated(cluster, "scenario").await);
    successor.volumes.iter().for_each(|volume| volume.stall(SHORT_STALL));
    client.acks = 1;
    for _ in 0..3 {
        // Each batch fills the follower's window.
        client.write(50).await;
    }
    client.move_to(successor).await;
    cluster.settle().await;
    if end_of(&client.log_on(successor).batches()) < 151 {
        fail("durability", format_args!("a handover has lost records"));
    }
}
