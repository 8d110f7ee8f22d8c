//! A start that finds an only copy gone, or finds what is not its own.

use std::fs;
use std::path::{Path, PathBuf};

use super::{PRODUCE_VERSION, outcome};
use crate::harness::{Backup, Batch, Broker, Program, Topic, contents, eventually};
use crate::storage::rig::edit;

const TWO: &str = "log.dirs=one,two";

fn filled_topic(broker: &Broker) -> Topic {
    let topic = broker.client().new_topic(1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["a"]));
    broker.client().produce(&topic, 0, &Batch::of(["b"]));
    topic
}

/// A topic in each of two log directories.
fn with_two_directories() -> (Broker, [Topic; 2]) {
    let broker = Broker::start(&[TWO]);
    let topics = [0, 1].map(|place| {
        let (topic, mut connection) = (filled_topic(&broker), broker.connect());
        assert_eq!(connection.start_move(&topic, 0, place), Ok(()));
        assert_eq!(connection.directory_of(&topic, 0), place);
        topic
    });
    (broker, topics)
}

fn name(topic: &Topic) -> String {
    format!("{}-0", topic.name)
}

fn directory(broker: &Broker, topic: &Topic) -> PathBuf {
    broker.log_dir().join(name(topic))
}

#[track_caller]
fn assert_offline(broker: &Broker, topic: &Topic) {
    let request = topic.produce_request(0, Batch::of(["refused"]).encode());
    assert_ne!(outcome(&broker.connect().call(PRODUCE_VERSION, &request)).0, 0);
    eventually("it has no leader", || broker.client().partition(topic, 0).leader_id == -1);
}

#[test]
fn a_missing_only_copy_is_offline_until_the_command_in_the_message_is_run() {
    for end in [Broker::stop, Broker::kill] {
        let mut broker = Broker::start(&[]);
        let (lost, kept) = (filled_topic(&broker), filled_topic(&broker));
        end(&mut broker);
        fs::remove_dir_all(directory(&broker, &lost)).unwrap();
        for _ in 0..2 {
            broker.restart();
            assert_offline(&broker, &lost);
        }
        assert_eq!(broker.client().values(&kept, 0), ["a", "b"]);

        assert!(broker.accept_loss_of(&name(&lost)).starts_with(&name(&lost)));
        broker.client().produce(&lost, 0, &Batch::of(["new"]));
        broker.restart();
        assert_eq!(broker.client().values(&lost, 0), ["new"]);
    }
}

#[test]
fn an_only_copy_that_is_put_back_leads_without_a_command() {
    let remove: fn(&Path) = |log| fs::remove_dir_all(log).unwrap();
    let flip_topic_id: fn(&Path) = |log| {
        edit(&log.join("partition.metadata"), |file| {
            *file[21..42].iter_mut().find(|byte| byte.is_ascii_alphabetic()).unwrap() ^= 0x20;
        });
    };
    let halve: fn(&Path) = |log| {
        edit(&log.join(format!("{:020}.log", 0)), |file| file.truncate(file.len() / 2));
    };
    for harm in [remove, flip_topic_id, halve] {
        let mut broker = Broker::start(&[]);
        let topic = filled_topic(&broker);
        broker.kill();
        let backup = Backup::of(&directory(&broker, &topic));
        harm(&directory(&broker, &topic));
        broker.restart();
        assert_offline(&broker, &topic);
        broker.stop();

        backup.restore();
        broker.restart();
        assert_eq!(broker.client().values(&topic, 0), ["a", "b"]);
    }
}

#[test]
fn a_segment_that_is_put_back_after_a_start_has_cut_it_is_whole_again() {
    let mut broker = Broker::start(&[]);
    let topic = filled_topic(&broker);
    broker.kill();
    let segment = directory(&broker, &topic).join(format!("{:020}.log", 0));
    let whole = fs::read(&segment).unwrap();
    edit(&segment, |file| file.truncate(file.len() - 5));
    broker.restart();
    broker.stop();

    fs::write(segment, whole).unwrap();
    broker.restart();
    assert_eq!(broker.client().values(&topic, 0), ["a", "b"]);
}

#[test]
fn a_directory_that_comes_back_after_its_loss_was_accepted_is_set_aside() {
    let (mut broker, [_, topic]) = with_two_directories();
    broker.stop();
    broker.set("log.dirs=one");
    broker.restart();
    broker.accept_loss_of(&name(&topic));
    broker.client().produce(&topic, 0, &Batch::of(["new"]));
    broker.stop();

    broker.set(TWO);
    broker.restart();
    assert_eq!(broker.client().values(&topic, 0), ["new"]);
    let kept = contents(&broker.log_dirs()[1].join("set-aside"));
    assert!(kept.keys().any(|path| path.ends_with(name(&topic))));
}

