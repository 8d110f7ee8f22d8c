//! Names the likely cause when the kernel refuses io_uring.

use std::{fs, io};

#[derive(Debug, thiserror::Error)]
#[error("io_uring is unavailable ({error}): {advice}")]
pub struct UringUnavailable {
    error: io::Error,
    advice: &'static str,
}

const MEMLOCK: &str = "the locked-memory limit, which all of a user's processes share, is too low; \
    raise it with `ulimit -l`, LimitMEMLOCK= under systemd, or --ulimit memlock= in a container";

impl UringUnavailable {
    pub fn for_locked_memory() -> Self {
        Self { error: io::ErrorKind::OutOfMemory.into(), advice: MEMLOCK }
    }

    pub fn diagnose(error: io::Error) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let disabled = matches!(read("/proc/sys/kernel/io_uring_disabled").trim(), "1" | "2");
        let filtered = read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2");
        Self { advice: advise(&error, disabled, filtered), error }
    }
}

fn advise(error: &io::Error, disabled_by_sysctl: bool, filtered_by_seccomp: bool) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM) if disabled_by_sysctl => {
            "kernel.io_uring_disabled forbids it; run `sysctl kernel.io_uring_disabled=0`, or set \
             it to 1 and add this user to kernel.io_uring_group"
        }
        Some(libc::EPERM | libc::ENOSYS | libc::EACCES) if filtered_by_seccomp => {
            "a seccomp filter blocks it, as container runtimes do by default; use a profile that \
             allows io_uring_setup, io_uring_enter and io_uring_register"
        }
        Some(libc::EPERM | libc::EACCES) => {
            "a security module such as SELinux or AppArmor probably forbids it; allow io_uring in \
             this program's policy"
        }
        Some(libc::ENOMEM) => MEMLOCK,
        Some(libc::EMFILE | libc::ENFILE) => "too few descriptors are left; raise `ulimit -n`",
        _ => "kring needs Linux 5.15 or later, built with CONFIG_IO_URING",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_likely_cause() {
        let cause =
            |code, sysctl, seccomp| advise(&io::Error::from_raw_os_error(code), sysctl, seccomp);
        assert!(cause(libc::EPERM, true, true).contains("kernel.io_uring_disabled"));
        assert!(cause(libc::EPERM, false, true).contains("seccomp"));
        assert!(cause(libc::ENOSYS, false, true).contains("seccomp"));
        assert!(cause(libc::ENOMEM, false, true).contains("ulimit -l"));
        assert!(cause(libc::ENOSYS, false, false).contains("Linux 5.15"));
    }
}
