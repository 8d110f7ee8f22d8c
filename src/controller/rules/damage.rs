//! Takes a damaged replica out of service, and lets it back in once it is empty.

use super::draft::Draft;
use super::partition::Edit;
use crate::link::{Condition, ConditionReport, Reply};

impl Draft<'_> {
    pub fn take_condition(&mut self, report: ConditionReport) -> Reply {
        let ConditionReport { broker, epoch, partition, partition_epoch, condition } = report;
        let is_current = |edit: &Edit| edit.state.partition_epoch == partition_epoch;
        let edit = Edit::new(self, partition).filter(is_current);
        let Some(edit) = edit.filter(|_| self.is_registered(broker, epoch)) else {
            return self.done();
        };
        let has_successor = edit.state.isr.iter().any(|&it| it != broker && edit.can_take_role(it));
        let is_offline = edit.state.offline.contains(&broker);
        match condition {
            Condition::Unreadable => return self.fail_replicas(broker, epoch, &[partition]),
            Condition::Damaged if has_successor => {
                return self.fail_replicas(broker, epoch, &[partition]);
            }
            Condition::Emptied if is_offline => {
                self.edit(partition, |edit| {
                    edit.state.offline.retain(|&replica| replica != broker);
                    // A fetch from before may still wait at the leader, and vouch for the old log.
                    edit.raise_leader_epoch();
                });
            }
            Condition::Damaged | Condition::Emptied => {}
        }
        self.done()
    }
}
