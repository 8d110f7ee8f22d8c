//! Ends every child and removes every scratch file once the test process is gone, however it went.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

/// `read` returns when the test process ends, which closes the pipe. A dying server may still
/// create a file, hence the second try.
const SWEEP: &str = r#"read -r _; kill -9 "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

struct Janitor {
    root: PathBuf,
    /// Leads the process group that all children join, so that its id stays taken.
    anchor: Child,
    _sweeper: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let root = TempDir::with_prefix_in("tests-", env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    let anchor = on_a_pipe(&mut Command::new("cat"));
    let group = anchor.id().to_string();
    let _sweeper = on_a_pipe(Command::new("sh").args(["-c", SWEEP, "sweep", &group]).arg(&root));
    Janitor { root, anchor, _sweeper }
});

fn on_a_pipe(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command.process_group(0).spawn().unwrap()
}

pub(super) fn process_group() -> i32 {
    JANITOR.anchor.id().try_into().unwrap()
}

/// An empty directory, on the file system of `target/` rather than on a possible tmpfs.
pub fn scratch_directory() -> TempDir {
    TempDir::with_prefix_in("scratch-", &JANITOR.root).unwrap()
}
