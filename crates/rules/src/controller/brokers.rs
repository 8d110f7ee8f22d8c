//! A broker's life: registration, fencing, failed logs, the clean stop and unregistering.

use kafka_protocol::ResponseError;
use kring_wire::ids::{BrokerEpoch, BrokerId, PartitionId};
use tracing::info;

use super::draft::Draft;
use super::liveness::Verdict;
use crate::link::{BrokerRegistration, Outcome, Refusal, Reply};
use crate::metadata::{Broker, Change};
use crate::replication::{RecoveredLog, RecoveryReport};

pub const MAX_BROKERS: usize = 1000;
/// For a broker's listeners and rack together, so that its record always fits a write.
pub const MAX_BROKER_TEXT_BYTES: usize = 16_384;
pub const MAX_LOG_DIRECTORIES: usize = 1000;

impl Draft<'_> {
    pub fn is_registered(&self, broker: BrokerId, epoch: BrokerEpoch) -> bool {
        self.image.brokers.get(&broker).is_some_and(|stored| stored.epoch == epoch)
    }

    pub fn register(&mut self, registration: BrokerRegistration) -> Reply {
        match self.image.brokers.get(&registration.id) {
            Some(stored) if stored.epoch > registration.epoch => return Reply::Replaced,
            Some(stored) if stored.epoch == registration.epoch => return self.done(),
            _ => {}
        }
        if !self.has_room_for(&registration) {
            return Reply::TooLarge;
        }
        if let Some(refusal) = self.find_epochs_from_the_future(&registration.recovery) {
            return refusal;
        }
        let BrokerRegistration { id, epoch, .. } = registration;
        self.registering = Some(id);
        self.judge_replicas(id, &registration.recovery);
        let directories = registration.recovery.directories.iter().map(|it| it.id).collect();
        // The epoch is stored after the verdicts. Until then the broker takes no role, and a
        // controller that finds only some of them stored is asked again.
        let BrokerRegistration { endpoints, rack, min_insync_replicas, cordon, first_user, .. } =
            registration;
        if let Some((user, credentials)) = first_user {
            self.create_first_user(user, credentials);
        }
        let broker = Broker {
            epoch,
            endpoints,
            rack,
            fenced: false,
            stopping: false,
            min_insync_replicas,
            directories,
            cordon,
        };
        self.push_setting(Change::Broker { id, broker });
        self.registering = None;
        info!(broker = %id, %epoch, "a broker has registered");
        self.settle_all();
        self.done()
    }

    pub fn stop(&mut self, id: BrokerId, epoch: BrokerEpoch) -> Reply {
        if self.amend(id, epoch, |broker| broker.stopping = true) {
            info!(broker = %id, "a broker hands over its partitions before it stops");
            self.settle_all();
        }
        self.done()
    }

    /// Its replicas stay assigned, and eligible where they are: if it returns, it is judged as
    /// after any restart.
    pub fn unregister(&mut self, id: BrokerId) -> Outcome {
        if !self.image.brokers.contains_key(&id) {
            let message = format!("Broker ID {id} is not currently registered");
            return Err(Refusal::new(ResponseError::BrokerIdNotRegistered, message));
        }
        if self.image.is_active(id) || id == self.image.controller {
            let message = format!("Broker {id} is running. Stop it first.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        info!(broker = %id, "unregistering a broker");
        self.push_setting(Change::Unregister { id });
        self.settle_all();
        Ok(None)
    }

    /// All fences are set before any leader is chosen, so that none goes to a broker on the list.
    pub fn set_fences(&mut self, verdicts: &[Verdict]) {
        let mut changed = false;
        for &Verdict { broker, epoch, fenced, reason } in verdicts {
            if self.amend(broker, epoch, |broker| broker.fenced = fenced) {
                info!(%broker, fenced, reason, "a broker's fence has changed");
                changed = true;
            }
        }
        if changed {
            self.settle_all();
        }
    }

    pub fn fail_replicas(
        &mut self,
        broker: BrokerId,
        epoch: BrokerEpoch,
        partitions: &[PartitionId],
    ) -> Reply {
        match self.image.brokers.get(&broker) {
            Some(stored) if stored.epoch > epoch => return Reply::Replaced,
            Some(stored) if stored.epoch == epoch => {}
            _ => return Reply::Unavailable,
        }
        for id in partitions {
            self.edit(*id, |edit| edit.take_offline(broker));
        }
        self.done()
    }

    fn has_room_for(&self, registration: &BrokerRegistration) -> bool {
        let brokers = &self.image.brokers;
        let text = serde_json::to_vec(&(&registration.endpoints, &registration.rack));
        registration.id.0 >= 0
            && (brokers.len() < MAX_BROKERS || brokers.contains_key(&registration.id))
            && registration.recovery.directories.len() <= MAX_LOG_DIRECTORIES
            && registration.cordon.log_dir_count() <= MAX_LOG_DIRECTORIES
            && text.is_ok_and(|text| text.len() <= MAX_BROKER_TEXT_BYTES)
    }

    fn find_epochs_from_the_future(&self, report: &RecoveryReport) -> Option<Reply> {
        let name_if_ahead = |(_, log): (_, &RecoveredLog)| {
            let (topic, index) =
                (self.image.topics.get(&log.partition.topic)?, log.partition.index);
            (log.end()?.epoch > topic.partition(index)?.leader_epoch)
                .then(|| (topic.name.clone(), index))
        };
        let partitions: Vec<_> = report.logs().filter_map(name_if_ahead).collect();
        (!partitions.is_empty()).then_some(Reply::StoreTooOld { partitions })
    }

    /// Says whether anything changed.
    fn amend(&mut self, id: BrokerId, epoch: BrokerEpoch, change: impl Fn(&mut Broker)) -> bool {
        let stored = self.image.brokers.get(&id).filter(|stored| stored.epoch == epoch);
        let Some(mut broker) = stored.cloned() else { return false };
        change(&mut broker);
        let changed = Some(&broker) != stored;
        if changed {
            self.push(Change::Broker { id, broker });
        }
        changed
    }
}
