//! A voter's file: a version, and then frames, each written whole and synced before the next.
//!
//! A frame says how much of the file was synced when it was written. That tells a torn tail, which
//! nobody was promised, from damage to what somebody was.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, checksum};
use kring_runtime::fs::{self, File};

use crate::store::StoreError;

const MAGIC: &[u8; 12] = b"kring-quorum";
/// Version 1 has no settings of groups or subscriptions. Opening a file raises it.
const FORMAT_VERSION: u32 = 2;
const FIRST_FRAME: usize = MAGIC.len() + size_of::<u32>();
/// The length, the synced bytes, a checksum of the body, and one of those three and the position.
const HEADER_BYTES: usize = 20;
/// Allocated beyond the end, so that on a full disk a topic can still be deleted.
const SPARE_BYTES: u64 = 2 << 20;

pub struct FrameFile {
    path: PathBuf,
    file: File,
    end: u64,
    synced: u64,
    reserved: u64,
}

/// The bodies of a file's frames, and where the last one ends.
pub fn read<'a>(path: &Path, bytes: &'a [u8]) -> Result<(Vec<&'a [u8]>, usize), StoreError> {
    let place = path.display().to_string();
    match bytes.strip_prefix(MAGIC).and_then(|mut rest| rest.try_get_u32().ok()) {
        Some(1..=FORMAT_VERSION) => {}
        Some(found) => return Err(StoreError::Format { place, found, known: FORMAT_VERSION }),
        None => return Err(StoreError::Damaged { place, reason: "it is no voter's store".into() }),
    }
    let (mut bodies, mut end) = (Vec::new(), FIRST_FRAME);
    while let Some(body) = body_at(bytes, end) {
        bodies.push(body);
        end += HEADER_BYTES + body.len();
    }
    let was_synced = |position| header_at(bytes, position).is_some_and(|it| it.synced > end as u64);
    if bodies.is_empty() || (end..bytes.len()).any(was_synced) {
        let reason = format!("the frame at byte {end} fails its checksum");
        return Err(StoreError::Damaged { place, reason });
    }
    Ok((bodies, end))
}

struct Header {
    length: usize,
    synced: u64,
    checksum: u32,
}

fn header_at(bytes: &[u8], position: usize) -> Option<Header> {
    let (mut fields, mut stored) = bytes.get(position..position + HEADER_BYTES)?.split_at(16);
    (stored.get_u32() == crc(fields) ^ position as u32).then(|| Header {
        length: fields.get_u32() as usize,
        synced: fields.get_u64(),
        checksum: fields.get_u32(),
    })
}

fn body_at(bytes: &[u8], position: usize) -> Option<&[u8]> {
    let header = header_at(bytes, position)?;
    bytes[position + HEADER_BYTES..].get(..header.length).filter(|it| crc(it) == header.checksum)
}

fn crc(bytes: &[u8]) -> u32 {
    checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

impl FrameFile {
    /// Cuts a torn tail at `end`. The rest may have been in the page cache only.
    pub fn open(path: &Path, end: usize) -> io::Result<Self> {
        let (file, end) = (File::options().read(true).write(true).open(path)?, end as u64);
        if file.metadata()?.len() > end {
            file.set_len(end)?;
        }
        let mut version = [0; size_of::<u32>()];
        file.read_exact_at(&mut version, MAGIC.len() as u64)?;
        if version != FORMAT_VERSION.to_be_bytes() {
            file.write_all_at(&FORMAT_VERSION.to_be_bytes(), MAGIC.len() as u64)?;
        }
        file.sync_all()?;
        let mut opened = Self { path: path.into(), file, end, synced: end, reserved: end };
        opened.sync_directory()?;
        opened.after_sync();
        Ok(opened)
    }

    /// Takes the place of the file at `path`. If it runs out of room, that one is as it was.
    pub fn create(path: &Path, body: &[u8]) -> io::Result<Self> {
        let draft = path.with_added_extension("new");
        let write = || {
            let (file, end) = (fs::create_private(&draft)?, FIRST_FRAME as u64);
            file.write_all_at(&[&MAGIC[..], &FORMAT_VERSION.to_be_bytes()].concat(), 0)?;
            let mut created = Self { path: path.into(), file, end, synced: 0, reserved: end };
            created.append(body)?;
            fs::rename(&draft, path).map(|()| created)
        };
        let created = write().inspect_err(|_| _ = fs::remove_file(&draft))?;
        created.sync_directory().map(|()| created)
    }

    /// If it runs out of room, it may be called again with the same body.
    pub fn append(&mut self, body: &[u8]) -> io::Result<()> {
        self.write(body)?;
        // Whatever the cause, the pages of a failed sync are gone.
        self.file.sync_all().map_err(io::Error::other)?;
        self.synced = self.end;
        self.after_sync();
        Ok(())
    }

    fn write(&mut self, body: &[u8]) -> io::Result<()> {
        let mut frame = Vec::with_capacity(HEADER_BYTES + body.len());
        frame.put_u32(body.len().try_into().map_err(|_| ErrorKind::FileTooLarge)?);
        frame.put_u64(self.synced);
        frame.put_u32(crc(body));
        frame.put_u32(crc(&frame) ^ self.end as u32);
        frame.put_slice(body);
        self.file.write_all_at(&frame, self.end)?;
        self.end += frame.len() as u64;
        Ok(())
    }

    /// An empty frame shows that the last one was synced. Neither step is worth a failure.
    fn after_sync(&mut self) {
        _ = self.write(&[]);
        if self.reserved < self.end + SPARE_BYTES / 2 {
            let wanted = self.reserved.max(self.end)..self.end + SPARE_BYTES;
            self.reserved = fs::reserve(&self.file, wanted);
        }
    }

    fn sync_directory(&self) -> io::Result<()> {
        let directory = self.path.parent().expect("a store is in a directory");
        File::open(directory).and_then(|it| it.sync_all()).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With three frames, and where the last begins.
    fn written() -> (Vec<u8>, usize) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("store");
        let mut file = FrameFile::create(&path, b"first").unwrap();
        file.append(b"second").unwrap();
        let last = file.end as usize;
        file.append(b"third").unwrap();
        (fs::read(path).unwrap(), last)
    }

    fn contents(bytes: &[u8]) -> Result<Vec<u8>, StoreError> {
        read(Path::new("store"), bytes).map(|(bodies, _)| bodies.concat())
    }

    #[test]
    fn a_flipped_bit_in_anything_that_was_synced_is_damage() {
        let (bytes, _) = written();
        for position in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[position] ^= 4;
            let is_synced = position < bytes.len() - HEADER_BYTES;
            let expected = (!is_synced).then_some(&b"firstsecondthird"[..]);
            assert_eq!(contents(&damaged).ok().as_deref(), expected, "byte {position}");
        }
    }

    #[test]
    fn any_part_of_a_write_that_was_not_synced_may_be_missing() {
        let (bytes, last) = written();
        let unsynced = last - HEADER_BYTES..bytes.len() - HEADER_BYTES;
        for start in unsynced.clone() {
            let mut torn = bytes[..unsynced.end].to_vec();
            torn[start..unsynced.end.min(start + HEADER_BYTES)].fill(0);
            assert_eq!(contents(&torn).unwrap(), b"firstsecond");
            assert_eq!(contents(&bytes[..start]).unwrap(), b"firstsecond");
        }
    }
}
