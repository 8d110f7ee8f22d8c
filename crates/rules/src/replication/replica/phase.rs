//! A replica's phases, and the role that it keeps through some of them.

use std::mem;

use super::leading::Leadership;
use super::{Following, Remedy};

/// Truncating, out of room, healing and moving each have one job under way, and last until an input
/// ends it. They take no append and no new role. Where a former role lasts, the phase holds it.
#[derive(Debug)]
pub enum Phase {
    /// The log is recovered, and no image has said what to do with it.
    Opening,
    /// The partition has no leader, or this replica is unfit for a role.
    Idle,
    Following(Following),
    Leading(Leadership),
    /// A follower cuts its log. It follows on afterwards, unless an image has come meanwhile.
    Truncating(Option<Following>),
    /// A write lacked space, memory or descriptors, and is being rolled back. Reads go on.
    OutOfRoom(Role),
    /// A damaged log is being replaced.
    Healing(Remedy),
    /// Between two shards of the broker.
    Moving(Role),
    /// Deleted, on a failed disk, or shutting down. No phase follows.
    Offline,
}

#[derive(Debug, Default)]
pub enum Role {
    #[default]
    None,
    Follower(Following),
    Leader(Leadership),
}

impl From<Role> for Phase {
    fn from(role: Role) -> Self {
        match role {
            Role::None => Self::Idle,
            Role::Follower(following) => Self::Following(following),
            Role::Leader(leadership) => Self::Leading(leadership),
        }
    }
}

impl Phase {
    /// Whether a new role, or a job, may begin.
    pub fn is_steady(&self) -> bool {
        matches!(self, Self::Opening | Self::Idle | Self::Following(_) | Self::Leading(_))
    }

    #[inline]
    pub fn leadership(&self) -> Option<&Leadership> {
        match self {
            Self::Leading(leadership) | Self::OutOfRoom(Role::Leader(leadership)) => {
                Some(leadership)
            }
            _ => None,
        }
    }

    pub fn leadership_mut(&mut self) -> Option<&mut Leadership> {
        match self {
            Self::Leading(leadership) | Self::OutOfRoom(Role::Leader(leadership)) => {
                Some(leadership)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn following(&self) -> Option<Following> {
        match *self {
            Self::Following(following)
            | Self::Truncating(Some(following))
            | Self::OutOfRoom(Role::Follower(following)) => Some(following),
            _ => None,
        }
    }

    /// Leaves it without a role. A job goes on.
    pub fn take_role(&mut self) -> Role {
        let (phase, role) = match mem::replace(self, Self::Idle) {
            Self::Following(following) => (Self::Idle, Role::Follower(following)),
            Self::Leading(leadership) => (Self::Idle, Role::Leader(leadership)),
            Self::Truncating(following) => {
                (Self::Truncating(None), following.map_or(Role::None, Role::Follower))
            }
            Self::OutOfRoom(role) => (Self::OutOfRoom(Role::None), role),
            Self::Moving(role) => (Self::Moving(Role::None), role),
            phase @ (Self::Opening | Self::Idle | Self::Healing(_) | Self::Offline) => {
                (phase, Role::None)
            }
        };
        *self = phase;
        role
    }

    /// Goes to the phase that `next` makes of the present role.
    pub fn begin(&mut self, next: impl FnOnce(Role) -> Self) {
        assert!(self.is_steady(), "nothing begins in {self:?}");
        *self = next(self.take_role());
    }

    /// Goes back to what is left of the role.
    pub fn end_job(&mut self) {
        assert!(!self.is_steady() && !matches!(self, Self::Offline), "{self:?} has no job");
        *self = self.take_role().into();
    }
}
