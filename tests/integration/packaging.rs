//! What goes with an installation: the example configuration, the systemd unit and completions.

use std::fs;

use crate::harness::{Program, scratch_directory};

const UNIT: &str = include_str!("../../packaging/kring.service");
const EXAMPLE: &str = include_str!("../../packaging/server.properties");

#[test]
fn the_example_is_valid_as_it_is_and_with_its_suggestions() {
    let suggested = EXAMPLE.lines().map(|line| match line.strip_prefix('#') {
        Some(setting) if setting.starts_with(char::is_alphabetic) => setting,
        _ => line,
    });
    let directory = scratch_directory();
    for (file, expected) in [
        (EXAMPLE.to_owned(), "\nlisteners=PLAINTEXT://127.0.0.1:9092\n"),
        (
            Vec::from_iter(suggested)
                .join("\n")
                .replace("127.0.0.1:9092", "h1:9092,CONTROLLER://h1:9093"),
            "\nmin.insync.replicas=2\n",
        ),
    ] {
        let path = directory.path().join("server.properties");
        fs::write(&path, file).unwrap();
        let checked = Program::kring().arg("check-config").arg(path).finish();
        assert_eq!((checked.status.code(), checked.stderr.as_str()), (Some(0), ""));
        assert!(checked.stdout.contains(expected), "{}", checked.stdout);
    }
}

#[test]
fn the_unit_does_not_restart_a_broker_whose_configuration_is_wrong() {
    let value = |key| UNIT.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let arguments = value("ExecStart=").split(' ').skip(1);
    let start = Program::kring().args(arguments).args(["--override", "kring.shards=none"]).finish();
    assert_eq!(start.status.code(), value("RestartPreventExitStatus=").parse().ok());
    assert!(start.stderr.starts_with("kring: "), "{}", start.stderr);
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        complete_last() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _kring kring "${@: -1}" "${@: -2:1}"; }
        complete_last kring che; echo "${COMPREPLY[@]}"
        complete_last kring balance plan --sna; echo "${COMPREPLY[@]}""#;
    let bash = Program::new("bash", "bash").args(["-c", script, env!("CARGO_BIN_EXE_kring")]);
    assert_eq!(bash.run(), "check-config\n--snapshot\n");
}
