//! Carrying out what the replica asks for. What takes time runs in a task, which ends with an input.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kring_rules::replication::{Effect, Input, IsrProposal};
use kring_runtime as runtime;
use kring_wire::ids::LeaderEpoch;
use tracing::{debug, error};

use super::Partition;
use crate::shard::{Timers, coordination};

impl Partition {
    pub(super) fn carry_out(self: &Rc<Self>, effect: Effect) {
        let this = || Rc::clone(self);
        match effect {
            Effect::Reconcile => self.reconcile(),
            Effect::Log(notice) => self.tell_operator(notice),

            Effect::RaiseHighWatermark(offset) => {
                self.log.raise_high_watermark(offset);
                self.announce();
            }
            Effect::FailAppends(error) => self.fail_appends(error),
            Effect::WakeReaders => {
                self.watchers.notify();
                self.replicas_moved.notify();
            }
            Effect::ReviewFollowers => self.review_followers(),
            Effect::ScheduleFlush { delay_ms } => {
                self.step_after(self.shard.timers.sleep(delay_ms), || Input::FlushDue);
            }
            Effect::Flush => self.log.request_sync(),

            Effect::ProposeIsr(proposal) => runtime::spawn(this().propose_isr(proposal)),
            Effect::ScheduleReview { due_ms } => {
                let input = move || Input::ReviewDue { now_ms: Timers::now_ms(), due_ms };
                self.step_after(self.shard.timers.sleep_until(due_ms), input);
            }
            Effect::LoadCoordinator(epoch) => self.load_coordinator(epoch),
            Effect::UnloadCoordinator => self.unload_coordinator(),

            Effect::Follow(_) => {
                self.log.set_follower(true);
                self.subscribe(self.shard.index);
            }
            Effect::StopFollowing => {
                self.log.set_follower(false);
                self.unsubscribe();
            }
            Effect::Acknowledge => self.acknowledge_copies(),
            Effect::Cut(cut) => runtime::spawn(this().cut(cut, None)),
            Effect::RaiseStart => runtime::spawn_background(this().raise_start()),

            Effect::Repair => runtime::spawn_background(this().repair()),
            Effect::MakeRoom => self.make_room(),
            Effect::DiscardDamagedFiles => _ = self.log.discard_damaged_files(),
            Effect::ReportFailedDisk => self.report_failed_disk(),
            Effect::ReportFailedLog => self.report_failed_log(),
            Effect::Verify { from, size } => {
                let partition = this();
                runtime::spawn_background(async move { _ = partition.verify(from, size).await });
            }
            Effect::Report(report) => runtime::spawn_background(this().report(report)),
            Effect::Heal(remedy) => runtime::spawn_background(this().heal(remedy)),
            Effect::BackOff => runtime::spawn_background(this().back_off()),

            Effect::StartRelocation => runtime::spawn_background(this().relocate()),
            Effect::WakeRelocation => self.relocation_changed.notify(),
        }
    }

    /// The timer does not hold the partition, which may leave the shard meanwhile.
    fn step_after(
        self: &Rc<Self>,
        timer: impl Future<Output = ()> + 'static,
        input: impl FnOnce() -> Input<'static> + 'static,
    ) {
        let partition = Rc::downgrade(self);
        runtime::spawn(async move {
            timer.await;
            if let Some(partition) = partition.upgrade() {
                partition.step(input());
            }
        });
    }

    fn fail_appends(&self, error: ResponseError) {
        let waiters = [&self.write_waiters, &self.commit_waiters];
        self.uncommitted.refuse_all(self.id(), error, waiters.iter().any(|it| !it.is_empty()));
        for waiters in waiters {
            waiters.fail_all(error, |issued| self.wait_before_failure(error, issued));
        }
    }

    async fn propose_isr(self: Rc<Self>, proposal: IsrProposal) {
        let isr: Vec<_> = proposal.isr.iter().map(|(broker, _)| broker.0).collect();
        debug!(partition = %self.log.stored().name, ?isr, "proposing a new ISR");
        let answer = self.shard.control().propose_isr(proposal.clone()).await;
        self.step(Input::IsrAnswered { now_ms: Timers::now_ms(), proposal: &proposal, answer });
    }

    fn load_coordinator(self: &Rc<Self>, epoch: LeaderEpoch) {
        if self.coordinator().is_none() {
            self.coordinator.replace(coordination::start(self, epoch));
        }
    }

    fn unload_coordinator(&self) {
        self.share_groups.unload();
        if let Some(coordinator) = self.coordinator.take() {
            coordinator.unload();
        }
    }

    fn report_failed_disk(&self) {
        if let Some(failure) = self.log.failure() {
            self.shard.report_failure(self.directory(), failure);
        }
    }

    fn report_failed_log(&self) {
        if let Some(failure) = self.log.failure() {
            error!(partition = %self.log.stored().name, "the replica is offline: {failure}");
            self.shard.control().replicas_failed(vec![self.id()]);
        }
    }
}
