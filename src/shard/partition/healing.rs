//! The tasks that mend a log after a shortage or damage, and those that look for damage.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_log::Records;
use kring_rules::link::ConditionReport;
use kring_rules::replication::{Input, Remedy};
use kring_runtime::Piece;
use kring_wire::ids::Offset;
use tracing::{info, warn};

use super::Partition;
use crate::shard::Timers;

const BACKOFF_MS: u64 = 500;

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
        self.step(Input::RemedyEnded { has_succeeded: outcome.is_ok() });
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
