//! The SCRAM users of a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use kring_client::sasl::{ScramCredential, ScramMechanism};
use serde::{Deserialize, Serialize};

pub type UserCredentials = BTreeMap<ScramMechanism, ScramCredential>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Credentials(BTreeMap<Arc<str>, Arc<UserCredentials>>);

impl Credentials {
    pub fn get(&self, user: &str, mechanism: ScramMechanism) -> Option<&ScramCredential> {
        self.of_user(user)?.get(&mechanism)
    }

    pub fn of_user(&self, user: &str) -> Option<&UserCredentials> {
        self.0.get(user).map(|credentials| &**credentials)
    }

    pub fn users(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &UserCredentials)> {
        self.0.iter().map(|(user, credentials)| (user, &**credentials))
    }

    /// Replaces the credentials of a user. With none, the user goes.
    pub fn set(&mut self, user: &Arc<str>, credentials: UserCredentials) {
        if credentials.is_empty() {
            self.0.remove(user);
        } else {
            self.0.insert(user.clone(), Arc::new(credentials));
        }
    }
}
