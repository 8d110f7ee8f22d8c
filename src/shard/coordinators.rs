//! The kinds of coordinator that a shard runs.

use std::rc::Rc;

use kring_rules::groups::GroupCoordinator;
use kring_rules::transactions::TransactionCoordinator;
use kring_wire::ids::LeaderEpoch;

use super::Partition;
use super::coordinator::{Host, Running};

type Start = fn(&Rc<Partition>, LeaderEpoch) -> Option<Rc<dyn Running>>;

pub(super) const KINDS: &[Start] =
    &[Host::<GroupCoordinator>::start, Host::<TransactionCoordinator>::start];
