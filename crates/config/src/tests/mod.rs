//! The behaviour of the module as its callers see it.

mod deployment;
mod environment;
mod groups;
mod loading;
mod providers;
mod run_time;
mod security;

use std::io::Write;

use super::*;

fn try_load(text: &str, overrides: &[&str]) -> Result<(Config, Vec<String>), String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let overrides: Vec<_> = overrides.iter().map(|it| it.to_string()).collect();
    let anonymous = |message: String| message.replace(&format!("{}, ", file.path().display()), "");
    match Config::load(Some(file.path()), &overrides) {
        Ok((config, warnings)) => {
            let warnings = warnings.iter().map(Warning::to_string).map(anonymous);
            // Few of these files set log.dirs.
            Ok((config, warnings.filter(|it| !it.ends_with(load::TEMPORARY)).collect()))
        }
        Err(error) => Err(anonymous(error.to_string())),
    }
}

#[track_caller]
fn load(text: &str) -> Config {
    try_load(text, &[]).unwrap().0
}

#[track_caller]
fn warnings(text: &str) -> Vec<String> {
    try_load(text, &[]).unwrap().1
}

#[track_caller]
fn refusal(text: &str) -> String {
    try_load(text, &[]).map(drop).expect_err(text)
}

#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    for (text, beginning) in cases {
        let message = refusal(text);
        assert!(message.starts_with(beginning), "{text:?} gives: {message}");
    }
}

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}
