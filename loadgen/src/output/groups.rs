//! Which runs share a chart, which of those share a curve, and what tells the curves apart.

use std::collections::{BTreeMap, BTreeSet};

use super::summary::subject;
use crate::input::sweep::canonical;
use crate::results::Outcome;
use crate::results::compare::decides;
use crate::results::run::Run;

/// The points of one curve may differ in these.
const ALONG_A_CURVE: [&str; 3] = ["workload.producerRate", "workload.duration", "workload.warmup"];
const MAX_SETTINGS_IN_LABEL: usize = 4;

pub struct Member<'a> {
    pub outcome: &'a Outcome,
    /// Its place on the page, its target, and the settings in which its group varies.
    pub label: String,
    /// The same without a rate that was swept.
    pub variant: String,
    settings: BTreeMap<String, &'a str>,
}

impl Member<'_> {
    pub fn is_same_variant(&self, other: &Self) -> bool {
        subject(&self.outcome.run) == subject(&other.outcome.run) && self.settings == other.settings
    }
}

pub fn by_workload(outcomes: &[Outcome]) -> Vec<Vec<Member<'_>>> {
    let mut groups: Vec<Vec<Member>> = Vec::new();
    for (outcome, number) in outcomes.iter().zip(1..) {
        let run = &outcome.run;
        let varied = |with_rate: bool| -> String {
            let shown =
                run.varied.iter().filter(|it| with_rate || canonical(it.0) != canonical("rate"));
            shown.map(|(key, value)| format!(", {key}={value}")).collect()
        };
        let [label, variant] = [true, false]
            .map(|with_rate| format!("{number}. {}{}", subject(run), varied(with_rate)));
        let member = Member { outcome, label, variant, settings: settings(run) };
        match groups.iter_mut().find(|group| group[0].outcome.run.workload == run.workload) {
            Some(group) => group.push(member),
            None => groups.push(vec![member]),
        }
    }
    groups.iter_mut().for_each(|group| name_differences(group));
    groups
}

fn settings(run: &Run) -> BTreeMap<String, &str> {
    let mut all: BTreeMap<_, _> =
        run.settings.iter().map(|(key, value)| (key.clone(), value.as_str())).collect();
    all.retain(|key, _| !ALONG_A_CURVE.contains(&key.as_str()));
    if let Some(cluster) = &run.launched {
        all.extend(cluster.settings.iter().map(|(key, value)| (format!("broker.{key}"), &**value)));
        all.extend(cluster.jvm_options.as_deref().map(|options| ("JVM options".into(), options)));
    }
    all
}

/// The target and the label already tell their runs from others, and so do the swept keys.
fn name_differences(group: &mut [Member]) {
    let differences = |member: &Member| -> String {
        // One that failed to start has not recorded all its settings.
        let has_run = |it: &Member| !it.outcome.run.slots.is_empty();
        let rivals = group.iter().filter(|it| {
            has_run(it)
                && has_run(member)
                && subject(&it.outcome.run) == subject(&member.outcome.run)
        });
        let keys: BTreeSet<_> = rivals.clone().flat_map(|rival| rival.settings.keys()).collect();
        let own = |key: &str| member.settings.get(key);
        keys.into_iter()
            .filter(|key| !member.outcome.run.varied.keys().any(|swept| decides(swept, key)))
            .filter(|key| rivals.clone().any(|rival| rival.settings.get(*key) != own(key)))
            .take(MAX_SETTINGS_IN_LABEL)
            .map(|key| format!(", {key}={}", own(key).unwrap_or(&"unset")))
            .collect()
    };
    let suffixes: Vec<String> = group.iter().map(differences).collect();
    for (member, suffix) in group.iter_mut().zip(suffixes) {
        member.label += &suffix;
        member.variant += &suffix;
    }
}
