//! Registers this broker in the store, once no other process has its id.

use std::time::{Duration, Instant};

use kring_config::ClientSecurity;
use kring_rules::controller::{Claim, Claimant, Probe, claim};
use kring_rules::link::{Call, Reply};
use kring_rules::metadata::{Endpoint, NodeOwner};
use kring_runtime::clock;
use kring_runtime::control::{sleep, timeout};
use kring_wire::ids::BrokerEpoch;
use tracing::warn;

use crate::controller::ControlError;
use crate::link::{Connection, LinkError};
use crate::store::{ClusterStore, Member};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const RECHECK_DELAY: Duration = Duration::from_millis(200);

/// Returns the epoch of the registration.
pub(super) async fn claim_id(
    store: &dyn ClusterStore,
    own: &Member,
    security: &ClientSecurity,
) -> Result<BrokerEpoch, ControlError> {
    let mut obstacle = None;
    loop {
        tokio::select! {
            biased;
            outcome = attempt(store, own, security, &mut obstacle) => match outcome {
                Ok(Some(epoch)) => return Ok(epoch),
                Ok(None) => continue,
                // If the write was stored after all, the next read finds this process registered.
                Err(ControlError::Store(error)) if store.got_no_reply(&error) => {}
                Err(error) => return Err(error),
            },
            () = store.until_connected(false), if !store.has_ended() => {}
        }
        // A store expires nothing while it is down, and then gives each session a full timeout.
        obstacle = None;
        sleep(RECHECK_DELAY).await;
    }
}

/// `obstacle` is the registration being waited out, and since when.
async fn attempt(
    store: &dyn ClusterStore,
    own: &Member,
    security: &ClientSecurity,
    obstacle: &mut Option<(BrokerEpoch, Instant)>,
) -> Result<Option<BrokerEpoch>, ControlError> {
    let seen = store.read_claim(own.id).await?;
    let write = async || store.register(&seen, own).await.map(|()| None);
    let Some(owner) = &seen.owner else { return Ok(write().await?) };

    let since = obstacle.filter(|(epoch, _)| *epoch == owner.epoch).map(|(_, since)| since);
    let waited = since.map_or(Duration::ZERO, clock::since);
    let claimant = Claimant { incarnation: own.incarnation, directories: &own.directories };
    let address = owner.link.as_ref().map(|link| format!("{}:{}", link.host, link.port));
    match claim(&claimant, owner, probe(owner, own, security).await, waited) {
        Claim::Held => Ok(Some(owner.epoch)),
        Claim::Replace => Ok(write().await?),
        Claim::Duplicate => Err(ControlError::DuplicateId { id: own.id, address }),
        Claim::Wait => {
            if since.is_none() {
                warn!(
                    id = %own.id, address,
                    "another process is registered with this broker id; \
                     waiting for its session to expire"
                );
                *obstacle = Some((owner.epoch, clock::now()));
            }
            sleep(RECHECK_DELAY).await;
            Ok(None)
        }
    }
}

async fn probe(owner: &NodeOwner, own: &Member, security: &ClientSecurity) -> Probe {
    let identify =
        async |link: &Endpoint| Connection::open(link, security).await?.call(&Call::Identify).await;
    match &owner.link {
        _ if owner.incarnation == Some(own.incarnation) => Probe::Answered(own.incarnation),
        None => Probe::Silent,
        Some(link) => match timeout(PROBE_TIMEOUT, identify(link)).await {
            Ok(Ok(Reply::Identity(incarnation))) => Probe::Answered(incarnation),
            Ok(Err(LinkError::Refused)) => Probe::Refused,
            _ => Probe::Silent,
        },
    }
}
