//! Which runs share a chart, which of those share a curve, and what tells the curves apart.

use std::collections::{BTreeMap, BTreeSet};

use crate::results::Outcome;
use crate::results::run::Run;

/// The points of one curve may differ in these.
const ALONG_A_CURVE: [&str; 3] = ["workload.producerRate", "workload.duration", "workload.warmup"];
const MAX_SETTINGS_IN_LABEL: usize = 4;

pub struct Member<'a> {
    pub outcome: &'a Outcome,
    /// Its place on the page, its target, and the settings in which its group varies.
    pub label: String,
    settings: BTreeMap<String, &'a str>,
}

impl Member<'_> {
    pub fn is_same_variant(&self, other: &Self) -> bool {
        self.outcome.run.target == other.outcome.run.target && self.settings == other.settings
    }
}

pub fn by_workload(outcomes: &[Outcome]) -> Vec<Vec<Member<'_>>> {
    let mut groups: Vec<Vec<Member>> = Vec::new();
    for (outcome, number) in outcomes.iter().zip(1..) {
        let run = &outcome.run;
        let member =
            Member { outcome, label: format!("{number}. {}", run.target), settings: settings(run) };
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

/// The target already tells its own runs from those of another.
fn name_differences(group: &mut [Member]) {
    let differences = |member: &Member| -> String {
        let rivals = group.iter().filter(|it| it.outcome.run.target == member.outcome.run.target);
        let keys: BTreeSet<_> = rivals.clone().flat_map(|rival| rival.settings.keys()).collect();
        let own = |key: &str| member.settings.get(key);
        keys.into_iter()
            .filter(|key| rivals.clone().any(|rival| rival.settings.get(*key) != own(key)))
            .take(MAX_SETTINGS_IN_LABEL)
            .map(|key| format!(", {key}={}", own(key).unwrap_or(&"unset")))
            .collect()
    };
    let suffixes: Vec<String> = group.iter().map(differences).collect();
    group.iter_mut().zip(suffixes).for_each(|(member, suffix)| member.label += &suffix);
}
