//! The execution of the balancer's plans.

use kring_config::Config;
use kring_wire::ids::{BrokerId, PartitionId, TopicId};
use uuid::Uuid;

use super::scenario::{PARTITION, Scenario, ids};
use crate::balancer::steps::PartitionName;
use crate::controller::progress::progress;
use crate::controller::{Input, Loads};
use crate::link::{Command, NewPlan, NewTopic, PlanOrder, Reply, Request, TopicKey};
use crate::metadata::{End, Run, Step};
use crate::replication::IsrProposal;

const ID: Uuid = Uuid::from_u128(7);
const CEILING: u64 = 1_600;
const MANY: TopicId = TopicId(Uuid::from_u128(2));

fn step(topic: &str, index: i32, from: &[i32], to: &[i32]) -> Step<PartitionName> {
    let partition = PartitionName { topic: topic.into(), index };
    Step { partition, from: ids(from), to: ids(to), size_bytes: 10, bytes_in_per_sec: 0 }
}

fn start(steps: Vec<Step<PartitionName>>) -> Request {
    let plan = NewPlan { id: ID, is_automatic: true, ceiling_bytes_per_sec: CEILING, steps };
    Request::Plan(PlanOrder::Start(plan))
}

impl Scenario {
    /// `t` is on its way from brokers 1, 2 and 3.
    fn moving_to(to: &[i32]) -> Self {
        let mut cluster = Self::with_topic(2);
        cluster.ask(start(vec![step("t", 0, &[1, 2, 3], to)]));
        cluster
    }

    fn create_many(&mut self, assignments: &[Vec<i32>]) {
        let topic = NewTopic {
            id: MANY,
            name: "many".into(),
            partitions: -1,
            replication_factor: -1,
            assignments: (0..).zip(assignments.iter().map(|it| ids(it))).collect(),
            overrides: Default::default(),
        };
        self.command(Command::CreateTopic(topic)).unwrap();
    }

    fn plan_run(&self) -> Run {
        Run::clone(self.stored.balancing.run.as_ref().unwrap())
    }

    fn pace(&self, broker: i32) -> Option<u64> {
        self.stored.pace_of(PARTITION, BrokerId(broker))
    }

    fn stalls(&self) -> Vec<String> {
        progress(&self.plan_run(), &self.stored, &Loads::new(self.now, &Config::default())).stalls
    }

    /// The leader's report that the new replica is in sync.
    fn catch_up(&mut self, id: PartitionId) {
        let state = self.stored.partition(id).unwrap();
        let members = state.replicas.iter().map(|broker| (*broker, self.epoch(broker.0)));
        self.send(Request::ProposeIsr(vec![IsrProposal {
            partition: id,
            leader: state.leader.unwrap(),
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            isr: members.collect(),
        }]));
    }
}

#[test]
fn a_partition_moves_one_paced_replica_at_a_time_and_ends_under_its_planned_leader() {
    let mut cluster = Scenario::moving_to(&[5, 3, 4]);
    assert_eq!((cluster.state().adding, cluster.state().removing), (ids(&[5]), ids(&[2])));
    assert_eq!([5, 4, 3].map(|it| cluster.pace(it)), [Some(100), None, None]);
    cluster.ask(Request::Plan(PlanOrder::Pace { id: ID, bytes_per_sec: 2 * CEILING }));
    cluster.propose(&[1, 2, 3, 5]);
    assert_eq!((cluster.state().adding, cluster.state().removing), (ids(&[4]), ids(&[1])));
    assert_eq!([5, 4].map(|it| cluster.pace(it)), [None, Some(CEILING)]);

    cluster.propose(&[1, 3, 5, 4]);
    assert_eq!(
        (cluster.state().replicas, cluster.state().leader),
        (ids(&[5, 3, 4]), Some(BrokerId(5)))
    );
    let run = cluster.plan_run();
    assert_eq!((run.end, run.done, run.done_bytes), (Some(End::Finished), 1, 20));
    assert!(cluster.stored.balancing.pages.is_empty());
}

#[test]
fn a_new_order_of_the_same_replicas_moves_the_leader() {
    let cluster = Scenario::moving_to(&[3, 1, 2]);
    cluster.expect(Some(3), &[1, 2, 3], &[]);
    assert_eq!(cluster.plan_run().end, Some(End::Finished));
}

#[test]
fn cancelling_restores_the_assignment_and_ends_the_pace() {
    let mut cluster = Scenario::moving_to(&[4, 2, 3]);
    cluster.ask(Request::Plan(PlanOrder::Cancel { id: Uuid::nil() }));
    assert!(cluster.pace(4).is_some());
    cluster.ask(Request::Plan(PlanOrder::Cancel { id: ID }));
    assert_eq!((cluster.state().replicas, cluster.pace(4)), (ids(&[1, 2, 3]), None));
    assert_eq!(cluster.plan_run().end, Some(End::Cancelled));
}

#[test]
fn a_partition_that_is_deleted_or_reassigned_leaves_the_plan() {
    let reassign =
        |target| Command::Move { topic: "t".into(), partition: 0, target, may_resize: true };
    let delete = Command::DeleteTopic(TopicKey::Name("t".into()));
    for command in [reassign(Some(ids(&[4, 2, 5]))), reassign(None), delete] {
        let mut cluster = Scenario::moving_to(&[4, 2, 3]);
        cluster.command(command).unwrap();
        let run = cluster.plan_run();
        assert_eq!((run.end, run.skipped, cluster.pace(4)), (Some(End::Finished), 1, None));
    }
}

