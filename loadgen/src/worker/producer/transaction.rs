//! A producer's transactions, one after another as in Java: so many records, a flush, and the
//! commit. Records that fall due meanwhile wait, and that counts in their latency.
//!
//! Whether one is aborted on purpose is known from its start, and its records say so.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context as _, Result};

use super::{Context, Producer, Stored};
use crate::clock::{MILLISECOND, NEVER, Nanos, nanos};
use crate::input::clients::Transactions;
use crate::kafka::batch::Identity;
use crate::kafka::transactions::{Refused, TransactionClient};
use crate::measure::observation::{Cause, Observation};
use crate::worker::Seat;

/// A quicker end explains no spike.
const SLOW_END: Nanos = 10 * MILLISECOND;

pub struct Transactor {
    pub client: Rc<TransactionClient>,
    pub identity: Identity,
    settings: Transactions,
    /// Aborts that the share calls for, of which the whole ones have been done.
    aborts_owed: f64,
    current: Option<Transaction>,
    /// A request to the coordinator is under way.
    is_asking: bool,
}

#[derive(Default)]
struct Transaction {
    is_to_be_aborted: bool,
    has_failed: bool,
    records: usize,
    began: Nanos,
    last_due: Nanos,
    /// From then on it takes no record.
    closed: Option<Nanos>,
    partitions: BTreeMap<usize, Participant>,
    stored: Vec<Stored>,
    first_due: Nanos,
}

struct Participant {
    first_sequence: u64,
    /// Whether the coordinator knows of it, or will learn of it from the leader.
    is_added: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Committed,
    Aborted,
    /// Its commit was sent, and may or may not have taken effect.
    Unknown,
}

impl Transactor {
    pub async fn open(context: &Context, seat: Seat, settings: &Transactions) -> Result<Self> {
        let (cluster, network) = (&context.cluster, &context.plan.clients.producer.network);
        // With the topic's name in it, no other run or part fences this one.
        let (topic, given) = (&context.plan.topics[seat.topic].name.0, &settings.id);
        let id =
            format!("{given}{}{topic}-{}", if given.is_empty() { "" } else { "-" }, seat.index);
        let client = TransactionClient::new(cluster, &id, settings.timeout, network).await?;
        let identity = client.initialize(cluster).await.context("cannot begin transactions")?;
        Ok(Self {
            client: Rc::new(client),
            identity,
            settings: settings.clone(),
            aborts_owed: seat.phase,
            current: None,
            is_asking: false,
        })
    }

    pub fn is_closed(&self) -> bool {
        self.current.as_ref().is_some_and(|it| it.closed.is_some())
    }

    pub fn oldest_due(&self) -> Nanos {
        self.current.as_ref().map_or(NEVER, |it| it.first_due)
    }

    pub fn may_send(&self, partition: usize) -> bool {
        self.current
            .as_ref()
            .and_then(|it| it.partitions.get(&partition))
            .is_some_and(|it| it.is_added)
    }

    pub fn hold(&mut self, stored: Stored) {
        self.current.iter_mut().zip([stored]).for_each(|(it, stored)| it.stored.push(stored));
    }

    pub fn fail(&mut self, now: Nanos) {
        if let Some(current) = &mut self.current {
            current.has_failed = true;
            current.closed.get_or_insert(now);
        }
    }
}

impl Producer {
    /// Counts a record in. Says whether it is going to be aborted.
    pub(super) fn enter_transaction(&mut self, partition: usize, due: Nanos, now: Nanos) -> bool {
        let Some(Transactor { client, identity, settings, aborts_owed, current, .. }) =
            &mut self.transactor
        else {
            return false;
        };
        let current = current.get_or_insert_with(|| {
            *aborts_owed = aborts_owed.fract() + settings.abort_share;
            let is_to_be_aborted = *aborts_owed >= 1.0;
            Transaction { is_to_be_aborted, began: now, first_due: due, ..Transaction::default() }
        });
        current.partitions.entry(partition).or_insert_with(|| {
            let is_added = client.has_epoch_per_transaction;
            if !is_added {
                self.next_dispatch = now;
            }
            let first_sequence = self.queues[partition].join_transaction(*identity, is_added);
            Participant { first_sequence, is_added }
        });
        (current.records, current.last_due) = (current.records + 1, due);
        current.closed = (current.records == settings.records).then_some(now);
        current.is_to_be_aborted
    }

    /// The run's last transaction is not filled, and a slow one must not time out.
    pub(super) fn close_transaction_if_due(&mut self, now: Nanos) {
        let has_ended = self.next_due() == NEVER;
        if let Some(Transactor { current: Some(current), settings, .. }) = &mut self.transactor
            && current.closed.is_none()
            && (has_ended || now > current.began + nanos(settings.timeout) / 2)
        {
            (current.closed, self.next_dispatch) = (Some(now), now);
        }
    }

