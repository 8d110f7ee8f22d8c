//! Replication between real processes, on either store.

#![cfg(feature = "peers")]

mod balancing;
mod commitment;
mod damage;
mod disks;
mod failures;
mod identity;
mod limits;
mod listeners;
mod losses;
mod moves;
mod recovery;
pub mod replicas;
mod restored_store;
mod unregistering;
pub mod writer;
