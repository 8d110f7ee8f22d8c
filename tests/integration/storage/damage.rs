//! Flipped bits, and missing and short files: none may change what a log says without a report.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use kring_log::{Log, StorageError, compact, find_logs};
use kring_wire::ids::Offset;

use super::injector::{Fault, Operation};
use super::moves::batches;
use super::rig::{Rig, batch_at, edit, files_under, on_shard, segments_of, up_to};
use crate::transactions::compaction::model::{POLICY, Subject};

const EPOCH: i32 = 5;
const SIZE: usize = 2500;
/// A batch's offset, length and epoch, which its checksum does not cover.
const UNCOVERED_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip(usize),
    Shorten(usize),
    Remove,
}

impl Harm {
    fn inflict(self, path: &Path) {
        match self {
            Self::Flip(bit) => edit(path, |file| file[bit / 8] ^= 1 << (bit % 8)),
            Self::Shorten(length) => edit(path, |file| file.truncate(length)),
            Self::Remove => fs::remove_file(path).unwrap(),
        }
    }
}

fn batch_bytes() -> usize {
    batch_at(0, EPOCH, SIZE).header.size
}

fn files_of(rig: &Rig, extensions: &[&str]) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = extensions.iter().flat_map(|extension| rig.files(extension));
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Five segments of three batches. The checkpoint is in the middle of the third.
async fn killed_with_a_tail() -> Rig {
    let rig = Rig::new(segments_of(3 * batch_bytes() as u64));
    rig.append(8, EPOCH, SIZE).await;
    rig.log.checkpoint().await.unwrap();
    rig.injector.inject(Operation::Write, ".checkpoint", Fault::Fail(libc::ENOSPC));
    rig.append(7, EPOCH, SIZE).await;
    rig.kill().await;
    rig.injector.heal();
    rig
}

async fn scrub(log: &Log) {
    let mut next = log.start();
    while next < log.readable_end() && log.damage().is_none() {
        next = log.verify(next, 2 * SIZE).await.unwrap_or(next);
    }
}

fn harms_for(path: &Path, length: usize, random: &mut Rng) -> Vec<Harm> {
    let mut harms = vec![Harm::Remove];
    if length > 0 {
        harms.extend([0, random.usize(..length)].map(Harm::Shorten));
        harms.extend((0..3).map(|_| Harm::Flip(random.usize(..8 * length))));
    }
    if path.extension().unwrap() == "log" {
        harms.push(Harm::Shorten(batch_bytes()));
        for start in (0..length).step_by(batch_bytes()) {
            // The lowest bytes of the offset, the length and the epoch, and any byte of the three.
            let bytes = [7, 11, 15, random.usize(..UNCOVERED_BYTES)];
            harms.extend(bytes.map(|byte| Harm::Flip(8 * (start + byte) + random.usize(..4))));
        }
    }
    harms
}

#[test]
fn a_start_and_a_scrub_report_whatever_has_changed_the_records() {
    on_shard(async || {
        let (mut rig, mut random) = (killed_with_a_tail().await, Rng::with_seed(1));
        let original = files_of(&rig, &["log", "index", "timeindex", "checkpoint"]);
        let manifest = rig.root.path().join("kring.manifest");
        let written = fs::read(&manifest).unwrap();
        let expected: Vec<_> = (0..15).map(|offset| batch_at(offset, EPOCH, SIZE)).collect();
        for (path, contents) in &original {
            for harm in harms_for(path, contents.len(), &mut random) {
                // In place, since it is mapped.
                fs::File::options()
                    .write(true)
                    .open(&manifest)
                    .unwrap()
                    .write_all(&written)
                    .unwrap();
                let directory = path.parent().unwrap();
                fs::remove_dir_all(directory).and_then(|()| fs::create_dir(directory)).unwrap();
                original.iter().for_each(|(path, contents)| fs::write(path, contents).unwrap());
                harm.inflict(path);

                let (case, before) = (format!("{harm:?} in {path:?}"), files_of(&rig, &["log"]));
                let is_segment = path.extension().unwrap() == "log";
                match rig.reopen().await {
                    Err(StorageError::Damaged { .. }) if is_segment => {
                        assert!(files_of(&rig, &["log"]) == before, "{case}: it was changed");
                    }
                    Err(StorageError::NewerFormat { .. }) if matches!(harm, Harm::Flip(32..64)) => {
                    }
                    Err(error) => panic!("{case}: {error}"),
                    Ok(()) if is_segment => {
                        scrub(&rig.log).await;
                        assert!(rig.lost_data || rig.log.damage().is_some(), "{case}: no report");
                    }
                    Ok(()) => {
                        scrub(&rig.log).await;
                        assert!(batches(&rig.log).await == expected, "{case}: it was not rebuilt");
                        assert!(
                            rig.log.damage().is_none() && rig.last_sequence() == Some(14),
                            "{case}"
                        );
                    }
                }
            }
        }
    });
}

