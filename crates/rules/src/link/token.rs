//! How a broker shows another which process it is. Ids and epochs alone are easy to guess.

use std::fmt;

use kring_wire::ids::{BrokerEpoch, BrokerId, ClusterId};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::metadata::ClusterSecret;

/// One run of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerIdentity {
    pub broker: BrokerId,
    pub epoch: BrokerEpoch,
}

/// An identity, signed with the cluster's secret. The secret itself never crosses the link.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BrokerToken {
    pub cluster: ClusterId,
    identity: BrokerIdentity,
    signature: [u8; 32],
}

impl BrokerToken {
    pub fn new(secret: &ClusterSecret, cluster: ClusterId, identity: BrokerIdentity) -> Self {
        let signature = secret.sign(&format!("broker {} {}", identity.broker, identity.epoch));
        Self { cluster, identity, signature }
    }

    pub fn verify(&self, secret: &ClusterSecret) -> Option<BrokerIdentity> {
        let expected = Self::new(secret, self.cluster, self.identity);
        bool::from(self.signature.ct_eq(&expected.signature)).then_some(self.identity)
    }
}

impl fmt::Debug for BrokerToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_secret_broker_and_epoch() {
        let secret = ClusterSecret::random();
        let identity = BrokerIdentity { broker: BrokerId(1), epoch: BrokerEpoch(23) };
        let token = BrokerToken::new(&secret, ClusterId::random(), identity);
        assert_eq!(token.verify(&secret), Some(identity));
        assert_eq!(token.verify(&ClusterSecret::random()), None);
        for (broker, epoch) in [(2, 23), (1, 24), (12, 3)] {
            let identity = BrokerIdentity { broker: BrokerId(broker), epoch: BrokerEpoch(epoch) };
            assert_eq!(BrokerToken { identity, ..token.clone() }.verify(&secret), None);
        }
    }
}
