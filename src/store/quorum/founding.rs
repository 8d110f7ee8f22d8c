//! How empty stores become a quorum.
//!
//! It takes all of the first voters. A majority would not do: two that have lost their stores
//! cannot tell that from a first start, and would forget what the third still has.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use kring_config::Address;
use kring_rules::metadata::{ClusterSecret, Endpoint, Image, SecurityChange};
use kring_runtime::clock;
use kring_runtime::control::sleep;
use kring_wire::ids::{ClusterId, ControllerEpoch};
use tracing::{info, warn};

use super::formatted::Formatted;
use super::messages::{Answer, Line, Question, Status, endpoint_at};
use super::raft::{LogId, Membership, Snapshot, SnapshotMeta, StoredMembership, Vote};
use super::seed::Seed;
use super::state::State;
use super::storage::Storage;
use super::voter::{Voter, VoterSettings};
use crate::store::{ExpectedCluster, StoreError};

const RETRY_DELAY: Duration = Duration::from_millis(50);
/// The voters of a running quorum find one of their own well within this.
const LISTENING_TIME: Duration = Duration::from_secs(1);
/// The nodes of a new cluster seldom start at the same moment.
const QUIET_TIME: Duration = Duration::from_secs(3);

pub struct Founding {
    /// The first voters, with nothing in place of this one where that is known. Empty if this
    /// voter is to join a quorum.
    founders: Vec<Option<Endpoint>>,
    expected: ExpectedCluster,
    seed: Option<Seed>,
    users: Vec<SecurityChange>,
}

impl Founding {
    pub fn prepare(settings: &VoterSettings, storage: &Storage) -> Result<Self, StoreError> {
        let VoterSettings { config, directory, expected, .. } = settings;
        let (seed, mut founders, mut users) =
            (Seed::find(settings, storage)?, Vec::new(), Vec::new());
        if storage.machine.state().is_none() {
            // Its voters are those of the first start, and may have changed since.
            let is_first = seed.is_none() && !matches!(expected, ExpectedCluster::Used(_));
            let formatted = Formatted::read(directory)?.filter(|_| is_first);
            let at = |address: &Address| endpoint_at(config, address);
            let listed = config.controller_quorum_voters.iter().map(|it| (it.id, at(&it.address)));
            let voters = match &formatted {
                Some(it) if config.controller_quorum_voters.is_empty() => it.voters.clone(),
                _ => listed.collect(),
            };
            founders = match voters.iter().any(|(id, _)| *id == config.node_id) {
                true => {
                    voters.into_iter().map(|it| (it.0 != config.node_id).then_some(it.1)).collect()
                }
                false if formatted.is_some() => Vec::new(),
                false if config.names_no_other_controller() => vec![None],
                false => config
                    .controller_quorum_bootstrap_servers
                    .iter()
                    .map(|it| Some(at(it)))
                    .collect(),
            };
            users = formatted.map(|formatted| formatted.users).unwrap_or_default();
        }
        Ok(Self { founders, expected: *expected, seed, users })
    }

    pub fn founders(&self) -> usize {
        self.founders.len()
    }

    pub fn other_founders(&self) -> impl Iterator<Item = &Endpoint> {
        self.founders.iter().flatten()
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.seed.as_ref().map(|seed| seed.image.cluster_id).or(self.expected.id())
    }

    pub fn has_seed(&self) -> bool {
        self.seed.is_some()
    }

    pub fn has_used_directories(&self) -> bool {
        matches!(self.expected, ExpectedCluster::Used(_))
    }

    fn first_state(&self, cluster: Option<ClusterId>) -> State {
        if let Some(Seed { image, secret, epoch, .. }) = &self.seed {
            return State::found(image.clone(), secret.clone(), *epoch);
        }
        let mut image = Image::empty(cluster.unwrap_or_else(ClusterId::random));
        self.users.iter().for_each(|user| image.apply_security(user));
        State::found(image, ClusterSecret::random(), ControllerEpoch(0))
    }
}

/// What the first voters' answers mean for one of them.
#[derive(Debug, PartialEq)]
enum Verdict {
    Found,
    /// Another is to found the quorum, or has.
    Join,
    Wait(String),
    /// They had a quorum, and have all lost it.
    Lost,
}

fn judge(own: &Status, all: &[Status]) -> Verdict {
    let ids: BTreeSet<_> = all.iter().map(|it| it.key.id).collect();
    let clusters: BTreeSet<_> = all.iter().filter_map(|it| it.cluster.map(String::from)).collect();
    let seeded: Vec<_> = all.iter().filter(|it| it.has_seed).map(|it| it.key.id).collect();
    let wait = |reason: &str| Verdict::Wait(reason.to_owned());
    match seeded[..] {
        _ if all.iter().all(|it| it.key != own.key) => Verdict::Join,
        _ if ids.len() < all.len() => wait("two of the first voters have the same node.id"),
        _ if seeded.is_empty() && all.iter().any(|it| it.founders != all.len()) => {
            wait("the first voters have different lists of each other")
        }
        _ if clusters.len() > 1 => {
            wait(&format!("the first voters have different cluster ids: {clusters:?}"))
        }
        [] if own.has_used_directories => Verdict::Lost,
        [] if all.iter().any(|it| it.has_used_directories) => {
            wait("another voter's directories are not new")
        }
        [] if ids.first() == Some(&own.key.id) => Verdict::Found,
        [founder] if founder == own.key.id => Verdict::Found,
        [] | [_] => Verdict::Join,
        _ => wait("more than one voter has a store to begin with"),
    }
}

