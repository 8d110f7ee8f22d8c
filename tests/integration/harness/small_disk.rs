//! A real file system that a test can fill.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Process, Program, eventually, scratch_directory, unique};

const MOUNT: &str =
    r#"mount -t tmpfs -o size=8m,nr_inodes=500 small "$1" && echo ready && exec cat"#;

/// A tmpfs in the mount namespace of a process, through whose root others reach it. It goes with
/// that process.
pub struct SmallDisk {
    root: PathBuf,
    _holder: Process,
    _mount_point: TempDir,
}

impl SmallDisk {
    /// Gives nothing, and says so, where this user may not make namespaces. In CI that is a failure.
    pub fn mount() -> Option<Self> {
        let mount_point = scratch_directory();
        let user: &[&str] =
            if rustix::process::geteuid().is_root() { &[] } else { &["--map-root-user"] };
        let mut holder = Program::new("unshare", "unshare")
            .args(user)
            .args(["--mount", "sh", "-c", MOUNT, "sh"])
            .arg(mount_point.path())
            .spawn();
        eventually("the mount is tried", || !holder.stdout().is_empty() || !holder.is_running());
        if !holder.is_running() {
            let obstacle = holder.stderr();
            assert!(std::env::var("KRING_CI").unwrap_or_default().is_empty(), "{obstacle}");
            // Unlike `eprintln!`, this is shown for a test that passes.
            _ = write!(io::stderr(), "A test on a full disk is left out: {obstacle}");
            return None;
        }
        let inside = mount_point.path().canonicalize().unwrap();
        let root = format!("/proc/{}/root{}", holder.id(), inside.display()).into();
        Some(Self { root, _holder: holder, _mount_point: mount_point })
    }

    /// For `log.dirs`.
    pub fn log_dir(&self) -> PathBuf {
        self.root.join("data")
    }

    /// Takes every block that is left.
    pub fn fill(&self) {
        let mut filler = File::options().append(true).create(true).open(self.filler()).unwrap();
        let error = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Gives back what [`Self::fill`] took.
    pub fn make_room(&self) {
        fs::remove_file(self.filler()).unwrap();
    }

    /// Takes every inode that is left.
    pub fn use_up_inodes(&self) {
        while File::create(self.root.join(unique("empty"))).is_ok() {}
    }

    fn filler(&self) -> PathBuf {
        self.root.join("filler")
    }
}
