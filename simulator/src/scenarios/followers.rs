//! Followers that could repeat one step for ever.

use std::time::Duration;

use kring_runtime::control::sleep;
use kring_runtime::simulation::{self, Health};

use super::client::Client;
use super::{any_follower, write_some};
use crate::cluster::Cluster;
use crate::fail;

/// Each attempt to repair a log may cost a connection, and each log has two attempts a second.
const MAX_CONNECTIONS_PER_SECOND: usize = 100;

/// A follower whose disks are full waits quietly for room.
pub async fn full_disks(cluster: &Cluster) {
    write_some(cluster).await;
    let follower = any_follower(cluster);
    follower.has_bad_disk.set(true);
    follower.volumes.iter().for_each(|it| it.set_health(Health::Small(it.used_bytes())));
    for _ in 0..3 {
        let before = simulation::connections_opened(follower.host);
        sleep(Duration::from_secs(1)).await;
        let (id, count) = (follower.id, simulation::connections_opened(follower.host) - before);
        simulation::trace(format_args!("broker {id} has opened {count} connections"));
        if count > MAX_CONNECTIONS_PER_SECOND {
            fail("backoff", format_args!("broker {id} has opened {count} connections in a second"));
        }
    }
    follower.volumes.iter().for_each(|volume| volume.set_health(Health::Sound));
}

/// Two replicas lead alone in turn. The second deletes some of its records, so when it follows
/// again, its log differs from before its start.
pub async fn divergent_start(cluster: &Cluster) {
    let (first, second) = (cluster.broker(1), cluster.broker(2));
    Client::connect(first).await.create_topic(&[first, second]).await;
    cluster.settle().await;

    let second_away = second.stop().await;
    Client::connect(first).await.write(10).await;
    let first_away = first.stop().await;

    drop(second_away);
    let mut client = Client::connect(second).await;
    for _ in 0..3 {
        client.write(2).await;
    }
    client.delete_records(fastrand::i64(1..=6)).await;
    let second_away = second.stop().await;

    drop(first_away);
    Client::connect(first).await.write(1).await;
    drop(second_away);
    cluster.settle().await;
}
