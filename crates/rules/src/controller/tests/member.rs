//! A broker's claim on its id, and on `/controller`.

use std::time::{Duration, Instant};

use kring_config::Config;
use kring_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, DirectoryId};
use uuid::Uuid;

use super::scenario::Scenario;
use crate::controller::{Claim, Claimant, Probe, Succession, Takeover, Timing, claim};
use crate::metadata::{ControllerNode, Image, NodeOwner};

const TIMEOUT: Duration = Duration::from_secs(6);
const EPOCH: ControllerEpoch = ControllerEpoch(1);
const CONTROLLER: ControllerNode =
    ControllerNode { epoch: EPOCH, version: 1, elected: Some(BrokerId(0)) };

#[test]
fn an_old_node_is_replaced_only_if_it_has_these_directories_and_nobody_behind_it() {
    let [own, old] = [1, 2].map(Uuid::from_u128);
    let [same, other] = [own, old].map(|id| vec![DirectoryId(id)]);
    let claimant = Claimant { incarnation: own, directories: &same };
    let decide = |incarnation, directories: &Vec<_>, probe, waited_seconds| {
        let owner = NodeOwner {
            epoch: BrokerEpoch(1),
            incarnation: Some(incarnation),
            in_this_session: false,
            directories: directories.clone(),
            link: None,
            session_timeout: TIMEOUT,
        };
        claim(&claimant, &owner, probe, Duration::from_secs(waited_seconds))
    };
    assert_eq!(decide(old, &same, Probe::Refused, 0), Claim::Replace);
    assert_eq!(decide(old, &same, Probe::Answered(own), 0), Claim::Replace);
    assert_eq!(decide(own, &same, Probe::Silent, 0), Claim::Replace);
    assert_eq!(decide(old, &same, Probe::Answered(old), 0), Claim::Wait);
    assert_eq!(decide(old, &same, Probe::Silent, 0), Claim::Wait);
    assert_eq!(decide(old, &other, Probe::Refused, 6), Claim::Wait);
    assert_eq!(decide(old, &other, Probe::Refused, 11), Claim::Duplicate);
}

fn watching(own: i32, start: Instant) -> Succession {
    let mut succession = Succession::new(start, BrokerId(own), Timing::of(&Config::default()));
    succession.observe(start, CONTROLLER);
    succession
}

/// Follows the deadlines for a minute, and returns the milliseconds until a takeover.
fn first_takeover(it: &mut Succession, start: Instant, image: &Image) -> Option<(u128, Takeover)> {
    let mut now = start;
    while now < start + Duration::from_secs(60) {
        if let Some(takeover) = it.step(now, Some(image), &[]) {
            return Some(((now - start).as_millis(), takeover));
        }
        now = it.deadline(Some(image));
    }
    None
}

#[test]
fn successors_take_turns_at_once_after_a_refusal_and_else_after_the_timeout() {
    let (image, start) = (Scenario::new(2).stored, Instant::now());
    let takeover = Takeover { controller: CONTROLLER, suspect: CONTROLLER.elected };
    for (own, refused, delay) in [(1, true, 0), (2, true, 150), (1, false, 6000), (2, false, 6150)]
    {
        let mut succession = watching(own, start);
        if refused {
            succession.refused(start, EPOCH);
        }
        assert_eq!(first_takeover(&mut succession, start, &image), Some((delay, takeover)));
    }
}

#[test]
fn a_refusal_counts_neither_against_the_next_elected_nor_after_an_answer() {
    let (image, start) = (Scenario::new(2).stored, Instant::now());
    let mut succession = watching(1, start);
    succession.refused(start, EPOCH);
    succession.heard(start, EPOCH);
    assert_eq!(succession.step(start, Some(&image), &[]), None);

    succession.observe(start, ControllerNode { epoch: EPOCH.next(), ..CONTROLLER });
    succession.refused(start, EPOCH);
    assert_eq!(succession.step(start, Some(&image), &[]), None);
}

/// A broker that was elected, was deposed, and now sees the controller of this epoch.
fn deposed(start: Instant, epoch: i32) -> (Succession, ControllerEpoch) {
    let (mut succession, epoch) = (watching(1, start), ControllerEpoch(epoch));
    succession.term_ended();
    succession.observe(start, ControllerNode { epoch, ..CONTROLLER });
    (succession, epoch)
}

#[test]
fn a_deposed_broker_does_not_depose_a_controller_that_it_never_heard() {
    let (image, start) = (Scenario::new(1).stored, Instant::now());
    let (mut succession, epoch) = deposed(start, 3);
    succession.refused(start, epoch);
    assert_eq!(first_takeover(&mut succession, start, &image), None);
}

#[test]
fn a_deposed_broker_stands_again_after_hearing_its_successor_or_a_settled_controller() {
    let (image, start) = (Scenario::new(1).stored, Instant::now());
    for (epoch, timeouts, stands) in [(3, 0, true), (4, 2, false), (4, 3, true)] {
        let ((mut succession, epoch), now) = (deposed(start, epoch), start + timeouts * TIMEOUT);
        succession.heard(now, epoch);
        succession.refused(now, epoch);
        assert_eq!(succession.step(now, Some(&image), &[]).is_some(), stands);
    }
}

#[test]
fn a_missing_node_or_ones_own_is_taken_at_once_even_after_being_deposed() {
    let start = Instant::now();
    for elected in [None, Some(BrokerId(1))] {
        let (mut succession, controller) =
            (watching(1, start), ControllerNode { elected, ..CONTROLLER });
        succession.term_ended();
        succession.observe(start, controller);
        assert_eq!(succession.step(start, None, &[]), Some(Takeover { controller, suspect: None }));
    }
}

#[test]
fn a_broker_that_was_frozen_itself_does_not_depose_the_controller() {
    let start = Instant::now();
    assert_eq!(watching(1, start).step(start + 10 * TIMEOUT, None, &[]), None);
}

#[test]
fn a_controller_that_is_silent_on_its_streams_too_is_replaced_sooner() {
    let (image, start) = (Scenario::new(2).stored, Instant::now());
    let (mut succession, mut now) = (watching(1, start), start);
    while succession.step(now, Some(&image), &[BrokerId(0)]).is_none() {
        now = succession.deadline(Some(&image));
    }
    assert_eq!(now - start, Duration::from_secs(1));
}
