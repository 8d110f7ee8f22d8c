//! The tasks that mend a log after a shortage or damage, and those that look for damage.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::{DamagedFilesReader, Records};
use kring_rules::link::ConditionReport;
use kring_rules::replication::{Input, Remedy};
use kring_runtime::Piece;
use kring_wire::ids::Offset;
use tracing::{info, warn};

use super::Partition;
use crate::shard::{Timers, wall_clock_ms};

const BACKOFF_MS: u64 = 500;

/// How far a log that was started afresh has come in its damaged files.
#[derive(Default)]
pub(super) enum Reuse {
    #[default]
    NotBegun,
    Waiting(Box<DamagedFilesReader>),
    /// A task has the reader, or nothing is left.
    Unavailable,
}

impl Partition {
    pub(in crate::shard) fn is_damaged(&self) -> bool {
        self.log.damage().is_some()
    }

    pub(super) async fn repair(self: Rc<Self>) {
        self.shard.timers.sleep(BACKOFF_MS).await;
        if self.log.repair().await.is_ok() {
            info!(partition = %self.log.stored().name, "taking writes again");
        }
        self.step(Input::RepairEnded);
    }

    pub(super) fn make_room(&self) {
        if self.log.discard_damaged_files() {
            warn!(partition = %self.log.stored().name, "deleting its damaged files to make room");
        }
    }

    pub(super) async fn report(self: Rc<Self>, report: ConditionReport) {
        self.shard.control().report_condition(report).await;
        self.step(Input::Reported);
    }

    pub(super) async fn heal(self: Rc<Self>, remedy: Remedy) {
        let name = self.log.stored().name;
        let outcome = match remedy {
            Remedy::StartAfresh => self.log.start_afresh().await.inspect(|()| {
                warn!(partition = %name, "copying a damaged replica anew from its leader");
            }),
            Remedy::Salvage => self.log.salvage().await.inspect(|()| {
                let end = self.log.assigned_end();
                warn!(partition = %name, end = end.0, "going on with the sound part of a damaged log");
            }),
        };
        self.reuse.take();
        self.step(Input::RemedyEnded { has_succeeded: outcome.is_ok() });
    }

    /// Once the leader has sent what is damaged, the follower goes on from its own old files.
    pub(super) fn reuse_damaged_files(self: &Rc<Self>) {
        let reader = match self.reuse.replace(Reuse::Unavailable) {
            Reuse::NotBegun => None,
            Reuse::Waiting(it) if it.next_offset() <= Some(self.log.assigned_end()) => Some(it),
            other => return self.reuse.set(other),
        };
        // What the leader has compacted away must not come back.
        if self
            .shard
            .view()
            .topic(self.id().topic)
            .is_ok_and(|it| !it.config.cleanup_policy.compact)
        {
            self.unsubscribe();
            kring_runtime::spawn_background(Rc::clone(self).reuse_sound_batches(reader));
        }
    }

    async fn reuse_sound_batches(self: Rc<Self>, mut reader: Option<Box<DamagedFilesReader>>) {
        let is_free =
            || self.subscription.borrow().is_none() && self.replica.borrow().copying().is_some();
        loop {
            let end = self.log.end();
            // If the files cannot be read, the leader has it all.
            let Ok((batches, rest)) = self.log.read_damaged_files(reader).await else { break };
            if batches.is_empty() || !is_free() || self.log.end() != end {
                rest.next_offset().inspect(|_| self.reuse.set(Reuse::Waiting(rest)));
                break;
            }
            let appended =
                batches.into_iter().try_for_each(|it| self.log.append(it, wall_clock_ms()));
            self.on_append();
            if appended.and(self.log.settled().await).is_err() {
                break;
            }
            reader = Some(rest);
        }
        if is_free() {
            self.subscribe(self.shard.index);
        }
    }

    pub(super) async fn back_off(self: Rc<Self>) {
        self.shard.timers.sleep(BACKOFF_MS).await;
        self.step(Input::BackoffEnded);
    }

    pub(super) fn note_if_cold(self: &Rc<Self>, from: Offset, records: &Records) {
        if matches!(&records.pieces[..], [Piece::File(range), ..] if !range.resident) {
            self.step(Input::ColdRead { now_ms: Timers::now_ms(), from, size: records.size });
        }
    }

    /// As [`kring_log::Log::verify`], with the error that a reader gets.
    pub(in crate::shard) async fn verify(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Offset, ResponseError> {
        self.log.verify(from, max_bytes).await.map_err(|error| self.read_failed(&error))
    }
}
