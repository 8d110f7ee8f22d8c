//! Random inputs, with the jobs that they start ending in any order. Each step asserts the
//! replica's own invariants; these are the ones that its shard relies on.

use std::collections::HashSet;
use std::mem::discriminant;

use fastrand::Rng;
use kring_wire::ids::Offset;

use super::phase::Phase;
use super::scene::{ME, OTHER, Scene};
use super::{Cut, Effect, Failure, Input, Remedy, Source};
use crate::metadata::Broker;
use crate::replication::IsrAnswer;

const SHORTAGE: Failure = Failure::Shortage { is_full_disk: true };

struct Shard {
    scene: Scene,
    random: Rng,
    /// The effects that have begun, and wait for the input that ends them.
    jobs: Vec<Effect>,
    subscription: Option<Source>,
    has_coordinator: bool,
}

fn rewrites_log(effect: &Effect) -> bool {
    matches!(effect, Effect::Cut(_) | Effect::Repair | Effect::Heal(_))
}

impl Shard {
    fn new(seed: u64) -> Self {
        let (scene, random) = (Scene::opened(), Rng::with_seed(seed));
        Self { scene, random, jobs: Vec::new(), subscription: None, has_coordinator: false }
    }

    fn run(&mut self, action: fn(&mut Self) -> Vec<Effect>) {
        self.scene.now_ms += self.random.u64(..400);
        for effect in action(self) {
            self.carry_out(effect);
        }
        self.check();
    }

    fn change_image(&mut self) -> Vec<Effect> {
        let (scene, random) = (&mut self.scene, &mut self.random);
        let mut some = || [ME, OTHER].into_iter().filter(|_| random.bool()).collect::<Vec<_>>();
        let (isr, offline) = (some(), some());
        match random.u8(..12) {
            0..4 => scene.elect(isr.last().copied()),
            4 => scene.elect_uncleanly(if random.bool() { ME } else { OTHER }),
            5..8 => scene.publish(|state| (state.isr, state.offline) = (isr, Vec::new())),
            8 => scene.publish(|state| state.offline = offline),
            9 => scene.publish(|state| state.awaits_acceptance = random.bool()),
            _ => {
                scene.registration = (random.u8(..4) > 0).then_some(Broker::default().epoch);
                scene.reconcile()
            }
        }
    }

    fn serve(&mut self) -> Vec<Effect> {
        let (scene, random) = (&mut self.scene, &mut self.random);
        let (now_ms, end) = (scene.now_ms, scene.log.ends.readable);
        let offset = random.i64(0..=end.0);
        match random.u8(..6) {
            5 => scene.step(Input::CaughtUp(scene.state().leader_epoch)),
            0 => scene.copied(offset + 2, random.i64(0..=offset)),
            1 => scene.diverge_at(offset),
            2 => scene.follower_stores(offset),
            _ if matches!(scene.replica.phase, Phase::Leading(_) | Phase::Following(_)) => {
                (scene.log.ends.assigned, scene.log.ends.readable) = (end + 3, end + 3);
                [scene.step(Input::Appended), scene.step(Input::Written { now_ms })].concat()
            }
            _ => Vec::new(),
        }
    }

    fn disturb(&mut self) -> Vec<Effect> {
        let scene = &mut self.scene;
        match self.random.u8(..60) {
            0 => scene.fail(Failure::Disk),
            1 => scene.step(Input::Stop),
            2..10 if !scene.log.is_offline() => scene.damage(),
            10..14 if !scene.log.is_offline() => scene.fail(Failure::Damage),
            14..30 if scene.log.failure.is_none() => scene.fail(SHORTAGE),
            30..36 => scene.step(Input::Relocate { to: self.random.usize(..3) }),
            _ if scene.replica.can_depart(&scene.log) => self.change_shards(),
            _ => Vec::new(),
        }
    }

    fn change_shards(&mut self) -> Vec<Effect> {
        assert_eq!(self.scene.step(Input::Depart), []);
        for job in self.jobs.drain(..) {
            use Effect::{ProposeIsr, ScheduleFlush, ScheduleReview};
            assert!(matches!(job, ScheduleFlush { .. } | ScheduleReview { .. } | ProposeIsr(_)));
        }
        (self.subscription, self.has_coordinator) = (None, false);
        self.scene.step(Input::Arrive)
    }

    fn end_some_job(&mut self) -> Vec<Effect> {
        let Some(place) = self.random.choice(0..self.jobs.len()) else { return Vec::new() };
        let (job, succeeds) = (self.jobs.swap_remove(place), self.random.bool());
        self.end(job, succeeds)
    }