    /// Sends the coordinator what is due.
    pub(super) fn advance_transaction(&mut self) {
        let Some(Transactor { client, identity, current: Some(current), is_asking, .. }) =
            self.transactor.as_mut().filter(|it| !it.is_asking)
        else {
            return;
        };
        let (context, client, identity) = (self.context.clone(), client.clone(), *identity);
        let may_be_new = current.partitions.iter().filter(|_| !client.has_epoch_per_transaction);
        let new: Vec<usize> = may_be_new.filter(|it| !it.1.is_added).map(|it| *it.0).collect();
        if !new.is_empty() {
            *is_asking = true;
            let (topic, indexes) =
                (self.topic().name.clone(), new.iter().map(|it| *it as i32).collect());
            let add = async move {
                client.add_partitions(&context.cluster, identity, topic, indexes).await
            };
            self.after(add, move |this, outcome, now| this.on_added(&new, outcome, now));
        } else if let Some(closed) = current.closed.filter(|_| self.buffered_bytes == 0) {
            *is_asking = true;
            let (has_failed, commits) = (current.has_failed, !current.is_to_be_aborted);
            let end = async move { end(&context, &client, identity, has_failed, commits).await };
            self.after(end, move |this, outcome, now| this.on_ended(outcome, closed, now));
        }
    }

    fn on_added(&mut self, partitions: &[usize], outcome: Result<()>, now: Nanos) {
        if let Err(error) = outcome {
            self.context.note(format!("transaction: {error:#}"));
            partitions.iter().for_each(|&partition| self.abandon_batches(partition, now));
        }
        let Some(transactor) = &mut self.transactor else { return };
        transactor.is_asking = false;
        let Some(current) = &mut transactor.current else { return };
        for partition in partitions {
            current.partitions.entry(*partition).and_modify(|it| it.is_added = true);
        }
    }

    fn on_ended(&mut self, outcome: Result<(Fate, Identity)>, closed: Nanos, now: Nanos) {
        let Some(transactor) = &mut self.transactor else { return };
        let (fate, identity) = match outcome {
            Ok(ended) => ended,
            Err(error) => return self.context.fail(&error),
        };
        (transactor.identity, transactor.is_asking, self.held_until) = (identity, false, now);
        if now - closed >= SLOW_END {
            let coordinator = transactor.client.coordinator.broker();
            self.plan.observe(Observation::new(Cause::Commit, coordinator, closed, now));
        }
        self.settle_transaction(fate, now);
    }

    pub(super) fn abandon_transaction(&mut self, now: Nanos) {
        self.settle_transaction(Fate::Unknown, now);
    }

    fn settle_transaction(&mut self, fate: Fate, now: Nanos) {
        let Some(ended) = self.transactor.as_mut().and_then(|it| it.current.take()) else { return };
        let meant = if ended.is_to_be_aborted { Fate::Aborted } else { Fate::Committed };
        let is_as_meant = !ended.has_failed && fate == meant;
        let mut slot = self.context.slot(ended.last_due);
        match fate {
            _ if !is_as_meant => slot.counts.failed_transactions += 1,
            Fate::Committed => {
                slot.counts.committed_transactions += 1;
                slot.commit.record(now - ended.closed.unwrap_or(now));
            }
            _ => slot.counts.aborted_transactions += 1,
        }
        drop(slot);
        for stored in &ended.stored {
            if fate == Fate::Aborted {
                let mut written = self.topic().accounts[stored.partition].written();
                written.aborted_offset = written.aborted_offset.max(stored.base_offset + 1);
            }
            if is_as_meant {
                self.count_stored(stored, ended.is_to_be_aborted);
                continue;
            }
            self.count_failed(&stored.receipts);
            if fate == Fate::Aborted && !ended.is_to_be_aborted {
                let mut written = self.topic().accounts[stored.partition].written();
                let aborted = written.aborted.entry(self.seat.index).or_default();
                aborted.insert(stored.receipts.sequences(), ended.first_due);
            }
        }
        for (partition, it) in ended.partitions.iter().filter(|_| ended.is_to_be_aborted) {
            self.queues[*partition].rewind(it.first_sequence);
        }
    }
}

/// After any error the producer starts afresh, which aborts what is open. Fails if it cannot.
async fn end(
    context: &Context,
    client: &TransactionClient,
    identity: Identity,
    has_failed: bool,
    commits: bool,
) -> Result<(Fate, Identity)> {
    let mut fate = Fate::Aborted;
    if !has_failed {
        match client.end(&context.cluster, identity, commits).await {
            Ok(next) => return Ok((if commits { Fate::Committed } else { Fate::Aborted }, next)),
            Err(error) => {
                fate = if commits && error.is::<Refused>() { Fate::Aborted } else { Fate::Unknown };
                context.note(format!("transaction: {error:#}"));
            }
        }
    }
    let fresh = client.initialize(&context.cluster).await;
    Ok((fate, fresh.context("a producer cannot go on with its transactions")?))
}
