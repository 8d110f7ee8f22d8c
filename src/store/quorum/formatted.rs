//! What `kafka-storage.sh format` has left in a controller's directory.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use kring_client::sasl::{ScramCredential, ScramMechanism};
use kring_rules::metadata::{Endpoint, SecurityChange, UserCredentials};
use kring_runtime::fs;
use kring_wire::ids::BrokerId;
use kring_wire::{Bootstrap, BootstrapUser, GROUP_VERSION, TRANSACTION_VERSION};
use tracing::warn;

use crate::store::StoreError;

/// Earlier versions have the users in the first, and the voters in the second.
const CHECKPOINTS: [&str; 2] =
    ["bootstrap.checkpoint", "__cluster_metadata-0/00000000000000000000-0000000000.checkpoint"];

pub struct Formatted {
    /// Those of `--standalone` or `--initial-controllers`.
    pub voters: Vec<(BrokerId, Endpoint)>,
    /// Those of `--add-scram`.
    pub users: Vec<SecurityChange>,
}

impl Formatted {
    /// Nothing if the directory was not formatted.
    pub fn read(directory: &Path) -> Result<Option<Self>, StoreError> {
        let mut bootstrap: Option<Bootstrap> = None;
        for path in CHECKPOINTS.map(|name| directory.join(name)) {
            match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(source) => return Err(StoreError::File { path, source }),
                Ok(bytes) => {
                    bootstrap.get_or_insert_default().read(bytes.into()).ok_or_else(|| {
                        let reason = "it is no checkpoint of Kafka's".into();
                        StoreError::Damaged { place: path.display().to_string(), reason }
                    })?
                }
            }
        }
        Ok(bootstrap.inspect(warn_of_other_levels).map(Self::from))
    }
}

fn warn_of_other_levels(bootstrap: &Bootstrap) {
    for (feature, served) in [GROUP_VERSION, TRANSACTION_VERSION] {
        let formatted = bootstrap.features.iter().find(|it| it.0 == feature).map_or(0, |it| it.1);
        if formatted != served {
            warn!("{feature}={formatted} of the format has no effect: the level here is {served}");
        }
    }
}

impl From<Bootstrap> for Formatted {
    fn from(Bootstrap { voters, users, .. }: Bootstrap) -> Self {
        let voters = voters.into_iter().filter_map(|voter| {
            let first = voter.endpoints.first()?;
            let (listener, host) = (first.name.to_string(), first.host.to_string());
            Some((BrokerId(voter.voter_id.0), Endpoint { listener, host, port: first.port }))
        });
        let mut by_name = BTreeMap::<_, UserCredentials>::new();
        for BootstrapUser { name, mechanism, salt, stored_key, server_key, iterations } in users {
            let credential = ScramCredential { salt, stored_key, server_key, iterations };
            let known = ScramMechanism::from_code(mechanism).map(|it| (it, credential));
            by_name.entry(name.into()).or_default().extend(known);
        }
        let users = by_name
            .into_iter()
            .map(|(user, credentials)| SecurityChange::Credentials { user, credentials });
        Self { voters: voters.collect(), users: users.collect() }
    }
}
