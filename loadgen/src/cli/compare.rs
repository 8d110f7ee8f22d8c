//! `kring-loadgen compare`

use std::path::PathBuf;

use anyhow::anyhow;

use super::{Exit, Stop, read_all, show, usage};
use crate::output::summary::Table;
use crate::results::compare::{Limit, Verdict, decides, obstacle};

#[derive(clap::Args)]
pub struct Arguments {
    /// Results that are known to be good
    #[arg(long, required = true, num_args = 1.., value_name = "RESULT.json")]
    baseline: Vec<PathBuf>,
    /// Results to judge
    #[arg(long, required = true, num_args = 1.., value_name = "RESULT.json")]
    candidate: Vec<PathBuf>,
    /// How much worse a figure may get; `during.` and the like choose a phase [default: 10% on
    /// produce_us.p99, end_to_end_us.p99 and achieved_per_sec]
    #[arg(long, value_parser = Limit::parse, value_name = "METRIC=N%")]
    max_regression: Vec<Limit>,
    /// A setting in which the two sides are meant to differ, named as for `run --sweep`
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    differs: Vec<String>,
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, Stop> {
    let (baseline, candidate) = (read_all(&arguments.baseline)?, read_all(&arguments.candidate)?);
    for (path, outcome) in arguments.candidate.iter().zip(&candidate) {
        if let Some(fault) = outcome.measured.whole.fault() {
            return Err(anyhow!("{}: {fault}", path.display()).into());
        }
    }
    for key in &arguments.differs {
        let runs = || baseline.iter().chain(&candidate).map(|it| &it.run);
        let mut recorded = runs().flat_map(|run| run.settings.keys().chain(run.varied.keys()));
        if !key.starts_with("broker.") && !recorded.any(|it| decides(key, it)) {
            return Err(usage(anyhow!("--differs: these results have no setting {key:?}")));
        }
    }
    for (paths, side) in [(&arguments.baseline, &baseline), (&arguments.candidate, &candidate)] {
        for (path, outcome) in paths.iter().zip(side) {
            let across = || obstacle(&baseline[0], outcome, &arguments.differs);
            if let Some(obstacle) = across().or_else(|| obstacle(&side[0], outcome, &[])) {
                let error = anyhow!("cannot compare {}: {obstacle}", path.display());
                return Err(Stop(Exit::Doubt, error));
            }
        }
    }
    let (mut rows, mut worst) = (Vec::new(), (Verdict::Pass, ""));
    let defaults = Limit::defaults(baseline[0].run.flat_out);
    let given = &arguments.max_regression;
    for limit in if given.is_empty() { &defaults } else { given } {
        let (before, after) =
            (limit.sample(&baseline).map_err(usage)?, limit.sample(&candidate).map_err(usage)?);
        let verdict = limit.judge(before, after);
        let change =
            format!("{:+.1}%", 100.0 * (after.median - before.median) / before.median.max(1.0));
        let (allowed, said) =
            (format!("{:.1}%", limit.fraction * 100.0), format!("{verdict:?}").to_lowercase());
        rows.push(vec![
            limit.name.clone(),
            before.to_string(),
            after.to_string(),
            change,
            allowed,
            said,
        ]);
        worst = worst.max((verdict, &limit.name));
    }
    show(
        &Table::new(&["median of", "baseline", "candidate", "change", "limit", "verdict"], rows)
            .to_string(),
    );
    match worst {
        (Verdict::Pass, _) => Ok(Exit::Success),
        (Verdict::Noise, name) => Err(Stop(
            Exit::Doubt,
            anyhow!("cannot tell: {name} varies more than its limit between runs"),
        )),
        (Verdict::Regression, name) => Err(anyhow!("{name} has regressed").into()),
    }
}
