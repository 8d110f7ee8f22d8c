//! Raises the format of a tree that an earlier version wrote, once that version's brokers are gone.

use std::time::Duration;

use kring_rules::controller::has_outlived_its_session;
use kring_runtime::clock;
use kring_runtime::control::sleep;
use tracing::warn;

use super::Session;
use super::client::{Error, MultiWriteError};
use super::nodes::{self, FORMAT_VERSION, FormatNode};
use crate::store::StoreError;

const RECHECK_DELAY: Duration = Duration::from_millis(200);

impl Session {
    pub async fn upgrade(&self) -> Result<(), StoreError> {
        let mut waiting_since = None;
        loop {
            // Read in this order, the nodes cannot be those of brokers that have just upgraded it.
            let present = self.present_brokers().await?;
            if self.is_upgraded().await? {
                return Ok(());
            }
            let Some(&first) = present.first() else {
                self.raise_format().await?;
                continue;
            };
            let ids: Vec<_> = present.iter().map(|id| id.0).collect();
            let since = waiting_since.get_or_insert_with(|| {
                warn!(?ids, "brokers of an earlier version are registered; waiting for them to go");
                clock::now()
            });
            let owner = self.read_claim(first).await?.owner;
            if owner.is_some_and(|owner| has_outlived_its_session(&owner, clock::since(*since))) {
                return Err(StoreError::EarlierVersion { ids });
            }
            sleep(RECHECK_DELAY).await;
        }
    }

    /// Whether the tree has this build's format, which no earlier build starts on.
    async fn is_upgraded(&self) -> Result<bool, StoreError> {
        let [node] = self.read([nodes::KRING]).await?;
        Ok(self.parse::<FormatNode>(nodes::KRING, node.as_ref())?.format == FORMAT_VERSION)
    }

    /// Later versions only add nodes and fields, so it is the number alone that changes. It does so
    /// only if no broker has a node.
    async fn raise_format(&self) -> Result<(), StoreError> {
        let format = nodes::encode(&FormatNode { format: FORMAT_VERSION });
        let mut writer = self.client.new_multi_writer();
        writer.add_delete(nodes::BROKER_IDS, None)?;
        writer.add_create(nodes::BROKER_IDS, &[], &self.persistent(nodes::BROKER_IDS))?;
        writer.add_set_data(nodes::KRING, &format, None)?;
        match writer.commit().await {
            Ok(_) | Err(MultiWriteError::OperationFailed { source: Error::NotEmpty, .. }) => Ok(()),
            Err(error) => Err(self.refusal(error.into())),
        }
    }
}
