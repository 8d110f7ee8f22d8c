//! Checks the offsets of the last batches before a checkpoint, which recovery does not read.
//!
//! No checksum covers an offset, and no later batch in the file may contradict the last one's. A consumer that got
//! a wrong one would skip what is written next.

use std::os::unix::fs::FileExt;
use std::path::Path;

use kring_runtime::fs;
use kring_wire::{BATCH_HEADER_BYTES, BatchHeader};

use super::contents::Contents;
use super::error::{During, StorageError};
use super::index::Index;
use super::layout::{LOG, file_at};

/// Reads only the headers after the last index entry. Returns the damage that they show.
pub fn check(directory: &Path, contents: &Contents) -> Result<Option<StorageError>, StorageError> {
    let mut segments = contents.segments.iter().enumerate();
    let Some((place, segment)) = segments.rfind(|(_, it)| it.summary.size > 0) else {
        return Ok(None);
    };
    let (summary, end) = (segment.summary, contents.end_of(place));
    let stored =
        || Index::load(directory, summary.base, summary.index).map(|it| it.last_position());
    // A damaged index is rebuilt when it is first used, which checks every batch.
    let Some(mut position) = segment.index.as_ref().map(|it| it.last_position()).or_else(stored)
    else {
        return Ok(None);
    };
    let path = file_at(directory, summary.base, LOG);
    let file = fs::File::open(&path).during("open", &path)?;
    let (mut next, mut bytes) = (summary.base, [0; BATCH_HEADER_BYTES]);
    while position + BATCH_HEADER_BYTES as u64 <= summary.size {
        file.read_exact_at(&mut bytes, position).during("read", &path)?;
        match BatchHeader::parse(&bytes) {
            Ok(header) if header.base_offset >= next && header.next_offset() <= end => {
                (position, next) = (position + header.size as u64, header.next_offset());
            }
            _ => break,
        }
    }
    // Compaction may have taken the last batches of any segment but the active one.
    let is_active = place + 1 == contents.segments.len();
    let is_sound = position == summary.size && (next == end || !is_active);
    let fault = format!("at position {position}, its last batches are out of order");
    Ok((!is_sound).then(|| StorageError::damaged(&path, fault)))
}