    fn end(&mut self, job: Effect, succeeds: bool) -> Vec<Effect> {
        let scene = &mut self.scene;
        let now_ms = scene.now_ms;
        match job {
            Effect::Cut(cut) => {
                if scene.log.failure.is_none() {
                    scene.cut(cut);
                }
                scene.step(Input::Truncated)
            }
            Effect::Repair => {
                scene.log.failure.take_if(|&mut failure| succeeds && failure == SHORTAGE);
                scene.step(Input::RepairEnded)
            }
            Effect::Heal(remedy) => self.end_remedy(remedy, succeeds),
            Effect::ProposeIsr(ref proposal) => {
                scene.step(Input::IsrAnswered { now_ms, proposal, answer: IsrAnswer::Refused })
            }
            Effect::ScheduleReview { due_ms } => scene.step(Input::ReviewDue { now_ms, due_ms }),
            Effect::ScheduleFlush { .. } => scene.step(Input::FlushDue),
            Effect::RaiseStart => scene.step(Input::RaisingStartEnded),
            Effect::Report(_) => scene.step(Input::Reported),
            Effect::BackOff => scene.step(Input::BackoffEnded),
            Effect::StartRelocation => scene.step(Input::RelocationEnded),
            _ => unreachable!("{job:?} is no job"),
        }
    }

    fn end_remedy(&mut self, remedy: Remedy, succeeds: bool) -> Vec<Effect> {
        let scene = &mut self.scene;
        let has_succeeded = succeeds && scene.log.failure != Some(Failure::Disk);
        if has_succeeded {
            (scene.log.failure, scene.log.is_damaged) = (None, false);
            if remedy == Remedy::StartAfresh {
                scene.cut(Cut::RestartAt(Offset(0)));
            }
        } else if !scene.log.is_offline() {
            scene.log.failure = Some(Failure::Damage);
        }
        scene.step(Input::RemedyEnded { has_succeeded })
    }

    fn carry_out(&mut self, effect: Effect) {
        self.check_loss(&effect);
        match effect {
            Effect::Follow(source) => {
                assert!(self.subscription.replace(source).is_none_or(|former| former == source));
            }
            Effect::StopFollowing => self.subscription = None,
            Effect::LoadCoordinator(_) => self.has_coordinator = true,
            Effect::UnloadCoordinator => self.has_coordinator = false,
            Effect::ProposeIsr(_) | Effect::ScheduleReview { .. } => self.jobs.push(effect),
            Effect::Cut(_)
            | Effect::Repair
            | Effect::Heal(_)
            | Effect::ScheduleFlush { .. }
            | Effect::RaiseStart
            | Effect::Report(_)
            | Effect::BackOff
            | Effect::StartRelocation => {
                let is_running =
                    self.jobs.iter().any(|it| discriminant(it) == discriminant(&effect));
                assert!(!is_running, "{effect:?} is started twice");
                self.jobs.push(effect);
            }
            _ => {}
        }
    }

    /// Committed records go only where the operator or another copy answers for them.
    fn check_loss(&self, effect: &Effect) {
        let (state, log) = (self.scene.state(), &self.scene.log);
        let is_accepted = state.unclean_epoch.0 > 0;
        match *effect {
            Effect::Cut(Cut::Truncate(to) | Cut::RestartAt(to)) => {
                assert!(to >= log.committed || is_accepted);
            }
            Effect::Heal(Remedy::Salvage) => assert!(log.is_damaged && is_accepted),
            Effect::Heal(Remedy::StartAfresh) => {
                assert!(log.is_damaged && state.offline.contains(&ME) && state.leader.is_some());
            }
            _ => {}
        }
    }

    fn check(&self) {
        let Scene { replica, log, .. } = &self.scene;
        let is_leading = matches!(replica.phase, Phase::Leading(_));
        assert_eq!(self.subscription, replica.copying().map(|following| following.source));
        assert_eq!(self.has_coordinator, is_leading);
        assert!(log.failure.is_none() || !(is_leading || replica.copying().is_some()));
        let rewrites = self.jobs.iter().filter(|job| rewrites_log(job)).count();
        assert!(replica.is_stopped() || rewrites == usize::from(!replica.phase.is_steady()));
    }

    /// With a sound disk and a controller that lists and lets in, the replica follows in the end.
    fn recover(&mut self) {
        self.scene.registration = Some(Broker::default().epoch);
        self.run(|it| it.scene.elect(Some(OTHER)));
        self.run(|it| it.scene.publish(|state| state.offline = vec![ME]));
        for _ in 0..100 {
            self.run(|it| match it.jobs.is_empty() {
                true => Vec::new(),
                false => {
                    let oldest = it.jobs.remove(0);
                    it.end(oldest, true)
                }
            });
        }
        self.run(|it| it.scene.publish(|state| state.offline.clear()));
        let replica = &self.scene.replica;
        assert!(replica.is_stopped() || replica.copying().is_some(), "stuck: {replica:?}");
    }
}

#[test]
fn any_order_of_inputs_keeps_the_shard_and_the_log_safe() {
    let mut phases = HashSet::new();
    for seed in 0..500 {
        let mut shard = Shard::new(seed);
        for _ in 0..200 {
            let action = match shard.random.u8(..10) {
                0..2 => Shard::change_image,
                2..5 => Shard::serve,
                5 => Shard::disturb,
                _ => Shard::end_some_job,
            };
            shard.run(action);
            phases.insert(discriminant(&shard.scene.replica.phase));
        }
        shard.recover();
    }
    assert_eq!(phases.len(), 8, "every phase is reached, and moving ends within its action");
}
