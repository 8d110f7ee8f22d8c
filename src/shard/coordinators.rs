//! The kinds of coordinator that a shard runs.

use std::rc::Rc;

use super::Partition;
use super::coordinator::{Host, Running};
use crate::groups::GroupCoordinator;
use crate::ids::LeaderEpoch;
use crate::transactions::TransactionCoordinator;

type Start = fn(&Rc<Partition>, LeaderEpoch) -> Option<Rc<dyn Running>>;

pub(super) const KINDS: &[Start] =
    &[Host::<GroupCoordinator>::start, Host::<TransactionCoordinator>::start];
