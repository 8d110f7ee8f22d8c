//! Writes the log without letting a reader that has stopped hold up a shard.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::PIPE_BUF;

/// For a reader that is only behind.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

static LOSSES: Losses = Losses::new();

struct Losses {
    is_stuck: AtomicBool,
    lines: AtomicU64,
}

impl Losses {
    const fn new() -> Self {
        Self { is_stuck: AtomicBool::new(false), lines: AtomicU64::new(0) }
    }
}

pub(super) struct Output<'a, W>(W, &'a Losses);

pub(super) fn standard_error() -> impl Write {
    Output(io::stderr().lock(), &LOSSES)
}

pub fn dropped_lines() -> u64 {
    LOSSES.lines.load(Relaxed)
}

impl<W: Write + AsFd> Write for Output<'_, W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Self(file, Losses { is_stuck, lines }) = self;
        let patience = if is_stuck.load(Relaxed) { Timespec::default() } else { PATIENCE };
        let has_room = poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&patience))? > 0;
        is_stuck.store(!has_room, Relaxed);
        if has_room {
            // Room means only so much.
            return file.write(&line[..line.len().min(PIPE_BUF)]);
        }
        lines.fetch_add(1, Relaxed);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn lines_are_dropped_and_counted_only_while_the_pipe_is_full() {
        let ((mut reader, writer), losses) = (io::pipe().unwrap(), Losses::new());
        let mut output = Output(writer, &losses);
        (0..2000).for_each(|_| output.write_all(&[b'a'; 1000]).unwrap());
        let kept = 2000 - losses.lines.load(Relaxed) as usize;
        assert!((1..2000).contains(&kept));

        reader.read_exact(&mut vec![0; kept * 1000]).unwrap();
        output.write_all(b"next").unwrap();
        drop(output);
        assert_eq!(io::read_to_string(reader).unwrap(), "next");
    }
}
