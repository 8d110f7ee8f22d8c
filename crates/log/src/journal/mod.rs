//! A shard's journal in one log directory: one write, and one sync, for the small batches of all
//! its logs.
//!
//! The batches of one pass of the shard share a *frame*, and one frame is written at a time. A log
//! keeps its batches in memory too, and writes them to their segment later. So the journal is read
//! only after a crash, by `replay`.
//!
//! The frames of about two seconds are a *generation*. Once its batches are in their segments, and
//! synced there if they were promised so, `release` gives its space back.
//!
//! A journal that is full, or has no room on its disk, declines a batch. That then goes straight to
//! its segment, like a large one.

mod format;
mod release;
mod replay;
mod space;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use bytes::{Bytes, BytesMut};
pub(crate) use format::Destination;
pub use format::Record;
use kring_runtime::{self as runtime, Event, File};
use kring_wire::ids::{LogEnd, Offset};
pub(crate) use replay::Replayed;
pub use replay::{Journalled, Replay, live_records};
use tokio::sync::Mutex;
use tracing::warn;

use self::format::{FRAME_HEADER_BYTES, RECORD_HEADER_BYTES};
use self::release::Generation;
use self::space::Space;
use crate::error::During;
use crate::incarnation::Incarnation;
use crate::layout::{JOURNAL, random_id, with_id};
use crate::{Disk, Log, StorageError};

pub(crate) struct Journal {
    id: u64,
    path: PathBuf,
    disk: Disk,
    /// Made by the first write.
    file: RefCell<Option<File>>,
    state: RefCell<State>,
    /// One for each of the two tasks, and one for the generations that wait to be released.
    has_frames: Event,
    has_syncs: Event,
    progressed: Event,
    /// The shard's, for when it needs a tick.
    woken: Rc<Event>,
    /// Whether the file's name is durable. The kernel tells only one of two syncs of a failure, so
    /// each holds this lock.
    is_name_synced: Mutex<bool>,
}

struct State {
    status: Status,
    space: Space,
    /// The frame that takes records. Its sequence is `sealed`.
    open: BytesMut,
    /// Frames that wait for their write, each with its position.
    queue: VecDeque<(u64, Bytes)>,
    /// The frames before each of these sequences are that.
    sealed: u64,
    written: u64,
    synced: u64,
    released: u64,
    /// In the order of their frames.
    awaiting_write: VecDeque<Waiter<Progress>>,
    awaiting_sync: VecDeque<Waiter<Offset>>,
    generation: Generation,
    ticks: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Open,
    /// Frames were lost to a shortage. It opens again once the released ones include those, so
    /// that a replay does not take them for damage.
    Paused,
    /// By its shard or by a failure, for good.
    Stopped,
}

struct Waiter<T> {
    /// It waits for the frames before this.
    sequence: u64,
    log: Rc<Log>,
    incarnation: Incarnation,
    until: T,
}

/// How far a log reaches with one of its batches.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub end: LogEnd,
    pub segment: Offset,
    pub segment_bytes: u64,
}

impl Journal {
    pub fn start(disk: Disk, directory: &Path, journal_bytes: usize, woken: Rc<Event>) -> Rc<Self> {
        let id = random_id();
        let state = State {
            status: Status::Open,
            space: Space::new(journal_bytes),
            open: BytesMut::new(),
            queue: VecDeque::new(),
            sealed: 0,
            written: 0,
            synced: 0,
            released: 0,
            awaiting_write: VecDeque::new(),
            awaiting_sync: VecDeque::new(),
            generation: Generation::first(),
            ticks: 0,
        };
        let journal = Rc::new(Self {
            id,
            path: with_id(directory, id, JOURNAL),
            disk,
            file: RefCell::default(),
            state: RefCell::new(state),
            has_frames: Event::default(),
            has_syncs: Event::default(),
            progressed: Event::default(),
            woken,
            is_name_synced: Mutex::new(false),
        });
        runtime::spawn(Rc::clone(&journal).write_frames());
        runtime::spawn(Rc::clone(&journal).sync_frames());
        journal
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().expect("a journal is in a log directory")
    }

