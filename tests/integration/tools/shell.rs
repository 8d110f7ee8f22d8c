//! Runs a transcript's command lines, and hides what differs from run to run.
//!
//! A line that begins with the name of one of Kafka's scripts is that tool, with arguments split at
//! spaces, then perhaps `< FILE`, then perhaps `| FILTER` for `sh`. `$SERVER` stands for
//! `--bootstrap-server ADDRESS`. Any other line goes to `sh`.

use std::fs;
use std::sync::LazyLock;

use regex::Regex;
use tempfile::TempDir;

use crate::harness::{Process, Program, eventually_some, scratch_directory};

const SCRIPTS: &[(&str, &str)] = &[
    ("kafka-acls.sh", "AclCommand"),
    ("kafka-broker-api-versions.sh", "BrokerApiVersionsCommand"),
    ("kafka-client-metrics.sh", "ClientMetricsCommand"),
    ("kafka-cluster.sh", "ClusterTool"),
    ("kafka-configs.sh", "ConfigCommand"),
    ("kafka-console-consumer.sh", "consumer.ConsoleConsumer"),
    ("kafka-console-producer.sh", "ConsoleProducer"),
    ("kafka-console-share-consumer.sh", "consumer.ConsoleShareConsumer"),
    ("kafka-consumer-groups.sh", "consumer.group.ConsumerGroupCommand"),
    ("kafka-consumer-perf-test.sh", "ConsumerPerformance"),
    ("kafka-delete-records.sh", "DeleteRecordsCommand"),
    ("kafka-e2e-latency.sh", "EndToEndLatency"),
    ("kafka-features.sh", "FeatureCommand"),
    ("kafka-get-offsets.sh", "GetOffsetShell"),
    ("kafka-groups.sh", "GroupsCommand"),
    ("kafka-leader-election.sh", "LeaderElectionCommand"),
    ("kafka-log-dirs.sh", "LogDirsCommand"),
    ("kafka-producer-perf-test.sh", "ProducerPerformance"),
    ("kafka-reassign-partitions.sh", "reassign.ReassignPartitionsCommand"),
    ("kafka-share-consumer-perf-test.sh", "ShareConsumerPerformance"),
    ("kafka-share-groups.sh", "consumer.group.ShareGroupCommand"),
    ("kafka-topics.sh", "TopicCommand"),
    ("kafka-transactions.sh", "TransactionsCommand"),
    ("kafka-verifiable-consumer.sh", "VerifiableConsumer"),
];

/// It flushes in a shutdown hook that only the JVM can run.
const ON_ITS_OWN: (&str, &str) = ("kafka-verifiable-producer.sh", "VerifiableProducer");

const VARIABLE_PARTS: [(&str, &str); 9] = [
    // Of a stack trace, only the first exception stays.
    (r"(?m)^(\tat |\t\.\.\. |\tSuppressed: |Caused by: ).*\n", ""),
    (r"127\.0\.0\.1[: ]\d+", "ADDRESS"),
    (r#"/[^\s"]*/data\b"#, "DIRECTORY"),
    (r"(TopicId:|Cluster ID:) [\w-]{22}", "$1 ID"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UUID"),
    // Milliseconds since 1970, and not a fraction that happens to have as many digits.
    (r"(^|[^.\w])\d{13}\b", "${1}TIME"),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d:\d{3}", "TIME"),
    // A table's columns are as wide as their variable parts.
    (r"(\S)([ \t]{2,}|\t)", "$1  "),
    (r"(?m)[ \t]+$", ""),
];

pub struct Shell {
    runner: Process,
    tools_run: usize,
    server: String,
    directory: TempDir,
}

impl Shell {
    pub fn start(address: &str) -> Self {
        let directory = scratch_directory();
        let runner = Program::java("ToolRunner").current_dir(directory.path()).spawn();
        Self { runner, tools_run: 0, server: format!("--bootstrap-server {address}"), directory }
    }

    /// Standard output and error together, and then the exit status unless it is 0.
    pub fn run(&mut self, line: &str) -> String {
        if !line.starts_with("kafka-") {
            return self.sh(line).run();
        }
        let line = line.replace("$SERVER", &self.server);
        let (command, filter) = line.split_once(" | ").unwrap_or((&line, "cat"));
        let (status, output) = self.run_tool(command);
        let plain = self.directory.path().join("plain");
        fs::write(&plain, without_variable_parts(output)).unwrap();
        let filtered = self.sh(filter).input(plain).finish();
        let mut output = filtered.stdout + &filtered.stderr;
        if !output.is_empty() && !output.ends_with('\n') {
            output.push('\n');
        }
        if status == 0 { output } else { format!("{output}[exit {status}]\n") }
    }

    fn run_tool(&mut self, command: &str) -> (i32, String) {
        let (command, input) = command.split_once(" < ").unwrap_or((command, "/dev/null"));
        let (script, arguments) = command.split_once(' ').unwrap();
        let mut known = SCRIPTS.iter().copied().chain([ON_ITS_OWN]);
        let (_, class) = known.find(|(name, _)| *name == script).expect("a known script");
        let class = format!("org.apache.kafka.tools.{class}");
        if script == ON_ITS_OWN.0 {
            return (0, Program::kafka_tool(&class).args(arguments.split(' ')).run());
        }
        self.runner.say(&format!("{class} {input} output {arguments}"));
        let status = eventually_some(&format!("`{command}` ends"), || {
            assert!(self.runner.is_running(), "`{command}` ended the JVM");
            let statuses = self.runner.stdout();
            statuses.split_inclusive('\n').nth(self.tools_run)?.strip_suffix('\n')?.parse().ok()
        });
        self.tools_run += 1;
        (status, fs::read_to_string(self.directory.path().join("output")).unwrap())
    }

    fn sh(&self, line: &str) -> Program {
        let program = Program::new("sh", "sh").args(["-c", line]);
        program.env("LC_ALL", "C").current_dir(self.directory.path())
    }
}

fn without_variable_parts(output: String) -> String {
    static PARTS: LazyLock<[(Regex, &str); VARIABLE_PARTS.len()]> = LazyLock::new(|| {
        VARIABLE_PARTS.map(|(pattern, stand_in)| (Regex::new(pattern).unwrap(), stand_in))
    });
    let hide = |text: String, (part, stand_in): &(Regex, &str)| {
        part.replace_all(&text, *stand_in).into_owned()
    };
    PARTS.iter().fold(output, hide)
}

#[test]
fn a_fraction_of_thirteen_digits_is_not_taken_for_a_time() {
    let line = r#"1798888534143 {"timestamp":1798888534143,"avg_throughput":130.4347826086956}"#;
    assert_eq!(
        without_variable_parts(line.to_owned()),
        r#"TIME {"timestamp":TIME,"avg_throughput":130.4347826086956}"#
    );
}
