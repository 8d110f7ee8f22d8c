#![allow(unused, async_fn_in_trait)]
use crate::ids::*;
use crate::metadata::*;
use crate::replication::*;
use kafka_protocol::ResponseError;
use std::sync::Arc;
#[derive(Debug, thiserror::Error)]
#[error("x")]
pub struct ControlError;
pub struct ControlPlane;
pub struct Membership;
#[derive(Clone)]
pub struct ControlHandle;
pub struct Registration {
    pub endpoints: Vec<Endpoint>,
    pub directories: Vec<DirectoryId>,
    pub lost_nothing: bool,
    pub replicas: Vec<ReplicaPosition>,
}
pub trait LocalBroker {
    async fn apply(&self, image: Arc<Image>, own_epoch: BrokerEpoch);
    async fn positions(&self) -> Vec<ReplicaPosition>;
}
impl ControlPlane {
    pub async fn connect(
        c: Arc<crate::config::Config>,
        k: Option<ClusterId>,
    ) -> Result<Self, ControlError> {
        todo!()
    }
    pub fn cluster_id(&self) -> ClusterId {
        todo!()
    }
    pub fn handle(&self) -> ControlHandle {
        todo!()
    }
    pub async fn join(
        self,
        r: Registration,
        l: impl LocalBroker,
    ) -> Result<Membership, ControlError> {
        todo!()
    }
}
impl Membership {
    pub async fn leave(self) {}
    pub async fn failed(&mut self) -> ControlError {
        todo!()
    }
}
impl ControlHandle {
    pub async fn next_producer_id(&self) -> Result<ProducerId, ResponseError> {
        todo!()
    }
    pub async fn create_automatically(&self, n: &str) -> Result<(), ResponseError> {
        todo!()
    }
    pub async fn propose_isr(&self, p: IsrProposal) -> IsrAnswer {
        todo!()
    }
    pub fn replicas_failed(&self, p: Vec<PartitionId>) {}
    pub async fn serve_link(&self, f: bytes::Bytes) -> Option<bytes::Bytes> {
        None
    }
}