    /// Whether it takes a batch of this size now.
    pub fn make_room(self: &Rc<Self>, batch_bytes: usize) -> bool {
        let mut state = self.state.borrow_mut();
        let record_bytes = RECORD_HEADER_BYTES + batch_bytes;
        if state.status != Status::Open
            || FRAME_HEADER_BYTES + record_bytes > state.space.largest_frame()
        {
            return false;
        }
        if state.open.len().max(FRAME_HEADER_BYTES) + record_bytes <= state.space.room() {
            return true;
        }
        state.seal(self.id);
        if state.space.is_generation_full() {
            self.end_generation(&mut state);
        }
        state.space.next_extent()
    }

    /// Takes the batch that room was made for, and tells `log` once it is written. `generation` is
    /// the last that has listed the log.
    pub fn append(
        &self,
        log: &Rc<Log>,
        generation: &mut u64,
        destination: Destination,
        batch: &[u8],
        end: LogEnd,
    ) {
        let mut state = self.state.borrow_mut();
        let is_first = state.open.is_empty();
        format::put_record(&mut state.open, &destination, batch);
        if state.generation.logs.is_empty() {
            self.woken.notify();
        }
        state.generation.list(log, generation);

        let Destination { incarnation, segment, position, .. } = destination;
        let until = Progress { end, segment, segment_bytes: position + batch.len() as u64 };
        let waiter = Waiter { sequence: state.sealed + 1, log: Rc::clone(log), incarnation, until };
        waiter.join(&mut state.awaiting_write);
        if is_first {
            self.has_frames.notify();
        }
    }

    /// Tells `log` once all that it has appended here, which ends at `until`, is durable. Returns
    /// false if it cannot.
    pub fn request_sync(&self, log: &Rc<Log>, incarnation: Incarnation, until: Offset) -> bool {
        let mut state = self.state.borrow_mut();
        if state.status != Status::Open {
            return false;
        }
        let sequence = state.sealed + u64::from(!state.open.is_empty());
        Waiter { sequence, log: Rc::clone(log), incarnation, until }.join(&mut state.awaiting_sync);
        if sequence <= state.written {
            self.has_syncs.notify();
        }
        true
    }

    /// Waits until `condition` holds, and returns false if the journal stops instead.
    async fn until(&self, event: &Event, mut condition: impl FnMut(&State) -> bool) -> bool {
        let is_running = || self.state.borrow().status != Status::Stopped;
        event.until(|| !is_running() || condition(&self.state.borrow())).await;
        is_running()
    }

    async fn write_frames(self: Rc<Self>) {
        let has_frames = |state: &State| !(state.queue.is_empty() && state.open.is_empty());
        let mut buffers = Vec::new();
        while self.until(&self.has_frames, has_frames).await {
            let (position, frame) = self.state.borrow_mut().next_frame(self.id);
            let written = self.state.borrow().written + 1;
            buffers.push(frame);
            match self.write(position, &mut buffers).await {
                Ok(()) => self.on_written(written),
                Err(error) => self.on_error(error),
            }
            buffers.clear();
            // A shard that is this busy has more batches in its sockets, which can share the write.
            if has_frames(&self.state.borrow()) {
                runtime::next_pass().await;
            }
        }
    }

    async fn write(&self, position: u64, buffers: &mut Vec<Bytes>) -> Result<(), StorageError> {
        let (made, path) = (self.file.borrow().clone(), || self.path.clone());
        let file = match made {
            Some(file) => file,
            None => Box::pin(self.create()).await?,
        };
        self.disk.write_all(&file, path, position, buffers).await
    }

    async fn create(&self) -> Result<File, StorageError> {
        let creating = File::open_or_create(&self.path, self.disk.files());
        let file = creating.await.during("create", &self.path)?;
        let header = &mut vec![format::encode_header(self.state.borrow().released)];
        self.disk.write_all(&file, || self.path.clone(), 0, header).await?;
        self.file.replace(Some(file.clone()));
        Ok(file)
    }

    fn on_written(&self, written: u64) {
        let mut state = self.state.borrow_mut();
        state.written = state.written.max(written);
        if state.has_syncs() {
            self.has_syncs.notify();
        }
        if state.written <= state.generation.from {
            self.progressed.notify();
        }
        drop(state);
        // A log's observer may append, so the state is not borrowed meanwhile.
        let next = || Waiter::take_due(&mut self.state.borrow_mut().awaiting_write, written);
        std::iter::from_fn(next).for_each(|it| it.log.on_journal_written(it.incarnation, it.until));
    }

