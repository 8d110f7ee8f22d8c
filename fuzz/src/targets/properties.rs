//! The syntax of `.properties` files, and the settings in them. The input is a file.

use std::fs;
use std::path::Path;

use kring_client::properties::{Property, escape, parse};
use kring_config::Config;

use super::{scratch_directory, within};

/// Says whether a broker would start on it.
pub fn check(input: &[u8]) -> bool {
    let parsed = within(4096 + 256 * input.len(), || parse(input));
    // In UTF-16 too, every end of a line has one of these bytes.
    let lines = 1..=1 + input.iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count();
    match &parsed {
        Ok(properties) => {
            assert!(properties.is_sorted_by(|one, next| one.line < next.line));
            assert!(properties.iter().all(|property| lines.contains(&property.line)));
            check_round_trip(properties);
        }
        Err(fault) => assert!(lines.contains(&fault.line)),
    }
    if let Ok(text) = str::from_utf8(input)
        && !text.contains('\u{feff}')
    {
        assert_eq!(parse(&utf16(text, u16::to_le_bytes)), parsed);
        assert_eq!(parse(&utf16(text, u16::to_be_bytes)), parsed);
        assert_eq!(parse(format!("\u{feff}{text}").as_bytes()), parsed);
        if !text.contains('\r') {
            assert_eq!(parse(text.replace('\n', "\r\n").as_bytes()), parsed);
        }
    }
    parsed.is_ok() && check_settings(input)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn check_round_trip(properties: &[Property]) {
    let line = |property: &Property| {
        let key: String =
            property.key.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        format!("{key}={}\n", escape(&property.value))
    };
    let again = parse(properties.iter().map(line).collect::<String>().as_bytes()).unwrap();
    let pair = |property: &Property| (property.key.clone(), property.value.clone());
    assert!(again.iter().map(pair).eq(properties.iter().map(pair)));
}

/// What `check-config` prints is a file that gives the same settings.
fn check_settings(input: &[u8]) -> bool {
    let directory = scratch_directory();
    let file = directory.path().join("server.properties");
    let Ok(printed) = load(&file, input) else { return false };
    match load(&file, printed.as_bytes()) {
        Ok(again) => {
            let changed = again.lines().find(|line| !printed.lines().any(|known| known == *line));
            assert_eq!(changed, None, "a printed setting loads as another");
        }
        // Secrets are not printed.
        Err(error) => assert!(["SSL", "SASL"].iter().any(|it| printed.contains(it)), "{error}"),
    }
    true
}

fn load(file: &Path, contents: &[u8]) -> Result<String, String> {
    fs::write(file, contents).unwrap();
    let plain = |message: String| {
        let steers = |letter: char| letter.is_control() && letter != '\n';
        assert!(!message.contains(steers), "this steers a terminal: {message:?}");
        assert!(message.contains(", line "), "this does not say where: {message:?}");
        message
    };
    let (config, warnings) =
        Config::load(Some(file), &[]).map_err(|error| plain(error.to_string()))?;
    warnings.iter().for_each(|warning| drop(plain(warning.to_string())));
    Ok(config.to_properties())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let syntax = "! é\n  log.dirs : /a\\\\b,\\\r\n  /\\u00e9\\ud83d\\ude00\rsome.key\tr\\t1\n";
    let cluster = "broker.id=1\nzookeeper.connect=127.0.0.1:2181,[::1]:2181/kring\n\
        listeners=A://127.0.0.1:9092,B://[::1]:9093\nadvertised.listeners=A://a:1,B://b:2\n\
        listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT\ninter.broker.listener.name=B\n\
        kring.cpus=0-1,3\nlog.retention.hours=2\nlog.cleanup.policy=compact,delete\n";
    let kraft = "process.roles=broker,controller\nnode.id=1\ncontroller.listener.names=C\n\
        controller.quorum.voters=1@127.0.0.1:9093\nlisteners=PLAINTEXT://127.0.0.1:9092,C://:9093\n";
    let jaas = "listeners=SASL_PLAINTEXT://127.0.0.1:9092\nsasl.enabled.mechanisms=PLAIN\n\
        security.inter.broker.protocol=SASL_PLAINTEXT\nsasl.mechanism.inter.broker.protocol=PLAIN\n\
        sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule /* a */ required \
        username=a password='b' user_a=\"b\" user_c=\"\\\\t\"; // d\n";
    let mut seeds = vec![
        syntax.into(),
        utf16(syntax, u16::to_le_bytes),
        b"# \xe9\nbroker.rack=a".to_vec(),
        cluster.into(),
        kraft.into(),
        jaas.into(),
    ];
    // Every key that is served, a few to a file, less the two that depend on the machine.
    let defaults = Config::default().to_properties();
    let is_fixed =
        |line: &&str| !line.starts_with("kring.cpus") && !line.starts_with("kring.shards");
    let lines: Vec<_> = defaults.lines().filter(is_fixed).collect();
    seeds.extend(lines.chunks(4).map(|lines| lines.join("\n").into()));
    seeds
}
