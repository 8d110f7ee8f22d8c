//! A broker whose log directories are all cordoned keeps its replicas, and gets no new ones.

use kafka_protocol::ResponseError;
use kring_config::Cordon;
use kring_wire::ids::BrokerId;
use tracing::info;

use super::draft::Draft;
use crate::link::{Refusal, Reply};
use crate::metadata::{Change, Origin, Overrides, Resource};

impl Draft<'_> {
    /// For `kring balance`, whose user may move replicas but need not have AlterConfigs.
    pub fn cordon(&mut self, id: BrokerId, is_cordoned: bool) -> Reply {
        let stored = self.image.broker_overrides.get(&id);
        let broker = self.image.brokers.get(&id);
        let has_replicas = || self.image.partitions().any(|(_, it)| it.replicas.contains(&id));
        if broker.is_none() && stored.is_none() && !has_replicas() {
            return Reply::PlanRefused(format!("there is no broker {id}"));
        }
        let mut overrides = stored.cloned().unwrap_or_default();
        if is_cordoned {
            overrides.insert(Cordon::KEY.into(), Cordon::ALL.into());
        } else if broker.is_some_and(|it| it.cordon.is_total(None)) {
            overrides.insert(Cordon::KEY.into(), String::new());
        } else {
            overrides.remove(Cordon::KEY);
        }
        if stored.map_or(!overrides.is_empty(), |stored| *stored != overrides) {
            info!(broker = %id, is_cordoned, "changing {}", Cordon::KEY);
            let resource = Resource::Broker(id);
            self.push(Change::Overrides { resource, overrides, origin: Origin::Client });
        }
        self.done()
    }

    /// Checks the brokers that a user names for new replicas.
    pub fn check_uncordoned(&self, new: impl IntoIterator<Item = BrokerId>) -> Result<(), Refusal> {
        let Some(id) = new.into_iter().find(|id| self.image.is_cordoned(*id)) else {
            return Ok(());
        };
        let message = format!(
            "The manual partition assignment includes broker {id}, but all its log directories \
             are cordoned."
        );
        Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message))
    }

    /// A value that stays is not checked again, since `log.dirs` may have changed under it.
    pub fn check_cordon_setting(&self, of: Resource, new: &Overrides) -> Result<(), Refusal> {
        let old = self.image.overrides(of).and_then(|old| old.get(Cordon::KEY));
        let Some(value) = new.get(Cordon::KEY).filter(|value| old != Some(value)) else {
            return Ok(());
        };
        let Resource::Broker(id) = of else { return Ok(()) };
        let outcome = self.image.brokers.get(&id).map_or(Ok(()), |it| it.cordon.check(value));
        outcome.map_err(|fault| Refusal::new(ResponseError::InvalidRequest, fault.0))
    }
}
