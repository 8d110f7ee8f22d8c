//! One node's hold on the quorum. It watches every voter, so that none that is frozen or cut off can
//! keep an election from it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kring_config::Config;
use kring_rules::metadata::Endpoint;
use kring_runtime::clock;
use kring_runtime::control::{AbortHandle, TaskSet, sleep, timeout};
use kring_wire::ids::DirectoryId;
use tokio::sync::watch;
use tracing::warn;
use uuid::Uuid;

use super::messages::{Answer, Line, Opening, Presence, Question, View, endpoint_at, endpoint_of};
use super::raft::{Metrics, Timing, VoterKey};
use super::state::Election;
use super::voter::Voter;
use crate::link::LinkError;
use crate::store::{ExpectedCluster, StoreError};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A voter's endpoint, or nothing for the node's own.
type Target = Option<Endpoint>;

pub struct Client {
    config: Arc<Config>,
    timing: Timing,
    pub(super) own_voter: Option<Rc<Voter>>,
    presence: RefCell<Presence>,
    known: watch::Sender<Known>,
    /// A node's broker and its controller wait together.
    warned_at: Cell<Instant>,
}

#[derive(Default)]
struct Known {
    sightings: BTreeMap<Target, Sighting>,
    /// The latest of each that any voter of this node's quorum has told of.
    election: Election,
    voters: (u64, BTreeSet<Target>),
    /// This node's store has been among them.
    has_voted: bool,
}

#[derive(Clone, PartialEq)]
enum Sighting {
    View(View),
    Refused,
    Failed(String),
}

impl Client {
    pub fn new(
        config: Arc<Config>,
        incarnation: Uuid,
        directory: DirectoryId,
        expected: ExpectedCluster,
        own_voter: Option<Rc<Voter>>,
    ) -> Self {
        let own_view = own_voter.as_ref().and_then(|voter| voter.view());
        let presence = Presence {
            cluster: own_view.as_ref().map(|view| view.cluster).or(expected.id()),
            quorum: own_view.map(|view| view.quorum),
            id: config.node_id,
            incarnation,
            directory,
            index: 0,
            controller: own_voter.as_ref().map(|voter| (voter.key, voter.node.clone())),
            asks_for_a_vote: wants_a_vote(&config),
        };
        let (timing, presence) = (Timing::of(&config), RefCell::new(presence));
        Self {
            config,
            timing,
            own_voter,
            presence,
            known: watch::Sender::default(),
            warned_at: clock::now().into(),
        }
    }

    /// Keeps a watch on each voter that the settings or the quorum name.
    pub async fn run(self: Rc<Self>) -> Infallible {
        let (mut changes, mut tasks) = (self.known.subscribe(), TaskSet::new());
        let (named, mut watches) = (self.named_voters(), BTreeMap::<Target, AbortHandle>::new());
        let nobody = watch::Sender::default();
        let mut caller = self.own_voter.as_ref().map_or(&nobody, |it| &it.first_caller).subscribe();
        loop {
            let mut wanted = &changes.borrow_and_update().voters.1 | &named;
            wanted.extend(caller.borrow_and_update().clone().map(Some));
            for (target, task) in watches.extract_if(.., |target, _| !wanted.contains(target)) {
                task.abort();
                self.known.send_modify(|known| drop(known.sightings.remove(&target)));
            }
            for target in wanted {
                let watch = || tasks.spawn(Rc::clone(&self).watch(target.clone()));
                watches.entry(target.clone()).or_insert_with(watch);
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = caller.changed() => {}
                // Waiting frees the watches that were aborted.
                Some(never) = tasks.join_next() => match never {},
            }
        }
    }

    fn named_voters(&self) -> BTreeSet<Target> {
        let config = &self.config;
        let listed = config.controller_quorum_voters.iter().filter(|it| it.id != config.node_id);
        let is_bootstrapped = config.controller_quorum_voters.is_empty()
            && !(config.has_controller() && config.names_no_other_controller());
        let servers = config.controller_quorum_bootstrap_servers.iter().filter(|_| is_bootstrapped);
        let addresses = listed.map(|voter| &voter.address).chain(servers);
        let founders = self.own_voter.iter().flat_map(|voter| voter.founding.other_founders());
        let remote = addresses.map(|address| endpoint_at(config, address)).chain(founders.cloned());
        remote.map(Some).chain(self.own_voter.as_ref().map(|_| None)).collect()
    }