#[test]
fn a_plan_that_waits_for_a_dead_broker_says_so_and_goes_on_when_it_is_back() {
    let mut cluster = Scenario::moving_to(&[4, 2, 3]);
    cluster.kill(&[3]);
    assert_eq!(cluster.stalls(), [""; 0]);
    cluster.kill(&[4]);
    assert_eq!(cluster.stalls(), ["t-0 waits for broker 4, which is down"]);
    cluster.restart(4, true);
    cluster.propose(&[1, 2, 4]);
    assert_eq!(cluster.plan_run().end, Some(End::Finished));

    let mut cluster = Scenario::with_topic(2);
    cluster.kill(&[3]);
    cluster.ask(start(vec![step("t", 0, &[1, 2, 3], &[3, 2, 1])]));
    assert_eq!(cluster.stalls(), ["t-0 waits for broker 3, which is down"]);
}

#[test]
fn an_unfit_plan_is_refused_before_anything_is_stored() {
    let mut cluster = Scenario::with_topic(2);
    cluster.create_many(&[vec![1]]);
    cluster.kill(&[5]);
    let (fit, before) = (step("many", 0, &[1], &[2]), cluster.stored.clone());
    for (unfit, reason) in [
        (step("t", 0, &[2, 1, 3], &[1, 2, 4]), "t-0 has moved since"),
        (step("t", 1, &[1], &[2]), "t-1, which does not exist"),
        (step("t", 0, &[1, 2, 3], &[1, 2, 5]), "broker 5, which is down"),
        (step("t", 0, &[1, 2, 3], &[1, 2, 9]), "no such broker"),
        (step("t", 0, &[1, 2, 3], &[]), "an empty replica list"),
        (fit.clone(), "many-0 is in the plan twice"),
    ] {
        let reply = cluster.ask(start(vec![fit.clone(), unfit]));
        assert!(matches!(&reply, Reply::PlanRefused(it) if it.contains(reason)), "{reply:?}");
        assert_eq!(cluster.stored, before);
    }
}

#[test]
fn a_repeated_start_is_recognised_and_a_second_plan_refused() {
    let mut cluster = Scenario::moving_to(&[4, 2, 3]);
    assert!(matches!(cluster.ask(start(Vec::new())), Reply::Done(_)));
    let other =
        NewPlan { id: Uuid::nil(), is_automatic: false, ceiling_bytes_per_sec: 1, steps: vec![] };
    assert!(matches!(cluster.ask(Request::Plan(PlanOrder::Start(other))), Reply::PlanRefused(_)));
}

#[test]
fn any_plan_ends_as_planned_and_in_order_whichever_writes_its_controllers_die_after() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = if seed == 0 { 260 } else { 20 };
        let mut replicas = |length| {
            let mut brokers = [1, 2, 3, 4, 5];
            random.shuffle(&mut brokers);
            brokers[..length].to_vec()
        };
        let from: Vec<_> = (0..count).map(|_| replicas(3)).collect();
        let to: Vec<_> = (0..count).map(|index| replicas(1 + index % 4)).collect();
        let steps = (0..count).map(|index| step("many", index as i32, &from[index], &to[index]));
        let request = start(steps.collect());
        let mut cluster = Scenario::new(5);
        cluster.create_many(&from);

        while cluster.stored.balancing.run.as_ref().is_none_or(|run| run.end.is_none()) {
            let image = cluster.stored.clone();
            let begun = image.balancing.run.as_ref().map_or(0, |run| run.begun);
            for (id, state) in image.partitions() {
                assert!(state.adding.len() <= 1 && state.removing.len() <= 1, "seed {seed}");
                assert!(state.adding.iter().all(|new| image.pace_of(id, *new).is_some()));
                let index = id.index as usize;
                assert!(index < begun || state.replicas == ids(&from[index]), "seed {seed}");
            }
            if random.u8(..8) == 0 {
                cluster.elect_successor();
            } else if !cluster.operations.is_empty() {
                cluster.store_silently();
                cluster.step(Input::Stored);
            } else if image.balancing.run.is_none() {
                cluster.send(request.clone());
            } else {
                let moving: Vec<_> = image.partitions().filter(|it| it.1.is_moving()).collect();
                cluster.catch_up(random.choice(moving).expect("a running plan moves something").0);
            }
        }
        cluster.replace_controller();
        for ((_, state), to) in cluster.stored.partitions().zip(&to) {
            assert_eq!((&state.replicas, state.leader), (&ids(to), Some(BrokerId(to[0]))));
        }
        let (run, balancing) = (cluster.plan_run(), &cluster.stored.balancing);
        assert_eq!((run.done, run.skipped, run.done_bytes), (count, 0, run.bytes), "seed {seed}");
        assert!(balancing.pages.is_empty());
        assert_eq!(balancing.rounds.iter().map(|it| it.bytes).collect::<Vec<_>>(), [run.bytes]);
    }
}

#[test]
fn a_plan_of_too_many_moves_is_refused() {
    let reply = Scenario::with_topic(2).ask(start(vec![step("t", 0, &[1], &[2]); 100_001]));
    assert!(matches!(&reply, Reply::PlanRefused(it) if it.contains("at most 100000 moves")));
}