#[test]
fn segments_behind_a_hole_in_the_unflushed_tail_are_kept_aside() {
    on_shard(async || {
        let mut rig = killed_with_a_tail().await;
        let last = files_of(&rig, &["log"]).pop().unwrap().1;
        Harm::Remove.inflict(&rig.files("log")[3]);
        rig.reopen().await.unwrap();
        assert_eq!((rig.offsets().await, rig.lost_data), (up_to(9), true));
        assert!(files_of(&rig, &["cut-at-0"]).pop().unwrap().1 == last);
    });
}

#[test]
fn a_cut_in_a_running_log_takes_no_more_than_it_is_asked_for() {
    on_shard(async || {
        for harm in [Harm::Flip(8000), Harm::Shorten(100), Harm::Remove] {
            let mut rig = killed_with_a_tail().await;
            rig.reopen().await.unwrap();
            harm.inflict(&rig.files("log")[3]);
            let before = files_of(&rig, &["log"]);
            assert!(rig.log.truncate(Offset(14)).await.unwrap_err().is_damage(), "{harm:?}");
            assert!(rig.log.damage().is_some() && files_of(&rig, &["log"]) == before, "{harm:?}");
        }
    });
}

#[test]
fn a_read_notes_the_damage_that_it_meets_and_the_rest_stays_in_use() {
    on_shard(async || {
        let flips = [8000, 8 * 7 + 2, 8 * 10].map(Harm::Flip);
        for harm in flips.into_iter().chain([Harm::Shorten(100), Harm::Remove]) {
            let mut rig = killed_with_a_tail().await;
            rig.reopen().await.unwrap();
            harm.inflict(&rig.files("log")[1]);
            let read =
                async |from| rig.log.read_batches(Offset(from)..Offset(16), usize::MAX).await;
            assert!(read(3).await.unwrap_err().is_damage(), "{harm:?}");
            assert!(rig.log.damage().is_some() && rig.log.failure().is_none(), "{harm:?}");
            rig.append(1, EPOCH, SIZE).await;
            assert_eq!([read(0).await.unwrap().len(), read(15).await.unwrap().len()], [3, 1]);
        }
    });
}

#[test]
fn a_batch_whose_offset_has_flipped_is_not_served_alone() {
    on_shard(async || {
        // Too large to be served from memory.
        let (size, a_minute_later) = (100_000, 60_000);
        let batch_bytes = batch_at(0, EPOCH, size).header.size;
        for (place, restarts) in [(0, true), (2, true), (4, false)] {
            let mut rig = Rig::new(segments_of(1 << 24));
            rig.append(16, EPOCH, size).await;
            if restarts {
                rig.log.close().await.unwrap();
                rig.reopen().await.unwrap();
            }
            Harm::Flip(8 * (place * batch_bytes + 7) + 3).inflict(&rig.files("log")[0]);
            let from = Offset(place as i64);
            let lone = rig.log.read(from..Offset(16), 1, true, a_minute_later).await;
            assert!(lone.unwrap_err().is_damage() && rig.log.damage().is_some(), "{place}");
        }
    });
}

#[test]
fn a_batch_whose_offset_has_flipped_is_not_served_among_others() {
    on_shard(async || {
        let mut rig = Rig::new(segments_of(1 << 24));
        rig.append(200, 0, 100).await;
        rig.log.close().await.unwrap();
        rig.reopen().await.unwrap();
        let size = batch_at(0, 0, 100).header.size;
        edit(&rig.files("log")[0], |file| file[16 * size + 7] ^= 32);
        let read = rig.log.read(Offset(10)..Offset(100), usize::MAX, true, 0).await;
        assert!(read.unwrap_err().is_damage());
    });
}

#[test]
fn a_start_notices_a_flipped_offset_in_the_last_batch_before_the_checkpoint() {
    on_shard(async || {
        for (bit, later_batches) in [(0, 0), (1, 0), (7, 0), (0, 2), (7, 2)] {
            let mut rig = Rig::new(segments_of(1 << 20));
            rig.append(3, EPOCH, SIZE).await;
            rig.log.checkpoint().await.unwrap();
            rig.acknowledge(later_batches, EPOCH, SIZE).await;
            rig.kill().await;
            edit(&rig.files("log")[0], |file| file[2 * batch_bytes() + 7] ^= 1 << bit);
            rig.reopen().await.unwrap();
            assert!(rig.log.damage().is_some(), "bit {bit}");
        }
    });
}

