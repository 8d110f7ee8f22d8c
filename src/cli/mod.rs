//! The command line, one file for each subcommand.

mod accept_loss;
mod balance;
mod check_config;
mod completions;
mod log;
mod serve;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use kring_config::ConfigError;
use kring_rules::balancer::RequestError;

use self::check_config::Settings;

const USAGE_ERROR: u8 = 2;

/// A Kafka-compatible broker. With no command it serves on 127.0.0.1:9092, with data in ./kring-data.
#[derive(Parser)]
#[command(name = "kring", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a broker, a controller, or both
    Serve(Settings),
    /// Checks the settings, and prints those in force
    CheckConfig(Settings),
    /// Shows or checks stored logs
    Log(log::Args),
    /// Lets partitions that have lost records go on without them
    AcceptLoss(accept_loss::Args),
    /// Levels the load of a cluster's brokers
    #[command(subcommand)]
    Balance(balance::Command),
    /// Prints a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn run() -> ExitCode {
    let outcome: Result<(), Box<dyn Error>> = match Cli::parse().command {
        None => serve::run(&Settings::default()),
        Some(Command::Serve(settings)) => serve::run(&settings),
        Some(Command::CheckConfig(settings)) => check_config::run(settings).map_err(Box::from),
        Some(Command::Log(args)) => log::run(args),
        Some(Command::AcceptLoss(args)) => accept_loss::run(args),
        Some(Command::Balance(command)) => balance::run(command),
        Some(Command::Completions { shell }) => completions::run(shell).map_err(Box::from),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("kring: {error}");
    let misused = error.is::<ConfigError>() || error.is::<RequestError>();
    if misused { ExitCode::from(USAGE_ERROR) } else { ExitCode::FAILURE }
}