#[test]
fn the_logs_of_an_empty_mount_point_are_offline_and_named_until_it_is_mounted() {
    let (mut broker, [first, second]) = with_two_directories();
    broker.stop();
    let disk = Backup::of(&broker.log_dirs()[1]);
    fs::remove_dir_all(&broker.log_dirs()[1]).unwrap();
    fs::create_dir(&broker.log_dirs()[1]).unwrap();
    for _ in 0..2 {
        broker.restart();
        assert_offline(&broker, &second);
        assert_eq!(broker.client().values(&first, 0), ["a", "b"]);
        let names_it = |line: &str| line.contains("accept-loss") && line.contains(&name(&second));
        eventually("it is named", || broker.process().stderr().lines().any(names_it));
        broker.stop();
    }
    disk.restore();
    broker.restart();
    assert_eq!(broker.client().values(&second, 0), ["a", "b"]);
}

#[test]
fn an_unusable_directory_is_offline_and_the_others_serve() {
    let (mut broker, [first, second]) = with_two_directories();
    broker.stop();
    let path = &broker.log_dirs()[1];
    let disk = Backup::of(path);
    fs::remove_dir_all(path).unwrap();
    fs::write(path, "").unwrap();
    broker.restart();
    assert_offline(&broker, &second);
    assert_eq!(broker.client().produce(&first, 0, &Batch::of(["c"])), 2);
    filled_topic(&broker);
    broker.stop();

    fs::remove_file(path).unwrap();
    disk.restore();
    broker.restart();
    assert_eq!(broker.client().values(&second, 0), ["a", "b"]);
}

#[test]
fn a_broker_whose_directories_are_all_wiped_is_a_new_one() {
    let (mut broker, [topic, _]) = with_two_directories();
    broker.kill();
    broker.log_dirs().iter().try_for_each(fs::remove_dir_all).unwrap();
    broker.restart();
    let again = broker.client().create_topic(&topic.name, 1, 1, &[]);
    assert_eq!(broker.client().produce(&again, 0, &Batch::of(["new"])), 0);
}

#[test]
fn no_loss_is_accepted_in_advance() {
    let broker = Broker::start(&[]);
    filled_topic(&broker);
    let command = ["accept-loss", "--all", "--bootstrap-server", &broker.address()];
    let finished = Program::kring().args(command).finish();
    assert_eq!(finished.status.code(), Some(1));
    assert!(finished.stderr.contains("no such partition waits"), "{}", finished.stderr);
}

#[test]
fn what_is_not_a_log_of_this_broker_is_left_alone() {
    let mut broker = Broker::start(&[]);
    let topic = broker.client().create_topic("orders", 1, 1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["a"]));
    broker.stop();
    let strangers = ["orders-0-20261231", "ask-before-delete", "a.0.b-future"]
        .map(|name| broker.log_dir().join(name));
    let original = directory(&broker, &topic);
    Program::new("cp", "cp").arg("--archive").args([&original, &strangers[0]]).run();
    for stranger in &strangers[1..] {
        fs::create_dir(stranger).unwrap();
        fs::write(stranger.join("read-me"), "mine").unwrap();
    }
    let before = strangers.each_ref().map(|stranger| contents(stranger));

    broker.restart();
    assert_eq!(broker.client().values(&topic, 0), ["a"]);
    broker.client().delete_topic(&topic);
    eventually("the topic's own log is gone", || !original.exists());
    broker.stop();
    assert_eq!(strangers.each_ref().map(|stranger| contents(stranger)), before);
}

#[test]
fn a_directory_with_the_name_of_a_log_stops_no_start_and_survives_that_log() {
    let mut broker = Broker::start(&[]);
    broker.stop();
    fs::create_dir(broker.log_dir().join("notes-0")).unwrap();
    fs::write(broker.log_dir().join("notes-0/read-me"), "mine").unwrap();
    broker.restart();
    let topic = broker.client().create_topic("notes", 1, 1, &[]);
    broker.client().produce(&topic, 0, &Batch::of(["a"]));
    assert!(contents(&broker.log_dir().join("set-aside")).into_values().any(|it| it == b"mine"));
}

#[test]
fn a_log_that_the_store_never_knew_is_set_aside_and_named() {
    let (mut broker, mut other) = (Broker::start(&[]), Broker::start(&[]));
    let topic = filled_topic(&other);
    other.stop();
    broker.stop();
    fs::rename(directory(&other, &topic), directory(&broker, &topic)).unwrap();
    let segment = fs::read(directory(&broker, &topic).join(format!("{:020}.log", 0))).unwrap();

    broker.restart();
    eventually("it is named", || broker.log().contains(&name(&topic)));
    let again = broker.client().create_topic(&topic.name, 1, 1, &[]);
    assert_eq!(broker.client().produce(&again, 0, &Batch::of(["new"])), 0);
    broker.restart();
    assert!(contents(&broker.log_dir().join("set-aside")).into_values().any(|it| it == segment));
}
