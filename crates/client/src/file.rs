//! Reads a file that a setting names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A thousand times Kafka's own `server.properties`; it stops a log segment given by mistake.
const MAX_FILE_BYTES: u64 = 8 << 20;

pub fn read_bounded(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!("such a file may have at most {limit} MiB")));
    }
    Ok(bytes)
}
