//! Asks the processor for memory that is about to be used, so that many misses overlap.
#![allow(unsafe_code)]

const LINE_BYTES: usize = 64;

/// Any address does, since nothing is read.
#[inline]
pub fn prefetch<T: ?Sized>(start: *const T, bytes: usize) {
    let start = start.cast::<u8>();
    for skipped in (0..bytes + start.addr() % LINE_BYTES).step_by(LINE_BYTES) {
        prefetch_line(start.wrapping_add(skipped));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_address: *const u8) {}
