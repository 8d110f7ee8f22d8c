//! Reads a file as text with plain line ends.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::UTF_8;

const MAX_FILE_BYTES: u64 = 256 << 20;

/// Bytes that are not text become U+FFFD, which is refused in a value and harmless in a comment.
pub fn read(path: &Path) -> Result<String> {
    let text = plain(&read_bytes(path)?);
    ensure!(
        !text.contains('\0'),
        "{}: this is not text in UTF-8; save it as UTF-8",
        path.display()
    );
    Ok(text)
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than 256 MiB", path.display());
    Ok(bytes)
}

/// Pages from which users paste indent with no-break spaces.
fn plain(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let wide = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            "\u{feff}a: é\r\n".encode_utf16().flat_map(unit).collect()
        };
        let utf8 = "\u{feff}a: é\r\n".as_bytes().to_vec();
        for bytes in [utf8, "a:\u{a0}é\r".into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(plain(&bytes), "a: é\n");
        }
    }
}
