//! Real text for the clients to carry: the sources that come with the pinned Go toolchain.

use std::fs;
use std::path::Path;

use crate::harness::peer;

/// Clients refuse a message of a megabyte by default.
const LONGEST_LINE: usize = 500_000;

/// At least this many bytes of whole lines. None is empty, since kcat would skip it.
pub fn text_of_at_least(bytes: usize) -> String {
    let mut text = String::new();
    gather(&peer("go/src"), bytes, &mut text);
    assert!(text.len() >= bytes, "Go's sources have only {} bytes of text", text.len());
    text
}

fn gather(path: &Path, wanted: usize, text: &mut String) {
    if text.len() >= wanted {
        return;
    }
    if path.is_dir() {
        let mut entries: Vec<_> =
            fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).collect();
        entries.sort();
        entries.iter().for_each(|entry| gather(entry, wanted, text));
    } else if let Ok(file) = fs::read_to_string(path) {
        for line in file.split('\n').filter(|line| (1..LONGEST_LINE).contains(&line.len())) {
            text.push_str(line);
            text.push('\n');
        }
    }
}
