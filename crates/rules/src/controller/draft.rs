//! The image as it will be once the changes decided so far are stored.

use std::sync::Arc;

use kring_config::Config;
use kring_wire::ids::{BrokerId, PartitionId, ProducerId};

use super::partition::Edit;
use super::placement::Preferences;
use super::recovery::Reports;
use crate::link::{Reply, Request};
use crate::metadata::{Change, Image, PartitionState};

const PRODUCER_ID_BLOCK: i64 = 1000;

pub(super) struct Draft<'a> {
    pub config: &'a Config,
    /// `unclean.leader.election.enable` in the controller's own settings file.
    pub unclean_by_default: bool,
    pub image: Arc<Image>,
    pub reports: &'a mut Reports,
    /// A broker whose restart is being judged, and which gets no new role meanwhile.
    pub registering: Option<BrokerId>,
    /// Since 1970.
    pub now_ms: u64,
    pub preferences: Preferences,
    changes: Vec<Change>,
}

impl<'a> Draft<'a> {
    pub fn new(
        config: &'a Config,
        unclean_by_default: bool,
        image: Arc<Image>,
        reports: &'a mut Reports,
        now_ms: u64,
    ) -> Self {
        let changes = Vec::new();
        Self {
            config,
            unclean_by_default,
            image,
            reports,
            registering: None,
            preferences: Preferences::default(),
            now_ms,
            changes,
        }
    }

    /// The reply holds only once the draft is stored.
    pub fn serve(&mut self, request: Request) -> Reply {
        match request {
            Request::Register(registration) => self.register(registration),
            Request::Stop { broker, epoch } => self.stop(broker, epoch),
            Request::ProposeIsr(proposals) => {
                Reply::Isr(proposals.iter().map(|proposal| self.judge(proposal)).collect())
            }
            Request::ReplicasFailed { broker, epoch, partitions } => {
                self.fail_replicas(broker, epoch, &partitions)
            }
            Request::Condition(report) => self.take_condition(report),
            Request::Positions { broker, epoch, positions } => {
                self.take_positions(broker, epoch, &positions)
            }
            Request::ProducerIds { broker } => self.grant_producer_ids(broker),
            Request::Admin { commands, validate_only } => self.administer(commands, validate_only),
            Request::DeleteAcls(filters) => Reply::AclsDeleted {
                outcome: self.delete_acls(&filters),
                version: self.image.version,
            },
            Request::Plan(order) => self.obey(order),
            Request::AcceptLoss { topic } => self.accept_losses(topic.as_deref()),
            Request::Cordon { broker, is_cordoned } => self.cordon(broker, is_cordoned),
            Request::Poll { .. } | Request::LatestVersion => unreachable!("the feed answers these"),
            // The driver answers these, unless they are meant for a later controller.
            Request::Load(_)
            | Request::Snapshot
            | Request::PlanStatus
            | Request::Overview
            | Request::Quorum(_) => Reply::NotController,
        }
    }

    pub fn done(&self) -> Reply {
        Reply::Done(self.image.version)
    }

    pub fn push(&mut self, change: Change) {
        Arc::make_mut(&mut self.image).apply(&change);
        self.changes.push(change);
    }

    /// Runs `work`, and forgets the changes that it makes.
    pub fn rehearse<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (image, length) = (self.image.clone(), self.changes.len());
        let outcome = work(self);
        self.image = image;
        self.changes.truncate(length);
        outcome
    }

    /// Makes one change of whatever `intent` does to a partition and all that follows from it.
    pub fn edit<T>(&mut self, id: PartitionId, intent: impl FnOnce(&mut Edit) -> T) -> Option<T> {
        let mut edit = Edit::new(self, id)?;
        let outcome = intent(&mut edit);
        if let Some(state) = edit.finish() {
            self.push(Change::Partition { id, state });
        }
        Some(outcome)
    }

    pub fn partitions_where(&self, wanted: impl Fn(&PartitionState) -> bool) -> Vec<PartitionId> {
        self.image.partitions().filter(|(_, state)| wanted(state)).map(|(id, _)| id).collect()
    }

    /// Brings every partition in line with the brokers and settings as they are now.
    pub fn settle_all(&mut self) {
        let unsettled = self.partitions_where(|state| {
            state.leader.is_none()
                || state.is_moving()
                || !state.eligible.is_empty()
                || state.isr.iter().any(|member| !self.image.is_active(*member))
        });
        for id in unsettled {
            self.edit(id, |_| {});
        }
    }

    pub fn finish(self) -> Vec<Change> {
        if !self.changes.is_empty() {
            self.reports.forget_settled(&self.image);
        }
        self.changes
    }

    /// A store from a backup has forgotten the blocks that it gave out since. No cluster takes one
    /// each millisecond, so the clock is ahead of them all.
    fn grant_producer_ids(&mut self, broker: BrokerId) -> Reply {
        let by_clock = ProducerId(self.now_ms as i64 * PRODUCER_ID_BLOCK);
        let first = self.image.next_producer_id.max(by_clock);
        let next = ProducerId(first.0 + PRODUCER_ID_BLOCK);
        self.push(Change::ProducerIds { broker, first, next });
        Reply::ProducerIds { first, count: PRODUCER_ID_BLOCK }
    }
}
