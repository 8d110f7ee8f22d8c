//! A voter's storage, state and sessions by themselves.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use kring_config::Config;
use kring_rules::metadata::{ClusterSecret, Image, NamedKind, NamedSettings};
use kring_runtime::control::block_on;
use kring_wire::ids::{BrokerId, ClusterId, ControllerEpoch, DirectoryId};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use uuid::Uuid;

use super::machine::Machine;
use super::messages::Presence;
use super::raft::{
    Entry, Handle, LogId, Membership, Snapshot, SnapshotMeta, StoredMembership, Timing, Vote,
    VoterKey, VoterNode,
};
use super::records::Contents;
use super::sessions::Sessions;
use super::state::{Claimant, Command, Payload, State};
use super::storage::Storage;

const KEY: VoterKey = VoterKey { id: BrokerId(1), store: Uuid::nil() };

fn first_snapshot() -> Snapshot {
    let node = VoterNode { directory: DirectoryId::random(), endpoints: Vec::new() };
    let voters = Membership::new(vec![[KEY].into()], BTreeMap::from([(KEY, node)])).unwrap();
    let last_log_id = Some(LogId::new_term_index(0, 0));
    let last_membership = StoredMembership::new(last_log_id, voters);
    let image = Image::empty(ClusterId::random());
    let state = State::found(image, ClusterSecret::random(), ControllerEpoch(0));
    Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot: Arc::new(state) }
}

fn claim_of(id: i32) -> Command {
    let claimant = Claimant { incarnation: Uuid::nil(), directories: Vec::new(), link: None };
    Command::Claim { id: BrokerId(id), version: None, claimant }
}

/// What a voter has been promised. Each entry is the claim of a new broker id.
#[derive(Default)]
struct Model {
    term: u64,
    claims: Vec<i32>,
    applied: usize,
    next_id: i32,
}

impl Model {
    async fn step(&mut self, handle: &mut Handle, random: &mut fastrand::Rng) {
        match random.u8(..7) {
            0 => {
                self.term += 1;
                self.claims.truncate(random.usize(self.applied..=self.claims.len()));
                let last = LogId::new_term_index(0, self.claims.len() as u64);
                handle.save_vote(&Vote::new(self.term, KEY)).await.unwrap();
                handle.truncate_after(Some(last)).await.unwrap();
            }
            1 | 2 if self.applied < self.claims.len() => {
                self.applied += 1;
                let entry = handle.0.contents.borrow().entries[&(self.applied as u64)].clone();
                assert!(handle.0.machine.apply(entry).unwrap());
            }
            3 => {
                let last = handle.build_snapshot().await.unwrap().meta.last_log_id.unwrap();
                if random.bool() {
                    handle.purge(last).await.unwrap();
                }
            }
            _ => {
                let entries: Vec<_> = (0..random.usize(1..4)).map(|_| self.claim()).collect();
                handle.blocking_append(entries).await.unwrap();
            }
        }
    }

    fn claim(&mut self) -> Entry {
        self.next_id += 1;
        self.claims.push(self.next_id);
        let command = claim_of(self.next_id);
        let log_id = LogId::new_term_index(self.term, self.claims.len() as u64);
        Entry { log_id, payload: EntryPayload::Normal(Payload::of(&command)) }
    }
}

/// The state after every entry of a file, and the vote.
fn replay(bytes: &[u8]) -> (State, Option<Vote>) {
    let (contents, _) = Contents::read(Path::new("store"), bytes).unwrap();
    let machine = Machine::new(contents.snapshot.as_ref(), None);
    contents.entries.into_values().for_each(|entry| _ = machine.apply(entry).unwrap());
    let state = machine.state().unwrap().clone();
    (state, contents.vote)
}

#[test]
fn the_file_has_all_that_was_promised_after_every_step() {
    for seed in 0..10 {
        let (directory, mut random) =
            (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (storage, file) = Storage::open(directory.path(), None).unwrap();
        let mut handle = Handle(Rc::new(storage));
        let (storage, mut model) = (Rc::clone(&handle.0), Model::default());
        let steps = async {
            storage.found(first_snapshot(), Vote::new(0, KEY)).await.unwrap();
            for _ in 0..40 {
                model.step(&mut handle, &mut random).await;
                let (state, vote) = replay(&std::fs::read(&storage.path).unwrap());
                assert!(state.claims.keys().map(|id| &id.0).eq(&model.claims), "seed {seed}");
                assert_eq!(vote, Some(Vote::new(model.term, KEY)), "seed {seed}");
            }
        };
        let run = async {
            tokio::select! {
                error = storage.write_behind(file) => panic!("{error}"),
                () = steps => {}
            }
        };
        block_on(run).unwrap();
    }
}

/// A voter wrote the file. It has a snapshot, and entries with most kinds of change after it.
#[test]
fn a_file_of_format_1_opens_whole() {
    let (State { image, claims, election, .. }, vote) = replay(include_bytes!("format-1.quorum"));
    let names: Vec<_> = image.topic_ids.keys().map(|name| &**name).collect();
    let kept = [
        "__consumer_offsets",
        "__transaction_state",
        "compacted",
        "compressed",
        "later",
        "transactional",
    ];
    assert_eq!(names, kept);
    let later = &image.topics[&image.topic_ids["later"]];
    assert_eq!((later.partitions.len(), later.overrides.len()), (2, 1));
    assert_eq!(image.default_broker_overrides.len(), 1);
    assert_eq!(image.security_changes().count(), 5);
    assert_eq!((image.version.sequence, claims.len(), election.epoch.0), (18, 1, 2));
    assert_eq!(vote.unwrap().leader_id.term, election.term);
}

#[test]
fn claims_and_sessions_are_bounded() {
    let mut state = State::clone(&first_snapshot().snapshot);
    assert_eq!((0..3000).filter(|&id| state.apply(1, &claim_of(id))).count(), 2000);

    let mut sessions = Sessions::new(Timing::of(&Config::default()));
    for id in (0..5000).map(BrokerId) {
        sessions.hear(Presence {
            cluster: None,
            quorum: None,
            id,
            incarnation: Uuid::nil(),
            directory: DirectoryId::random(),
            index: 0,
            controller: None,
            asks_for_a_vote: false,
        });
    }
    assert_eq!(sessions.latest().count(), 4000);
}

#[test]
fn opening_a_file_of_format_1_raises_it_and_a_snapshot_keeps_named_settings() {
    let directory = tempfile::tempdir().unwrap();
    let path = Storage::open(directory.path(), None).unwrap().0.path.clone();
    std::fs::write(&path, include_bytes!("format-1.quorum")).unwrap();
    drop(Storage::open(directory.path(), None).unwrap());
    let raised = std::fs::read(&path).unwrap();
    assert!(raised.starts_with(b"kring-quorum\0\0\0\x02"));

    let (mut state, _) = replay(&raised);
    let overrides = Arc::new([("key".into(), "value".into())].into());
    state.image.apply_named(&NamedSettings { kind: NamedKind::Group, name: "g".into(), overrides });
    let again: State = postcard::from_bytes(&postcard::to_stdvec(&state).unwrap()).unwrap();
    assert_eq!(again.image, state.image);
}
