//! What a cluster without faults must get done in time: at the start, and after the healing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kring_runtime::{clock, simulation};

use super::checkers::survival::FinalLog;
use super::client::{Client, Coordinator, Outcome, back_off, outcome, retry};
use super::fetch::{self, EARLIEST, FETCH_VERSION, Isolation, LATEST, Position, Wanted};
use super::groups::offsets::{self, Member};
use super::history::{RecordId, Transaction};
use super::operator::replicas;
use super::producer::{Acks, Producer};
use super::records::Identity;
use super::topics::{self, Partition, Topic};
use super::transactions::{self, Protocol};
use super::{Shared, checkers, share};
use crate::fail;

const PATIENCE: Duration = Duration::from_secs(30);
/// A group without members, for which anybody may commit.
const PROBING_GROUP: &str = "probe";

/// Creates the clients' topics and the internal ones.
pub async fn set_up(client: &mut Client) {
    let deadline = clock::now() + PATIENCE;
    for topic in Topic::ALL {
        demand(deadline, "creating a topic", async || topic.create(client).await).await;
    }
    for coordinator in [Coordinator::Group(PROBING_GROUP), Coordinator::Transaction("any")] {
        demand(deadline, "finding a coordinator", async || client.find(coordinator).await).await;
    }
    let terms = client.history().share.terms.clone();
    if let Some(terms) = terms {
        let mut member = share::Member::new(Client::new(&client.shared), terms.clone(), true);
        demand(deadline, "a share group's settings", async || terms.apply(client).await).await;
        demand(deadline, "a share group's assignment", async || member.heartbeat().await).await;
    }
}

pub async fn finish(shared: &Rc<Shared>) {
    let deadline = clock::now() + PATIENCE;
    let mut producer = Producer::new(Client::new(shared), Acks::All);
    let partitions = await_in_sync(&mut producer.client, deadline).await;
    for &partition in &partitions {
        let write = async || producer.write(partition).await;
        demand(deadline, format!("a write to {partition}"), write).await;
    }
    let client = &mut producer.client;
    let commit = async || Member::outside(PROBING_GROUP).commit(client, 0).await;
    demand(deadline, "a group's commit", commit).await;
    await_transactions(client, deadline).await;
    simulation::trace(format_args!("the cluster has made progress"));

    let deadline = clock::now() + PATIENCE;
    let mut logs = Vec::new();
    for partition in partitions {
        logs.push(check_log(client, partition, deadline).await);
    }
    check_groups(client, deadline).await;
    check_share_group(client, &logs, clock::now() + PATIENCE).await;
}

/// The checker of progress: `attempt` succeeds before the deadline.
async fn demand<T, E: Debug>(
    deadline: Instant,
    what: impl Display,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    loop {
        match attempt().await {
            Ok(result) => return result,
            Err(_) if clock::now() < deadline => back_off().await,
            Err(error) => fail("progress", format_args!("{what} still fails: {error:?}")),
        }
    }
}

/// Returns every partition that must exist.
async fn await_in_sync(client: &mut Client, deadline: Instant) -> BTreeSet<Partition> {
    demand(deadline, "getting in sync", async || {
        if client.shared.was_throttled.get() {
            replicas::lift_throttle(client).await.map_err(|error| format!("throttle: {error}"))?;
        }
        let in_sync = expect_in_sync(client).await;
        if in_sync.is_err() {
            // Each attempt asks every broker, so it is made less often than others.
            back_off().await;
        }
        in_sync?;
        settle_scratch_topic(client).await.map_err(|error| format!("the scratch topic: {error}"))
    })
    .await;
    let history = client.history();
    let known = client.partitions.keys().chain(history.logs.keys());
    known.copied().filter(|it| !history.doomed_topics.contains(&it.topic_id)).collect()
}

/// Asks every broker, because one that is cut off still tells of better times.
pub async fn expect_in_sync(client: &mut Client) -> Result<(), String> {
    let brokers = client.brokers();
    for &broker in &brokers {
        let metadata = client.metadata(broker).await;
        let metadata = metadata.map_err(|error| format!("broker {broker}: {error}"))?;
        if metadata.brokers.len() < brokers.len() {
            return Err(format!("broker {broker} knows {} brokers", metadata.brokers.len()));
        }
        for topic in &metadata.topics {
            let mut partitions = topic.partitions.iter();
            let lagging = partitions.find(|it| {
                it.leader_id.0 < 0
                    || it.isr_nodes.len() < it.replica_nodes.len()
                    || !it.offline_replicas.is_empty()
            });
            if let Some(partition) = lagging {
                return Err(format!("broker {broker} has {:?} with {partition:?}", topic.name));
            }
        }
    }
    match replicas::reassignments(client).await {
        Ok(moving) if moving.is_empty() => Ok(()),
        moving => Err(format!("the reassignments are {moving:?}")),
    }
}

/// Succeeds once there is a scratch topic that no late request can delete.
async fn settle_scratch_topic(client: &mut Client) -> Outcome<()> {
    match client.any_partition_of(Topic::Scratch) {
        Ok(it) if !client.history().doomed_topics.contains(&it.topic_id) => return Ok(()),
        Ok(doomed) => topics::delete(client, doomed.topic_id).await?,
        Err(_) => Topic::Scratch.create(client).await?,
    }
    Err(UnknownTopicOrPartition)
}

