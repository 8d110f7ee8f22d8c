//! The script that `completions` prints.

use std::process::Command;

#[test]
fn bash_completes_a_flag() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(kring-loadgen run --warm) COMP_CWORD=2
        _kring__loadgen kring-loadgen --warm run; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    let output = bash.args(["-c", script, env!("CARGO_BIN_EXE_kring-loadgen")]).output().unwrap();
    assert_eq!(output.stdout, b"--warmup\n", "{output:?}");
}
