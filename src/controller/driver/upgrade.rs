//! Raises the format of a tree that an earlier version wrote, once that version's brokers are gone.

use std::time::Duration;

use kring_rules::controller::has_outlived_its_session;
use kring_runtime::clock;
use kring_runtime::control::sleep;
use tracing::warn;

use crate::controller::ControlError;
use crate::store::zookeeper::Session;

const RECHECK_DELAY: Duration = Duration::from_millis(200);

pub(super) async fn run(session: &Session) -> Result<(), ControlError> {
    let mut waiting_since = None;
    loop {
        // Read in this order, the nodes cannot be those of brokers that have just upgraded it.
        let present = session.present_brokers().await?;
        if session.is_upgraded().await? {
            return Ok(());
        }
        let Some(&first) = present.first() else {
            session.upgrade().await?;
            continue;
        };
        let ids: Vec<_> = present.iter().map(|id| id.0).collect();
        let since = waiting_since.get_or_insert_with(|| {
            warn!(?ids, "brokers of an earlier version are registered; waiting for them to go");
            clock::now()
        });
        let owner = session.read_claim(first).await?.owner;
        if owner.is_some_and(|owner| has_outlived_its_session(&owner, clock::since(*since))) {
            return Err(ControlError::EarlierVersion { ids });
        }
        sleep(RECHECK_DELAY).await;
    }
}