    async fn sync_frames(self: Rc<Self>) {
        while self.until(&self.has_syncs, State::has_syncs).await {
            match self.sync().await {
                Ok(synced) => self.on_synced(synced),
                Err(error) => self.on_error(error),
            }
        }
    }

    /// Makes durable what is written when it begins, and returns that sequence.
    async fn sync(&self) -> Result<u64, StorageError> {
        let mut is_name_synced = self.is_name_synced.lock().await;
        let (written, file) = (self.state.borrow().written, self.file.borrow().clone());
        let Some(file) = file else { return Ok(written) };
        self.disk.sync_open(&file, &self.path).await?;
        if !*is_name_synced {
            self.disk.sync_directory(self.directory()).await?;
            *is_name_synced = true;
        }
        Ok(written)
    }

    fn on_synced(&self, synced: u64) {
        self.state.borrow_mut().synced = synced;
        let next = || Waiter::take_due(&mut self.state.borrow_mut().awaiting_sync, synced);
        std::iter::from_fn(next).for_each(|it| it.log.on_journal_synced(it.incarnation, it.until));
    }

    fn on_error(self: &Rc<Self>, error: StorageError) {
        let mut state = self.state.borrow_mut();
        let mut logs: Vec<_> = state.awaiting_write.drain(..).map(|it| it.log).collect();
        logs.extend(state.awaiting_sync.drain(..).map(|it| it.log));
        if error.is_shortage() {
            if state.status == Status::Open {
                warn!("batches go straight to their segments for now: {error}");
                state.status = Status::Paused;
                self.woken.notify();
            }
            self.end_generation(&mut state);
            state.queue.clear();
            state.written = state.sealed;
            drop(state);
            self.progressed.notify();
            return logs.iter().for_each(Log::leave_journal);
        }
        logs.extend(upgraded(&state.generation.logs));
        drop(state);
        self.fail(logs.into_iter(), &error);
    }

    fn fail(&self, logs: impl Iterator<Item = Rc<Log>>, error: &StorageError) {
        self.stop();
        logs.filter(|log| log.uses_journal(self)).for_each(|log| log.fail(error.clone()));
    }

    /// It takes nothing more and releases nothing, so its file keeps all that a start may need.
    pub fn stop(&self) {
        self.state.borrow_mut().status = Status::Stopped;
        [&self.has_frames, &self.has_syncs, &self.progressed].into_iter().for_each(Event::notify);
    }

    /// Stops, and deletes the file unless one of `logs` still needs it.
    pub async fn close(&self, logs: &[Rc<Log>]) -> Result<(), StorageError> {
        self.stop();
        let is_needed = |log: &Rc<Log>| log.uses_journal(self) && !log.is_out_of_journal();
        if logs.iter().any(is_needed) {
            return Ok(());
        }
        let (path, file) = (self.path.clone(), self.file.take());
        self.disk.run(move |disk| disk.remove_if_present(&path).map(|()| drop(file))).await
    }
}

impl State {
    fn seal(&mut self, journal: u64) {
        if self.open.is_empty() {
            return;
        }
        format::seal_frame(&mut self.open, journal, self.sealed, self.synced);
        let frame = self.open.split().freeze();
        self.queue.push_back((self.space.allocate(frame.len()), frame));
        self.sealed += 1;
    }

    fn next_frame(&mut self, journal: u64) -> (u64, Bytes) {
        if self.queue.is_empty() {
            self.seal(journal);
        }
        self.queue.pop_front().expect("a frame was queued or open")
    }

    fn has_syncs(&self) -> bool {
        self.awaiting_sync.front().is_some_and(|waiter| waiter.sequence <= self.written)
    }
}

impl<T> Waiter<T> {
    /// It takes the place of the same log's last one, which it includes.
    fn join(self, waiters: &mut VecDeque<Self>) {
        waiters
            .pop_back_if(|last| last.sequence == self.sequence && Rc::ptr_eq(&last.log, &self.log));
        waiters.push_back(self);
    }

    fn take_due(waiters: &mut VecDeque<Self>, reached: u64) -> Option<Self> {
        waiters.pop_front_if(|waiter| waiter.sequence <= reached)
    }
}

/// The logs that have not left the shard.
fn upgraded(logs: &[Weak<Log>]) -> impl Iterator<Item = Rc<Log>> {
    logs.iter().filter_map(Weak::upgrade)
}
