//! The offsets of groups.

use crate::fail;
use crate::workload::history::{Commit, History};

/// An offset that is fetched was sent for that group and partition.
pub fn no_offset_invented(history: &History, group: &str, index: i32, offset: usize) {
    if history.commits.get(offset).is_none_or(|sent| (sent.group, sent.index) != (group, index)) {
        fail("nothing invented", format_args!("group {group} never sent {offset} for {index}"));
    }
}

/// A group resumes from its `last` acknowledged commit, or from one that may have landed after it.
pub fn commits_are_kept(history: &History, last: usize, fetched: Option<usize>) {
    let is_replaced =
        |it: usize| history.commits[it].replaced_from.is_some_and(|from| from <= last);
    if fetched.is_none_or(is_replaced) {
        let Commit { group, index, .. } = history.commits[last];
        fail(
            "commits are kept",
            format_args!("group {group} committed {last} for {index}, and gets {fetched:?}"),
        );
    }
}