#[test]
fn compaction_does_not_take_a_wrong_offset_or_length_for_the_end_of_a_segment() {
    on_shard(async || {
        for harm in [Harm::Flip(8 * 7), Harm::Flip(8 * 7 + 6), Harm::Flip(8 * 11 + 1)] {
            let mut subject = Subject::new(250);
            subject.put([0, 1, 2, 0, 3, 4, 5]);
            subject.rig.log.close().await.unwrap();
            subject.rig.reopen().await.unwrap();
            subject.commit().await;
            harm.inflict(&subject.rig.files("log")[0]);
            let before = files_of(&subject.rig, &["log"]);
            let outcome = compact(&subject.rig.log, POLICY, subject.model.now_ms).await;
            assert!(outcome.unwrap_err().is_damage() && subject.rig.log.damage().is_some());
            assert!(files_of(&subject.rig, &["log"]) == before, "{harm:?}");
        }
    });
}

#[test]
fn a_log_that_starts_afresh_keeps_its_damaged_files_until_they_are_discarded() {
    on_shard(async || {
        let mut rig = killed_with_a_tail().await;
        rig.reopen().await.unwrap();
        Harm::Flip(8000).inflict(&rig.files("log")[0]);
        scrub(&rig.log).await;
        rig.log.start_afresh().await.unwrap();
        rig.append(2, EPOCH, SIZE).await;
        rig.log.checkpoint().await.unwrap();

        let survivor = rig.after_power_cut().await;
        assert_eq!((survivor.offsets().await, survivor.lost_data), (up_to(2), false));
        let kept = survivor.log.stored().path.join("damaged");
        assert!(kept.join(format!("{:020}.log", 6)).exists());
        assert!(survivor.log.discard_damaged_files());
        survivor.until(|_| !kept.exists()).await;
    });
}

#[test]
fn a_crash_while_a_log_starts_afresh_keeps_its_damaged_files() {
    on_shard(async || {
        let mut rig = killed_with_a_tail().await;
        rig.reopen().await.unwrap();
        rig.log.checkpoint().await.unwrap();
        Harm::Flip(8000).inflict(&rig.files("log")[0]);
        scrub(&rig.log).await;
        let last = files_of(&rig, &["log"]).pop().unwrap().1;
        rig.injector.record_torn_points(0);
        rig.injector.record_crash_points(rig.root.path());
        rig.log.start_afresh().await.unwrap();

        for point in rig.injector.crash_points().into_iter().chain(rig.injector.torn_points()) {
            find_logs(&rig.disk, &[Some(point.path())], |_| true).await.unwrap();
            let is_swept = |path: &PathBuf| !path.to_str().unwrap().contains("-delete");
            rig.until(|_| files_under(point.path()).keys().all(is_swept)).await;
            assert!(files_under(point.path()).into_values().any(|contents| contents == last));
        }
    });
}

#[test]
fn a_salvage_drops_only_what_is_damaged_and_keeps_the_segment_aside() {
    on_shard(async || {
        let second = 8 * batch_bytes();
        for (harm, dropped) in [
            (Harm::Flip(second + 8000), 4..5),
            (Harm::Flip(second + 8 * 7 + 1), 4..5),
            (Harm::Flip(second + 8 * 15 + 3), 4..5),
            (Harm::Shorten(batch_bytes() + 9), 4..6),
            (Harm::Remove, 3..6),
        ] {
            let mut rig = killed_with_a_tail().await;
            let harmed = rig.files("log").remove(1);
            harm.inflict(&harmed);
            let original = fs::read(&harmed).ok();
            if rig.reopen().await.is_ok() {
                scrub(&rig.log).await;
            }
            rig.log.salvage().await.unwrap();
            rig.append(1, EPOCH, SIZE).await;
            rig.kill().await;
            rig.reopen().await.unwrap();
            scrub(&rig.log).await;

            let kept: Vec<_> = (0..16).filter(|offset| !dropped.contains(offset)).collect();
            assert_eq!((rig.offsets().await, rig.lost_data), (kept, false), "{harm:?}");
            assert!(rig.log.damage().is_none() && rig.last_sequence() == Some(15), "{harm:?}");
            let files = files_under(rig.root.path());
            assert!(original.is_none_or(|it| files.values().any(|file| *file == it)), "{harm:?}");
        }
    });
}
