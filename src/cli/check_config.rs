//! `kring check-config`.

use std::io::{self, Write};
use std::path::PathBuf;

use kring_config::{Config, ConfigError, Warning};

#[derive(clap::Args, Debug, Default)]
pub struct Settings {
    /// Kafka's server.properties; without one, 127.0.0.1:9092 and ./kring-data
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,

    /// Set a key, whatever the file and the KAFKA_* variables say
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Settings {
    pub fn load(&self) -> Result<(Config, Vec<Warning>), ConfigError> {
        Config::load_in(std::env::vars_os(), self.file.as_deref(), &self.overrides)
    }
}

/// Prints the settings in force on standard output, and the warnings on standard error.
pub fn run(settings: Settings) -> Result<(), ConfigError> {
    let (config, warnings) = settings.load()?;
    // The verdict is the exit code, and a reader such as `head` that leaves early does not change it.
    for warning in warnings {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
    let _ = io::stdout().write_all(config.to_properties().as_bytes());
    Ok(())
}
