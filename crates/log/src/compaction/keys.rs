//! The latest offset of each key, in memory of a fixed size.

use std::hash::{BuildHasher, RandomState};

use kring_wire::ids::Offset;

/// A key's digest in two words, and its offset plus one. All zero means free, so the pages of a
/// table that is barely used are never touched.
type Slot = [u64; 3];

const MIN_SLOTS: usize = 4;

/// Keys are told apart by 128 bits of a hash with a secret seed, so nobody can make two collide.
/// The table never grows, because that would stall the shard.
pub struct Keys {
    slots: Vec<Slot>,
    room: usize,
    hashers: [RandomState; 2],
}

impl Keys {
    /// Takes up to `max_bytes`, but no more than `max_keys` need.
    pub fn new(max_bytes: usize, max_keys: usize) -> Self {
        let slots = (max_bytes / size_of::<Slot>()).min(max_keys.saturating_mul(2)).max(MIN_SLOTS);
        // Probing slows down sharply in a fuller table.
        let room = slots * 3 / 4;
        Self { slots: vec![[0; 3]; slots], room, hashers: Default::default() }
    }

    /// Returns false, and changes nothing, if the key is new and there is no room for it.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let (place, [first, second]) = self.find(key);
        if self.slots[place][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[place] = [first, second, offset.0 as u64 + 1];
        true
    }

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.slots[self.find(key).0][2] > offset.0 as u64 + 1
    }

    /// The key's slot, or the free one that it would take, and its digest.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let digest = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        let mut place = digest[0] as usize % self.slots.len();
        while self.slots[place][2] != 0 && self.slots[place][..2] != digest {
            place = (place + 1) % self.slots.len();
        }
        (place, digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_new_keys_and_still_follows_its_own() {
        let mut keys = Keys::new(2400, usize::MAX);
        let taken = (0..=255u8).filter(|&key| keys.insert(&[key], Offset(key.into()))).count();
        assert_eq!(taken, 75);
        assert!(keys.insert(&[0], Offset(300)));
        assert!(keys.has_later(&[0], Offset(299)) && !keys.has_later(&[0], Offset(300)));
        assert!(keys.has_later(&[74], Offset(0)) && !keys.has_later(&[75], Offset(0)));
    }
}
