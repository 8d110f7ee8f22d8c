//! One change to one partition: its leader, ISR, eligible set and assignment move together.
//!
//! Every stored state keeps these true:
//! - Members of the ISR and of the eligible set hold every committed record.
//! - The leader is in the ISR.
//! - The eligible set is empty unless the ISR is below its minimum, when nothing can be committed.

use kring_wire::ids::{BrokerId, PartitionId};

use super::draft::Draft;
use super::policy;
use crate::metadata::{Loss, LossKind, PartitionState, Topic};

pub(super) struct Edit<'a> {
    pub draft: &'a Draft<'a>,
    pub topic: &'a Topic,
    pub id: PartitionId,
    pub state: PartitionState,
    old: &'a PartitionState,
    raises_leader_epoch: bool,
    raises_partition_epoch: bool,
}

impl<'a> Edit<'a> {
    pub fn new(draft: &'a Draft<'a>, id: PartitionId) -> Option<Self> {
        let topic = draft.image.topics.get(&id.topic)?;
        let old = topic.partition(id.index)?;
        Some(Self {
            draft,
            topic,
            id,
            state: old.clone(),
            old,
            raises_leader_epoch: old.is_unborn(),
            raises_partition_epoch: false,
        })
    }

    pub fn min_insync_replicas(&self) -> usize {
        policy::min_insync_replicas(&self.draft.image, self.topic, &self.state.replicas)
    }

    pub fn can_take_role(&self, broker: BrokerId) -> bool {
        self.draft.image.is_active(broker)
            && self.draft.registering != Some(broker)
            && !self.state.offline.contains(&broker)
    }

    pub fn raise_leader_epoch(&mut self) {
        self.raises_leader_epoch = true;
    }

    /// Voids every proposal made so far, even if nothing else changes.
    pub fn raise_partition_epoch(&mut self) {
        self.raises_partition_epoch = true;
    }

    /// Those who leave hold every committed record, and stay eligible if the ISR ends up too small.
    pub fn set_isr(&mut self, isr: Vec<BrokerId>) {
        let leaving = self.state.isr.iter().filter(|member| !isr.contains(member));
        self.state.eligible.extend(leaving);
        self.state.isr = isr;
    }

    /// Stops vouching for a replica that may have lost records. Says whether it was vouched for.
    pub fn distrust(&mut self, broker: BrokerId) -> bool {
        let state = &mut self.state;
        let trusted = state.isr.contains(&broker) || state.eligible.contains(&broker);
        state.isr.retain(|member| *member != broker);
        state.eligible.retain(|member| *member != broker);
        trusted
    }

    pub fn set_loss(&mut self, broker: BrokerId, loss: Option<Loss>) {
        self.state.losses.retain(|loss| loss.broker != broker);
        self.state.losses.extend(loss);
        self.state.losses.sort_by_key(|loss| loss.broker);
    }

    /// The leader's log is the truth from now on, and the others may have to cut theirs to fit it.
    pub fn allow_loss(&mut self) {
        self.raise_leader_epoch();
        self.state.unclean_epoch = self.old.leader_epoch.next();
        self.state.eligible.clear();
        // Those that are there still hold what the leader has kept.
        let present = self.state.last_known.iter().copied().filter(|&it| self.can_take_role(it));
        self.state.last_known = present.collect();
    }

    /// The new state, or `None` if nothing changes.
    pub fn finish(mut self) -> Option<PartitionState> {
        self.drop_inactive_members();
        self.ensure_leader();
        if self.complete_move() {
            self.ensure_leader();
        }
        self.tidy();

        let (old, mut state) = (self.old, self.state);
        // A replica that is removed deletes its log, so the leader must forget its progress.
        let lost_a_replica = old.replicas.iter().any(|replica| !state.replicas.contains(replica));
        if self.raises_leader_epoch || state.leader != old.leader || lost_a_replica {
            state.leader_epoch = old.leader_epoch.next();
        }
        // A replica that still has cause to ask for it does so again.
        let is_renewed = state.leader_epoch != old.leader_epoch || state.isr.len() > old.isr.len();
        state.awaits_acceptance &= state.leader.is_none() || !is_renewed;
        if state == *old && !self.raises_partition_epoch {
            return None;
        }
        state.partition_epoch = old.partition_epoch.next();
        Some(state)
    }

    fn drop_inactive_members(&mut self) {
        let image = &self.draft.image;
        self.set_isr(self.state.isr.iter().copied().filter(|id| image.is_active(*id)).collect());
        if self.old.is_unborn() && !self.state.isr.is_empty() {
            // A broker that is away has no log for a new partition.
            self.state.eligible.clear();
        }
    }

    fn tidy(&mut self) {
        if self.state.isr.len() >= self.min_insync_replicas() {
            self.state.eligible.clear();
        }
        let PartitionState { replicas, isr, eligible, last_known, offline, .. } = &mut self.state;
        for outsiders in [eligible, last_known] {
            outsiders.retain(|broker| replicas.contains(broker) && !isr.contains(broker));
            outsiders.sort_unstable();
            outsiders.dedup();
        }
        offline.retain(|broker| replicas.contains(broker));
        self.tidy_losses();
    }

    fn tidy_losses(&mut self) {
        let PartitionState { replicas, isr, leader, losses, .. } = &mut self.state;
        losses.retain(|loss| replicas.contains(&loss.broker) && !isr.contains(&loss.broker));
        // With a leader to copy from, the old log no longer matters.
        for loss in losses.iter_mut().filter(|_| leader.is_some()) {
            loss.written = None;
            if loss.kind == LossKind::Missing {
                loss.kind = LossKind::Short;
            }
        }
    }
}