    async fn watch(self: Rc<Self>, target: Target) -> Infallible {
        let mut line = target.clone().map(|endpoint| Line::new(&self.config, endpoint));
        let (mut have, mut pause) = (None, SHORTEST_PAUSE);
        loop {
            let question = Question::Watch {
                presence: self.presence.borrow().clone().into(),
                have: have.take(),
            };
            let sighting = match self.ask(line.as_mut(), question, self.timing.watch).await {
                Ok(Answer::View(view, index)) => {
                    self.learn(&view, index);
                    (have, pause) = (Some(view.clone()), SHORTEST_PAUSE);
                    Sighting::View(view)
                }
                Ok(_) => Sighting::Failed("its store is empty".into()),
                Err(LinkError::Refused) => Sighting::Refused,
                Err(error) => Sighting::Failed(error.to_string()),
            };
            self.note(&target, sighting);
            if have.is_none() {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    async fn ask(
        &self,
        line: Option<&mut Line>,
        question: Question,
        wait: Duration,
    ) -> Result<Answer, LinkError> {
        match (line, &self.own_voter) {
            (Some(line), _) => line.ask(&question, wait + self.timing.timeout).await,
            (None, Some(voter)) => Ok(Box::pin(voter.answer(question)).await),
            (None, None) => Err(LinkError::Refused),
        }
    }

    fn note(&self, target: &Target, sighting: Sighting) {
        self.known.send_if_modified(|known| {
            let former = known.sightings.insert(target.clone(), sighting.clone());
            let is_foreign = |it: &Sighting| matches!(it, Sighting::View(view) if !self.presence.borrow().belongs_to(view));
            if is_foreign(&sighting) && !former.as_ref().is_some_and(is_foreign) {
                warn!(voter = name_of(target), "ignoring a voter of another cluster, or of a quorum that was founded anew");
            }
            former != Some(sighting)
        });
    }

    /// Until the node has joined a quorum, it follows the voters of any.
    fn learn(&self, view: &View, index: u64) {
        let mut presence = self.presence.borrow_mut();
        if !presence.belongs_to(view) {
            return;
        }
        presence.index = presence.index.max(index);
        let own = self.own_voter.as_ref().map(|voter| voter.key);
        let targets = view.voters.1.iter().map(|(key, node)| {
            (Some(*key) != own).then(|| endpoint_of(&self.config, key.id, node))
        });
        let with_own_id = view.voters.1.keys().filter(|key| key.id == presence.id).copied();
        let with_own_id: Vec<_> = with_own_id.collect();
        let (voters, has_joined) = ((view.voters.0, targets.collect()), presence.quorum.is_some());
        self.known.send_if_modified(|known| {
            let had_voted = known.has_voted;
            if view.leads.is_some() && voters.0 >= known.voters.0 {
                let has_vote = with_own_id == own.as_slice();
                known.has_voted |= has_vote;
                // A vote that the operator has taken away stays away. One that a second process
                // with this id has taken does not.
                let is_removed = known.has_voted && with_own_id.is_empty();
                presence.asks_for_a_vote = wants_a_vote(&self.config) && !has_vote && !is_removed;
            }
            let order = |it: &Election| (it.epoch, it.controller.is_none());
            let is_later = has_joined && order(&view.election) > order(&known.election);
            let has_other_voters = voters.0 >= known.voters.0 && voters != known.voters;
            if is_later {
                known.election = view.election.clone();
            }
            if has_other_voters {
                known.voters = voters;
            }
            is_later || has_other_voters || known.has_voted != had_voted
        });
    }

    pub(super) fn election(&self) -> Election {
        // Its watch on its own voter may not have run yet.
        self.own_voter.iter().flat_map(|voter| voter.view()).for_each(|view| self.learn(&view, 0));
        self.known.borrow().election.clone()
    }

    pub(super) async fn until_election_differs(&self, from: &Election) {
        _ = self.known.subscribe().wait_for(|known| known.election != *from).await;
    }

    /// A rolling restart must not go on while a controller still waits for the vote that it asks for.
    pub async fn until_voting(&self) {
        if wants_a_vote(&self.config) {
            _ = self.known.subscribe().wait_for(|known| known.has_voted).await;
        }
    }

    pub(super) async fn until_majority_has_stopped(&self) {
        let has_stopped = |known: &Known| {
            let is_refusing =
                |target: &&Target| known.sightings.get(target) == Some(&Sighting::Refused);
            2 * known.voters.1.iter().filter(is_refusing).count() >= known.voters.1.len().max(1)
        };
        _ = self.known.subscribe().wait_for(has_stopped).await;
    }

    /// The voter that claims the latest term, of this node's quorum if one does.
    fn leader(&self, known: &Known) -> Option<Target> {
        let presence = self.presence.borrow();
        let leaders = known.sightings.iter().filter_map(|(target, sighting)| {
            let Sighting::View(view) = sighting else { return None };
            let is_own = presence.belongs_to(view);
            Some((is_own, view.leads?, target.is_none(), target))
        });
        leaders.max().map(|(.., target)| target.clone())
    }

    /// Asks once, as soon as there is a leader, and gives up on one that is replaced.
    async fn ask_leader(&self, question: Question) -> Option<(Target, Answer)> {
        let mut changes = self.known.subscribe();
        let has_leader = changes.wait_for(|known| self.leader(known).is_some());
        let leader = self.leader(&*timeout(self.timing.timeout, has_leader).await.ok()?.ok()?)?;
        let mut line = leader.clone().map(|endpoint| Line::new(&self.config, endpoint));
        let answer = tokio::select! {
            biased;
            answer = self.ask(line.as_mut(), question, self.timing.timeout) => answer.ok(),
            _ = changes.wait_for(|known| self.leader(known).as_ref() != Some(&leader)) => None,
        };
        let answer = answer.filter(|answer| !matches!(answer, Answer::Unable));
        if answer.is_none() {
            sleep(5 * SHORTEST_PAUSE).await;
        }
        Some((leader, answer?))
    }

    /// For a node that has joined. An error leaves open whether the question had an effect.
    pub(super) async fn ask_own_leader(&self, question: Question) -> Result<Answer, StoreError> {
        let is_own = |known: &Known| {
            let sighting = self.leader(known).and_then(|leader| known.sightings.get(&leader));
            matches!(sighting, Some(Sighting::View(view)) if self.presence.borrow().belongs_to(view))
        };
        let mut changes = self.known.subscribe();
        let has_leader = timeout(self.timing.timeout, changes.wait_for(is_own)).await.is_ok();
        let answer = if has_leader { self.ask_leader(question).await } else { None };
        let interruption =
            || StoreError::Interrupted { service: super::NAME, reason: self.account() };
        answer.map(|(_, answer)| answer).ok_or_else(interruption)
    }

    /// Joins the quorum whose leader answers, unless that is not this node's.
    pub(super) async fn open(&self, expected: ExpectedCluster) -> Result<Opening, StoreError> {
        let patience =
            Duration::from_millis(self.config.initial_broker_registration_timeout_ms as u64);
        let began = clock::now();
        loop {
            if let Some((leader, Answer::Opening(opening))) = self.ask_leader(Question::Open).await
            {
                match self.check(&leader, &opening.view, expected) {
                    Ok(()) => return Ok(self.join(*opening)),
                    // The leader of its own quorum may be about to be elected, or to be heard.
                    Err(refusal)
                        if clock::since(began) > 2 * self.timing.timeout
                            && !self.may_outvote(&opening.view) =>
                    {
                        return Err(refusal);
                    }
                    Err(_) => sleep(LONGEST_PAUSE).await,
                }
            }
            if self.own_voter.is_none() && clock::since(began) > patience {
                return Err(StoreError::NoQuorum { reason: self.account() });
            }
            if clock::since(self.warned_at.get()) > WARNING_INTERVAL {
                warn!("waiting for the quorum to have a leader: {}", self.account());
                self.warned_at.set(clock::now());
            }
        }
    }

    /// Whether most voters of this node's own store are outside that quorum. Then that one is the
    /// mistake, such as a voter that has lost its store and was formatted as the only one again.
    fn may_outvote(&self, foreign: &View) -> bool {
        let is_outside = |key: &VoterKey| foreign.voters.1.keys().all(|other| other.id != key.id);
        let is_majority = |metrics: &Metrics| {
            let own = &metrics.membership_config;
            2 * own.voter_ids().filter(is_outside).count() > own.voter_ids().count()
        };
        self.own_voter.as_ref().and_then(|voter| voter.metrics(is_majority)) == Some(true)
    }

    fn check(
        &self,
        leader: &Target,
        view: &View,
        expected: ExpectedCluster,
    ) -> Result<(), StoreError> {
        expected.check(&format_args!("the quorum at {}", name_of(leader)), view.cluster)?;
        match self.own_voter.as_ref().filter(|_| !self.presence.borrow().belongs_to(view)) {
            Some(voter) => Err(StoreError::ForeignQuorum { path: voter.storage.path.clone() }),
            None => Ok(()),
        }
    }

    fn join(&self, opening: Opening) -> Opening {
        let (view, mut presence) = (&opening.view, self.presence.borrow_mut());
        if presence.quorum.replace(view.quorum).is_none() {
            self.known.send_modify(|known| known.voters.0 = 0);
        }
        presence.cluster = Some(view.cluster);
        drop(presence);
        self.learn(view, 0);
        // A later election may have been seen before the node knew which quorum was its own.
        let sightings = self.known.borrow().sightings.clone();
        for sighting in sightings.values() {
            if let Sighting::View(view) = sighting {
                self.learn(view, 0);
            }
        }
        opening
    }

    /// What each voter has last said or done.
    fn account(&self) -> String {
        let tell = |(target, sighting): (&Target, &Sighting)| {
            let news = match sighting {
                Sighting::View(view) if !self.presence.borrow().belongs_to(view) => {
                    "it is of another quorum"
                }
                Sighting::View(View { leads: Some(_), .. }) => "it leads, but has no majority",
                Sighting::View(_) => "it does not lead",
                Sighting::Refused => "the connection was refused",
                Sighting::Failed(reason) => reason,
            };
            format!("{}: {news}", name_of(target))
        };
        self.known.borrow().sightings.iter().map(tell).collect::<Vec<_>>().join("; ")
    }

    pub(super) fn incarnation(&self) -> Uuid {
        self.presence.borrow().incarnation
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }
}

fn wants_a_vote(config: &Config) -> bool {
    let is_listed = !config.controller_quorum_voters.is_empty();
    config.has_controller() && (is_listed || config.controller_quorum_auto_join_enable)
}

fn name_of(target: &Target) -> String {
    target.as_ref().map_or("this node".into(), Endpoint::address)
}
