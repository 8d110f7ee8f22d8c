//! Followers that cannot simply copy: they lack room, or must cut their logs.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use kring_runtime::control::sleep;
use kring_runtime::simulation::{self, Health};

use super::client::Client;
use super::{any_follower, write_some};
use crate::cluster::Cluster;
use crate::node::Hold;
use crate::{fail, messages, sleep_ms};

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

/// A follower has deleted some of its records, so its log differs from before its start.
pub async fn divergent_start(cluster: &Cluster) {
    drop(diverge(cluster, fastrand::i64(3..=8)).await);
    cluster.settle().await;
}

/// A follower is killed between two disk calls of a cut. That must not damage its log.
pub async fn interrupted_cut(cluster: &Cluster) {
    let (follower, hold) = (cluster.broker(2), diverge(cluster, 0).await);
    let (cutting, damaged) =
        (messages::next(messages::TRUNCATING), messages::next(messages::DAMAGED));
    drop(hold);
    cutting.await;
    for volume in &follower.volumes {
        let follower = Rc::clone(follower);
        volume.set_trap(fastrand::u32(..12), move || drop(follower.kill()));
    }
    sleep_ms(100..200).await;
    follower.volumes.iter().for_each(|volume| volume.clear_trap());
    cluster.settle().await;
    if damaged.now_or_never().is_some() {
        fail("recovery", format_args!("kill -9 has damaged a log of broker {}", follower.id));
    }
}

/// Brokers 1 and 2 share two records, and then lead alone in turn. Broker 2 deletes its records
/// before `start`, and is away when broker 1 leads again.
async fn diverge(cluster: &Cluster, start: i64) -> Hold {
    let (first, second) = (cluster.broker(1), cluster.broker(2));
    let mut client = Client::connect(first).await;
    client.create_topic(&[first, second]).await;
    cluster.settle().await;
    client.write(2).await;

    let second_away = second.stop().await;
    client.write(10).await;
    let first_away = first.stop().await;

    drop(second_away);
    let mut client = Client::connect(second).await;
    for _ in 0..3 {
        client.write(2).await;
    }
    client.delete_records(start).await;
    let second_away = second.stop().await;

    drop(first_away);
    Client::connect(first).await.write(1).await;
    second_away
}
