//! Finds the segments under a path.

use std::path::{Path, PathBuf};
use std::{fs, io};

use kring_wire::ids::Offset;

use super::LogError;

pub struct Segment {
    pub base_offset: Offset,
    pub path: PathBuf,
}

impl Segment {
    fn at(path: PathBuf) -> Option<Self> {
        let digits = name(&path)?.strip_suffix(".log")?;
        let base_offset = Offset(digits.parse().ok().filter(|_| is_number(digits))?);
        (digits.len() == 20 && path.is_file()).then_some(Self { base_offset, path })
    }
}

/// The segments of each partition under `path`, in order.
pub fn partitions(path: &Path) -> Result<Vec<Vec<Segment>>, LogError> {
    if !path.metadata().map_err(unreadable(path))?.is_dir() {
        let segment = Segment::at(path.into()).ok_or_else(|| LogError::NotALog(path.into()))?;
        return Ok(vec![vec![segment]]);
    }
    let entries = list(path)?;
    let mut directories: Vec<_> = entries
        .iter()
        .filter(|entry| entry.is_dir())
        .filter_map(|entry| Some((topic_and_index(entry)?, entry)))
        .collect();
    directories.sort();
    let own = segments(path)?;
    if directories.is_empty() && own.is_empty() {
        let is_log_directory = path.join("meta.properties").is_file();
        return match topic_and_index(path) {
            _ if is_log_directory => Ok(Vec::new()),
            Some(_) => Ok(vec![own]),
            None => Err(LogError::NotALog(path.into())),
        };
    }
    let own = (!own.is_empty()).then_some(Ok(own));
    own.into_iter().chain(directories.into_iter().map(|(_, entry)| segments(entry))).collect()
}

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> LogError {
    move |cause| LogError::Read { path: path.into(), cause }
}

fn segments(directory: &Path) -> Result<Vec<Segment>, LogError> {
    let mut segments: Vec<_> = list(directory)?.into_iter().filter_map(Segment::at).collect();
    segments.sort_by_key(|segment| segment.base_offset);
    Ok(segments)
}

fn list(directory: &Path) -> Result<Vec<PathBuf>, LogError> {
    fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(unreadable(directory))
}

fn topic_and_index(directory: &Path) -> Option<(&str, u32)> {
    let (topic, index) = name(directory)?.rsplit_once('-')?;
    Some((topic, index.parse().ok().filter(|_| is_number(index))?))
}

fn name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