/// What the stopped producers have left open is ended by a successor, or else by its timeout.
async fn await_transactions(client: &mut Client, deadline: Instant) {
    for protocol in [Protocol::Classic, Protocol::EpochPerTransaction] {
        if fastrand::bool() {
            let succeed = async || transactions::initialize(client, protocol, Identity::NONE).await;
            demand(deadline, "a transactional producer's start", succeed).await;
        }
    }
    // A coordinator that has lost a transaction cannot end it.
    if client.history().are_losses_excused {
        return;
    }
    for partition in client.partitions_of(Topic::Transactional) {
        demand(deadline, format!("ending the transactions of {partition}"), async || {
            client.refresh().await;
            let end =
                fetch::list_offset(client, partition, Isolation::ReadUncommitted, LATEST).await?;
            let stable =
                fetch::list_offset(client, partition, Isolation::ReadCommitted, LATEST).await?;
            if stable.offset < end.offset { Err(ConcurrentTransactions) } else { Ok(()) }
        })
        .await;
    }
}

async fn check_log(client: &mut Client, partition: Partition, deadline: Instant) -> FinalLog {
    let log = demand(deadline, format!("reading {partition}"), async || {
        let log = read_log(client, partition, deadline).await?;
        // A read that overlaps compaction can see a value, and then miss its tombstone.
        if partition.topic == Topic::Compacted
            && log != read_log(client, partition, deadline).await?
        {
            return Err(OffsetNotAvailable);
        }
        Ok(log)
    });
    let log = log.await;
    simulation::trace(format_args!(
        "{partition} has {} records from {}",
        log.records.len(),
        log.start
    ));
    client.history().check(|history| {
        checkers::survival::committed_records_survive(history, &log);
        checkers::survival::deletions_last(history, &log);
        checkers::survival::deleted_keys_stay_deleted(history, &log);
        checkers::records::producer_order(history, partition);
    });
    log
}

async fn read_log(
    client: &mut Client,
    partition: Partition,
    deadline: Instant,
) -> Outcome<FinalLog> {
    client.refresh().await;
    let isolation = match client.history().are_losses_excused {
        true => Isolation::ReadUncommitted,
        false => Isolation::ReadCommitted,
    };
    let start = fetch::list_offset(client, partition, isolation, EARLIEST).await?.offset;
    let end =
        fetch::list_offset(client, partition, Isolation::ReadUncommitted, LATEST).await?.offset;
    client.history().on_log_start(partition, start);
    let (mut position, mut records) = (Position { offset: start, epoch: None }, BTreeMap::new());
    while position.offset < end {
        // A broker looks for damage only when it is asked for the same records again and again.
        let read =
            retry(deadline, async || read_on(client, partition, &mut position, isolation).await);
        records.extend(read.await?);
    }
    Ok(FinalLog { partition, start, records })
}

/// Fails unless it gets further.
async fn read_on(
    client: &mut Client,
    partition: Partition,
    position: &mut Position,
    isolation: Isolation,
) -> Outcome<Vec<(i64, RecordId)>> {
    client.refresh().await;
    let (offset, leadership) = (position.offset, client.leadership(partition)?);
    let wanted = Wanted { offset, leader_epoch: leadership.epoch, max_bytes: i32::MAX };
    let request = fetch::request(isolation, [(partition, wanted)]);
    let mut response = client.call(leadership.leader, FETCH_VERSION, &request).await?;
    outcome(response.error_code)?;
    let data = response.responses.remove(0).partitions.remove(0);
    client.leader_outcome(data.error_code)?;
    let is_empty = data.records.as_ref().is_none_or(|bytes| bytes.is_empty());
    let records = fetch::read(&mut client.history(), partition, position, isolation, data);
    if position.offset > offset {
        Ok(records)
    } else {
        Err(if is_empty { OffsetNotAvailable } else { CorruptMessage })
    }
}

async fn check_groups(client: &mut Client, deadline: Instant) {
    // An offset stays pending for ever if the coordinator has lost its transaction.
    if client.history().are_losses_excused {
        return;
    }
    let groups: BTreeSet<_> = client.history().commits.iter().map(|commit| commit.group).collect();
    for group in groups {
        let last = client.history().last_commits(group);
        let verify = async || offsets::verify(client, group, &last).await;
        demand(deadline, format!("fetching the offsets of group {group}"), verify).await;
    }
}

async fn check_share_group(client: &Client, logs: &[FinalLog], deadline: Instant) {
    // After a loss, the group's position may be beyond the log's end.
    let terms = client.history().share.terms.clone();
    let Some(terms) = terms.filter(|_| !client.history().are_losses_excused) else { return };
    let mut member = share::Member::new(Client::new(&client.shared), terms.clone(), true);
    for log in logs.iter().filter(|log| terms.topics.contains(&log.partition.topic)) {
        let end = log.records.last_key_value().map_or(0, |(offset, _)| offset + 1);
        let drain = async || member.drain(log.partition, end).await;
        demand(deadline, format!("the share group's way through {}", log.partition), drain).await;
        let history = client.history();
        let transaction = |id| history.records[&id].transaction.map(|it| history.transactions[it]);
        let is_aborted = |id| transaction(id) == Some(Transaction::Aborted);
        let may_be_gone = |offset, id| checkers::survival::may_be_gone(&history, offset, id);
        history.share.nothing_dropped(&terms, log, is_aborted, may_be_gone);
    }
}
