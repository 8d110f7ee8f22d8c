//! Reads and spoils replicas on the simulated disks, without their brokers.

use std::path::{Path, PathBuf};

use kring_log::{Record, live_records};
use kring_runtime::simulation::{self, Volume};
use kring_wire::{BATCH_HEADER_BYTES, BatchHeader};

use crate::node::Node;

/// A partition's directory on one disk.
pub struct StoredLog {
    pub volume: Volume,
    pub directory: PathBuf,
}

impl StoredLog {
    /// `name` is `<topic>-<index>`. During a move between disks there can be two.
    pub fn find(broker: &Node, name: &str) -> Vec<Self> {
        Self::all(broker).into_iter().filter(|log| log.directory == Path::new(name)).collect()
    }

    pub fn all(broker: &Node) -> Vec<Self> {
        let is_log =
            |name: &String| name.rsplit('-').next().is_some_and(|it| it.parse::<u8>().is_ok());
        let on = |&volume: &Volume| {
            let names = volume.list(Path::new("")).into_iter().filter(is_log);
            names.map(move |name| Self { volume, directory: name.into() })
        };
        broker.volumes.iter().flat_map(on).collect()
    }

    /// In the order of their names, which is that of their offsets.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let names = self.volume.list(&self.directory).into_iter();
        names.filter(|name| name.ends_with(extension)).map(|it| self.directory.join(it)).collect()
    }

    /// Those that are not empty.
    pub fn segments(&self) -> Vec<PathBuf> {
        let has_bytes = |path: &PathBuf| self.volume.inspect(path, <[u8]>::is_empty) == Some(false);
        self.files(".log").into_iter().filter(has_bytes).collect()
    }

    /// The whole batches of a segment, each with its position.
    fn batches_of(&self, segment: &Path) -> Vec<(usize, BatchHeader)> {
        self.volume.inspect(segment, whole_batches).unwrap_or_default()
    }

    /// With those that only a journal has so far.
    pub fn batches(&self) -> Vec<BatchHeader> {
        let mut journalled = self.journalled();
        journalled.sort_by_key(|record| record.header.base_offset);
        let complete = |segment: &PathBuf| {
            let mut bytes = self.volume.inspect(segment, <[u8]>::to_vec).unwrap_or_default();
            for Record { destination, bytes: batch, .. } in &journalled {
                let position = destination.position as usize;
                if segment.ends_with(format!("{:020}.log", destination.segment.0))
                    && position <= bytes.len()
                {
                    bytes.resize(bytes.len().max(position + batch.len()), 0);
                    bytes[position..][..batch.len()].copy_from_slice(batch);
                }
            }
            whole_batches(&bytes)
        };
        self.files(".log").iter().flat_map(complete).map(|it| it.1).collect()
    }

    fn journalled(&self) -> Vec<Record> {
        let (names, incarnations) = (self.volume.list(Path::new("")), self.files(".incarnation"));
        let read =
            |name: &String| self.volume.inspect(Path::new(name), |it| live_records(name, it));
        // Compaction may have removed what a checkpoint covers.
        let checkpoint = self.files(".checkpoint").pop();
        let first = checkpoint.and_then(|it| it.file_stem()?.to_str()?.parse().ok()).unwrap_or(0);
        let is_own = |record: &Record| {
            record.header.base_offset.0 >= first
                && incarnations
                    .iter()
                    .any(|it| it.ends_with(record.destination.incarnation.file_name()))
        };
        names
            .iter()
            .filter(|name| name.ends_with("journal"))
            .filter_map(read)
            .flatten()
            .filter(is_own)
            .collect()
    }

    /// Flips a bit near the end of one of the journals beside the log.
    pub fn flip_bit_in_journal(&self) {
        let names = self.volume.list(Path::new("")).into_iter();
        let Some(name) =
            fastrand::choice(names.filter(|it| it.ends_with(".journal")).collect::<Vec<_>>())
        else {
            return;
        };
        let last_used = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte != 0);
        if let Some(Some(last)) = self.volume.inspect(Path::new(&name), last_used) {
            self.flip_bit(Path::new(&name), last - fastrand::usize(..=last.min(2000)));
        }
    }

    fn note(&self, what: &str, path: &Path) {
        simulation::trace(format_args!(
            "{what} {}",
            self.volume.mount_point().join(path).display()
        ));
    }

    pub fn remove(&self, path: &Path) {
        self.note("removing", path);
        self.volume.remove(path);
    }

    /// Halves or removes the last segment.
    pub fn shorten(&self) {
        match self.segments().pop() {
            Some(last) if fastrand::bool() => self.remove(&last),
            Some(last) => {
                self.note("halving", &last);
                self.volume.tamper(&last, |bytes| bytes.truncate(bytes.len() / 2));
            }
            None => {}
        }
    }

    /// No checksum covers a batch's offset.
    pub fn flip_bit_in_last_offset(&self) {
        let Some(last) = self.segments().pop() else { return };
        let Some((position, _)) = self.batches_of(&last).pop() else { return };
        self.flip_bit(&last, position + fastrand::usize(6..8));
    }

    /// Adds one to the offset of a batch from `offset` on that is not the last of its segment.
    pub fn shift_batch_from(&self, offset: i64) {
        let found = self.segments().into_iter().find_map(|segment| {
            let batches = self.batches_of(&segment);
            let pairs = batches.windows(2).filter(|pair| pair[0].1.base_offset.0 >= offset);
            let pair = fastrand::choice(pairs.collect::<Vec<_>>())?;
            Some((segment, pair[0].0, pair[0].1.base_offset.0 + 1))
        });
        if let Some((segment, position, shifted)) = found {
            self.note(&format!("shifting the batch at {position} in"), &segment);
            let shift = |bytes: &mut Vec<u8>| {
                bytes[position..][..8].copy_from_slice(&shifted.to_be_bytes())
            };
            self.volume.tamper(&segment, shift);
        }
    }

    /// In the part of one of the segment's batches that its checksum covers.
    pub fn flip_bit_in_records(&self, segment: &Path) {
        let mut with_records = self.batches_of(segment);
        with_records.retain(|(_, header)| header.size > BATCH_HEADER_BYTES);
        if let Some((position, header)) = fastrand::choice(with_records) {
            self.flip_bit(segment, position + fastrand::usize(BATCH_HEADER_BYTES..header.size));
        }
    }

    /// The first 8 bytes are spared: a checkpoint of an unknown version rightly stops the start.
    pub fn flip_bit_anywhere(&self, file: &Path) {
        if let Some(length @ 9..) = self.volume.inspect(file, <[u8]>::len) {
            self.flip_bit(file, fastrand::usize(8..length));
        }
    }

    fn flip_bit(&self, file: &Path, position: usize) {
        self.note(&format!("flipping a bit at {position} in"), file);
        self.volume.tamper(file, |bytes| bytes[position] ^= 1 << fastrand::u8(..8));
    }
}

fn whole_batches(bytes: &[u8]) -> Vec<(usize, BatchHeader)> {
    let at = |position: usize| {
        let header = BatchHeader::parse(&bytes[position..]).ok()?;
        (position + header.size <= bytes.len()).then_some((position, header))
    };
    std::iter::successors(at(0), |(position, header)| at(position + header.size)).collect()
}

/// The offset after the last of these batches.
pub fn end_of(batches: &[BatchHeader]) -> i64 {
    batches.last().map_or(0, |last| last.base_offset.0 + i64::from(last.last_offset_delta) + 1)
}