impl Voter {
    pub(super) async fn found_if_due(&self) -> Result<Infallible, StoreError> {
        let (began, mut logged) = (clock::now(), String::new());
        while self.founding.founders() > 0 && self.machine().state().is_none() {
            match self.canvass().await {
                (Verdict::Found | Verdict::Lost, _) if self.may_have_a_quorum(began) => {}
                (Verdict::Found, all) => {
                    self.found(&all).await?;
                    return pending().await;
                }
                (Verdict::Lost, _) => {
                    let cluster = self.founding.cluster().expect("its directories name one");
                    return Err(StoreError::NoVoterLeft { cluster: cluster.to_string() });
                }
                (Verdict::Wait(reason), _)
                    if reason != logged && clock::since(began) > QUIET_TIME =>
                {
                    warn!(
                        "this voter's store is empty, and a new quorum needs all of its first voters: {reason}"
                    );
                    logged = reason;
                }
                (Verdict::Join | Verdict::Wait(_), _) => {}
            }
            sleep(RETRY_DELAY * if clock::since(began) > QUIET_TIME { 4 } else { 1 }).await;
        }
        if let Some(seed) = &self.founding.seed {
            let (store, other) = (self.storage.path.clone(), seed.path.clone());
            return Err(StoreError::TwoStores { store, other });
        }
        pending().await
    }

    /// One may have grown from this voter, and have others that its settings do not name.
    fn may_have_a_quorum(&self, listening_since: Instant) -> bool {
        let is_listed = !self.config.controller_quorum_voters.is_empty();
        (!is_listed && clock::since(listening_since) < LISTENING_TIME)
            || self.called_at.get().is_some_and(|at| clock::since(at) < self.timing.session)
    }

    async fn canvass(&self) -> (Verdict, Vec<Status>) {
        let ask = async |endpoint: Option<Endpoint>| {
            let Some(endpoint) = endpoint else { return Ok(self.status()) };
            let mut line = Line::new(&self.config, endpoint);
            match line.ask(&Question::Status, self.timing.timeout).await {
                Ok(Answer::Status(status)) => Ok(status),
                Ok(_) => Err(format!("{} is no voter", line.endpoint.address())),
                Err(error) => Err(format!("{}: {error}", line.endpoint.address())),
            }
        };
        // A voter that was formatted as the only one may have been one of several since.
        let servers = self.config.controller_quorum_bootstrap_servers.iter();
        let others = (servers.filter(|_| !self.config.names_no_other_controller()))
            .map(|server| Some(endpoint_at(&self.config, server)))
            .filter(|server| !self.founding.founders.contains(server));
        let mut answers =
            join_all(self.founding.founders.iter().cloned().chain(others).map(ask)).await;
        if answers.iter().flatten().any(|status| status.last_log_id.is_some()) {
            return (Verdict::Join, Vec::new());
        }
        answers.truncate(self.founding.founders());
        match answers.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(all) => (judge(&self.status(), &all), all),
            Err(reason) => (Verdict::Wait(reason), Vec::new()),
        }
    }

    /// The first snapshot reaches the others as any other would.
    async fn found(&self, all: &[Status]) -> Result<(), StoreError> {
        let start = async || {
            let nodes: BTreeMap<_, _> = all.iter().map(|it| (it.key, it.node.clone())).collect();
            let voters = Membership::new(vec![nodes.keys().copied().collect()], nodes);
            let first = Some(LogId::new_term_index(0, 0));
            let last_membership = StoredMembership::new(first, voters.expect("each has a node"));
            let state = self.founding.first_state(all.iter().find_map(|it| it.cluster));
            info!(cluster = %state.image.cluster_id, voters = all.len(), "founding a quorum");
            let meta = SnapshotMeta { last_log_id: first, last_membership };
            // The writer ends the voter if this fails.
            _ = self
                .storage
                .found(Snapshot { meta, snapshot: Arc::new(state) }, Vote::new(1, self.key))
                .await;
            self.founding.seed.iter().try_for_each(Seed::set_aside)?;
            self.launch().await
        };
        let raft = self.raft.get_or_try_init(start).await?;
        _ = raft.trigger().elect(false).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kring_wire::ids::{BrokerId, DirectoryId};
    use uuid::Uuid;

    use super::super::raft::{VoterKey, VoterNode};
    use super::*;

    /// Those of three voters, after `change` to the last.
    fn verdicts(change: fn(&mut Status)) -> [&'static str; 3] {
        let mut all = [1, 2, 3].map(|id| Status {
            key: VoterKey { id: BrokerId(id), store: Uuid::new_v4() },
            node: VoterNode { directory: DirectoryId::random(), endpoints: Vec::new() },
            vote: None,
            last_log_id: None,
            founders: 3,
            cluster: (id == 2).then(|| "one".parse().unwrap()),
            has_seed: false,
            has_used_directories: false,
        });
        change(&mut all[2]);
        all.each_ref().map(|own| match judge(own, &all) {
            Verdict::Found => "found",
            Verdict::Join => "join",
            Verdict::Wait(_) => "wait",
            Verdict::Lost => "lost",
        })
    }

    #[test]
    fn the_voter_with_a_seed_or_else_the_lowest_id_founds_and_only_if_all_agree() {
        assert_eq!(verdicts(|_| {}), ["found", "join", "join"]);
        assert_eq!(
            verdicts(|it| (it.has_seed, it.has_used_directories) = (true, true)),
            ["join", "join", "found"]
        );
        assert_eq!(verdicts(|it| it.has_used_directories = true), ["wait", "wait", "lost"]);
        assert_eq!(verdicts(|it| it.founders = 1), ["wait"; 3]);
        assert_eq!(verdicts(|it| it.key.id = BrokerId(1)), ["wait"; 3]);
        assert_eq!(verdicts(|it| it.cluster = Some("other".parse().unwrap())), ["wait"; 3]);
    }
}
