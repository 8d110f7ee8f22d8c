//! Words in a mapped file. A store costs no system call, and outlives `kill -9`.
//!
//! The kernel reports a failed page as SIGBUS. A mapping that meets one empties its file and goes
//! on in private memory, so a failing disk ends no process, and leaves no outdated word behind.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};
use std::{fs, io, mem, ptr};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};

thread_local! {
    /// The mapping that this thread is touching.
    static TOUCHED: Cell<*const Mapping> = const { Cell::new(ptr::null()) };
}

static FORMER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

pub struct Mapping {
    address: *mut libc::c_void,
    length: usize,
    file: fs::File,
}

// SAFETY: the memory belongs to no thread, and is only touched through atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The file may be shorter than `words`, and must have grown to a word before that is used.
    pub fn new(file: fs::File, words: usize) -> io::Result<Self> {
        FORMER_ACTION.get_or_init(install_handler);
        let (length, descriptor) = (words * size_of::<u64>(), file.as_raw_fd());
        // SAFETY: the kernel chooses the address, so nothing else is replaced.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
        };
        match address {
            MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self { address, length, file }),
        }
    }

    pub fn file(&self) -> &fs::File {
        &self.file
    }

    pub fn prefetch(&self, index: usize) {
        super::prefetch(self.address.cast::<u64>().wrapping_add(index), size_of::<u64>());
    }

    pub fn load(&self, index: usize) -> u64 {
        self.touch(index, |word| u64::from_le(word.load(Ordering::Acquire)))
    }

    /// Stores happen in order. One that changes nothing leaves its page clean.
    pub fn store(&self, index: usize, value: u64) {
        self.touch(index, |word| {
            if word.load(Ordering::Relaxed) != value.to_le() {
                word.store(value.to_le(), Ordering::Release);
            }
        });
    }

    fn touch<T>(&self, index: usize, access: impl FnOnce(&AtomicU64) -> T) -> T {
        assert!(index < self.length / size_of::<u64>(), "a word is within its mapping");
        // SAFETY: the word is aligned, and mapped for as long as `self` lives.
        let word = unsafe { AtomicU64::from_ptr(self.address.cast::<u64>().add(index)) };
        TOUCHED.set(self);
        compiler_fence(Ordering::SeqCst);
        let outcome = access(word);
        compiler_fence(Ordering::SeqCst);
        TOUCHED.set(ptr::null());
        outcome
    }

    /// It runs in a signal handler, so it only makes system calls.
    fn abandon_file(&self) -> bool {
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED);
        // SAFETY: it replaces this mapping's own pages, and any contents are valid words.
        let replaced = unsafe { libc::mmap(self.address, self.length, access, flags, -1, 0) };
        _ = rustix::fs::ftruncate(&self.file, 0);
        replaced != MAP_FAILED
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no word is borrowed any more.
        unsafe { libc::munmap(self.address, self.length) };
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the handler has the signature of one without flags.
    unsafe {
        let (mut action, mut former): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_bus_error as *const () as usize;
        libc::sigaction(libc::SIGBUS, &action, &mut former);
        former
    }
}

/// The instruction that faulted runs again when this returns.
extern "C" fn on_bus_error(signal: libc::c_int) {
    // SAFETY: the pointer is set only while its mapping is borrowed, by the interrupted code.
    let is_mended = unsafe { TOUCHED.get().as_ref() }.is_some_and(Mapping::abandon_file);
    if let Some(former) = FORMER_ACTION.get().filter(|_| !is_mended) {
        // SAFETY: the kernel gave this action.
        unsafe { libc::sigaction(signal, former, ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_fails_empties_the_file_and_ends_nothing() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(8).unwrap();
        let mapping = Mapping::new(file, 1 << 20).unwrap();
        mapping.store(0, 7);
        assert_eq!(io::read_to_string(mapping.file()).unwrap(), "\x07\0\0\0\0\0\0\0");

        // A page beyond the file's end faults like one that the disk cannot give.
        mapping.store(1 << 19, 9);
        assert_eq!((mapping.load(1 << 19), mapping.file().metadata().unwrap().len()), (9, 0));
    }
}
