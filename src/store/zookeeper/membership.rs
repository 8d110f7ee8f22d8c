//! The ephemeral nodes: each broker's own, and the controller's.

use std::collections::BTreeSet;
use std::time::Duration;

use kring_rules::metadata::{ControllerNode, Endpoint, NodeOwner};
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::client::{Error, MultiWriteError, MultiWriter};
use super::session::Node;
use super::{Session, nodes};
use crate::store::{ClaimState, Fence, Member, StoreError};

/// Our part of a broker's node.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct OwnerFields {
    incarnation: Option<Uuid>,
    directories: Vec<String>,
    link: Option<Endpoint>,
    session_timeout_ms: Option<u32>,
}

#[derive(Deserialize)]
struct ControllerFields {
    brokerid: BrokerId,
    link: Option<Endpoint>,
}

impl Session {
    /// The node, and where the controller listens.
    pub async fn read_controller(&self) -> Result<(ControllerNode, Option<Endpoint>), StoreError> {
        let [epoch, elected] = self.read([nodes::CONTROLLER_EPOCH, nodes::CONTROLLER]).await?;
        let fields = elected.map(|node| {
            serde_json::from_slice(&node.data)
                .unwrap_or(ControllerFields { brokerid: BrokerId::NONE, link: None })
        });
        let controller = ControllerNode {
            epoch: ControllerEpoch(self.parse_number(nodes::CONTROLLER_EPOCH, epoch.as_ref())?),
            version: epoch.map_or(0, |node| node.stat.version),
            elected: fields.as_ref().map(|fields| fields.brokerid),
        };
        Ok((controller, fields.and_then(|fields| fields.link)))
    }

    /// Raises the epoch and creates the node in one write. `None` if the node has changed.
    pub async fn become_controller(
        &self,
        controller: ControllerNode,
        own: &Member,
    ) -> Result<Option<Fence>, StoreError> {
        let epoch = controller.epoch.next();
        let elected = json!({
            "version": 1, "brokerid": own.id, "timestamp": nodes::timestamp(), "link": own.link,
        });
        let mut writer = self.client.new_multi_writer();
        let epoch_text = epoch.to_string();
        writer.add_set_data(
            nodes::CONTROLLER_EPOCH,
            epoch_text.as_bytes(),
            Some(controller.version),
        )?;
        if controller.elected.is_some() {
            writer.add_delete(nodes::CONTROLLER, None)?;
        }
        let options = self.ephemeral(nodes::CONTROLLER);
        writer.add_create(nodes::CONTROLLER, &nodes::encode(&elected), &options)?;
        let won = race(writer).await?;
        Ok(won.then(|| Fence::new(epoch, controller.version.wrapping_add(1))))
    }

    pub async fn read_claim(&self, id: BrokerId) -> Result<ClaimState, StoreError> {
        // A server that has lost its leader goes on showing nodes whose sessions have ended.
        self.client.sync("/").await?;
        let [node, claim] = self.read([&node_path(id), &claim_path(id)]).await?;
        Ok(ClaimState {
            owner: node.map(|node| self.owner_of(&node)),
            version: claim.map(|claim| claim.stat.version),
        })
    }

    /// Creates the broker's node in place of the one that was `seen`, unless anybody has claimed
    /// the id since. An ephemeral node's own version could not tell: each new one starts at zero.
    pub async fn write_claim(&self, seen: &ClaimState, own: &Member) -> Result<(), StoreError> {
        let mut writer = self.client.new_multi_writer();
        let (claim, node) = (claim_path(own.id), node_path(own.id));
        match seen.version {
            Some(version) => writer.add_set_data(&claim, &[], Some(version))?,
            None => writer.add_create(&claim, &[], &self.persistent(&claim))?,
        }
        if seen.owner.is_some() {
            writer.add_delete(&node, None)?;
        }
        writer.add_create(&node, &self.describe(own), &self.ephemeral(&node))?;
        race(writer).await.map(drop)
    }

    /// The brokers that have a node.
    pub async fn present_brokers(&self) -> Result<BTreeSet<BrokerId>, StoreError> {
        let names = self.children(nodes::BROKER_IDS).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok().map(BrokerId)).collect())
    }

    fn owner_of(&self, node: &Node) -> NodeOwner {
        let fields: OwnerFields = serde_json::from_slice(&node.data).unwrap_or_default();
        let timeout = fields.session_timeout_ms.map(|ms| Duration::from_millis(ms.into()));
        NodeOwner {
            epoch: BrokerEpoch(node.stat.czxid),
            incarnation: fields.incarnation,
            in_this_session: node.stat.ephemeral_owner == self.client.session_id().0,
            directories: fields.directories.iter().filter_map(|id| id.parse().ok()).collect(),
            link: fields.link,
            session_timeout: timeout.unwrap_or(self.client.session_timeout()),
        }
    }

    fn describe(&self, own: &Member) -> Vec<u8> {
        let url = |endpoint: &Endpoint| format!("{}://{}", endpoint.listener, endpoint.address());
        nodes::encode(&json!({
            "version": 5,
            "host": own.link.as_ref().map(|link| &link.host),
            "port": own.link.as_ref().map(|link| link.port),
            "endpoints": own.endpoints.iter().map(url).collect::<Vec<_>>(),
            "listener_security_protocol_map": own.protocols,
            "rack": own.rack,
            "jmx_port": -1,
            "features": {},
            "timestamp": nodes::timestamp(),
            "incarnation": own.incarnation,
            "directories": own.directories.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "link": own.link,
            "session_timeout_ms": self.client.session_timeout().as_millis() as u64,
        }))
    }
}

/// Says whether the write came before any other to the same nodes.
async fn race(mut writer: MultiWriter<'_>) -> Result<bool, StoreError> {
    match writer.commit().await {
        Ok(_) => Ok(true),
        Err(MultiWriteError::OperationFailed {
            source: Error::BadVersion | Error::NodeExists | Error::NoNode,
            ..
        }) => Ok(false),
        Err(error) => Err(Error::from(error).into()),
    }
}

fn node_path(id: BrokerId) -> String {
    format!("{}/{id}", nodes::BROKER_IDS)
}

fn claim_path(id: BrokerId) -> String {
    format!("{}/{id}", nodes::CLAIMS)
}
