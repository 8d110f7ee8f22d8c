//! Turns the flags and files of `run` into jobs, and refuses what cannot work before it starts.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::run::Arguments;
use crate::conductor::{Commands, Job, Target};
use crate::input::driver::{Circumstances, Driver};
use crate::input::events::{Action, Event};
use crate::input::properties::Property;
use crate::input::security::PROTOCOLS;
use crate::input::sweep::{PLACE, Variation};
use crate::input::values::MAX_DURATION;
use crate::input::workload::{ConsumerMode, Overrides, Rate, Workload};
use crate::input::{properties, samples, text};
use crate::launch::cpus::Cpus;
use crate::launch::recipe::{Homes, Product, Recipe, Size, Store, is_for_another_listener};
use crate::plan::Part;
use crate::plan::content::room_for_record;

/// The job for one combination of the swept values.
pub struct Variant {
    pub job: Job,
    pub targets: Vec<Target>,
}

/// The text of the files, each with its name. One may be a pipe, which can be read only once.
struct Files<'a> {
    workload: (&'a Path, String),
    driver: (&'a Path, String),
    broker: (&'a Path, String),
}

/// There is at least one.
pub fn prepare(arguments: &Arguments, warnings: &mut Vec<String>) -> Result<Vec<Variant>> {
    let files = Files {
        workload: match arguments.workload.as_deref() {
            Some(path) => (path, samples::read(path)?),
            None => read_or(None, Workload::DEFAULT)?,
        },
        driver: read_or(arguments.driver.as_deref(), Driver::DEFAULT)?,
        broker: read_or(arguments.broker_config.as_deref(), "")?,
    };
    let mut variants = Vec::new();
    for varied in Variation::all(&arguments.sweep)? {
        let mut own = Vec::new();
        let variant = variant(arguments, &files, varied, &mut own);
        // A sweep over what is ignored would measure the same again and again.
        if let Some(ignored) = own.iter().find(|warning| warning.starts_with(PLACE)) {
            bail!(
                "{}",
                ignored.replace(" is ignored;", ";").replace("is ignored", "has no effect")
            );
        }
        own.retain(|warning| !warnings.contains(warning));
        warnings.extend(own);
        variants.push(variant?);
    }
    super::sweep::check(arguments, &variants)?;
    Ok(variants)
}

fn variant(
    arguments: &Arguments,
    files: &Files,
    varied: Variation,
    warnings: &mut Vec<String>,
) -> Result<Variant> {
    let Arguments { rate, search_p99, warmup, duration, backlog, .. } = *arguments;
    let flags = Overrides { rate, search_p99, warmup, duration, backlog };
    let workload = Workload::parse(files.workload.0, &files.workload.1, flags, &varied, warnings)?;
    let circumstances =
        Circumstances { swept: varied.clone(), consumer_mode: workload.consumer_mode };
    let driver = Driver::parse(
        &files.driver.0.to_string_lossy(),
        &files.driver.1,
        &circumstances,
        warnings,
    )?;
    let mut given = properties::parse(&files.broker.0.to_string_lossy(), 1, &files.broker.1)?;
    given.extend(varied.settings("broker"));
    let targets = targets(arguments, &workload, &driver, given, warnings)?;
    let launching = matches!(targets[0], Target::Launch(_));
    let job = Job {
        replication_factor: arguments
            .replication_factor
            .or(driver.replication_factor)
            .or(workload.replication_factor),
        cpus: Cpus::choose(arguments.cpus.clone(), arguments.broker_cpus.clone(), launching)?,
        part: arguments.part.unwrap_or(Part::WHOLE),
        start_at: arguments.start_at,
        data_dir: arguments.data_dir.clone().unwrap_or_else(std::env::temp_dir),
        workload: Arc::new(workload),
        driver,
        label: arguments.label.clone(),
        varied,
        commands: arguments.commands.clone(),
        metrics: arguments.metrics.clone(),
    };
    check_flags(arguments, &job, &targets)?;
    check_sizes(&job)?;
    targets.iter().try_for_each(|target| check_events(&job, target, arguments.allow_exec))?;
    Ok(Variant { job, targets })
}

fn read_or<'a>(path: Option<&'a Path>, default: &str) -> Result<(&'a Path, String)> {
    path.map_or(Ok((Path::new("the default"), default.to_owned())), |path| {
        Ok((path, text::read(path)?))
    })
}

/// Those that are launched come first.
fn targets(
    arguments: &Arguments,
    workload: &Workload,
    driver: &Driver,
    given: Vec<Property>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Target>> {
    let protocol = driver.clients.producer.network.security.protocol();
    let mut lists = arguments.bootstrap_server.clone();
    if lists.is_empty() && arguments.launch.is_empty() {
        lists.extend(driver.bootstrap_servers.clone());
    }
    let running = lists.iter().map(|list| {
        list.split(',')
            .map(|text| server(text, protocol))
            .collect::<Result<_>>()
            .map(Target::Servers)
    });
    if !lists.is_empty() && arguments.launch.is_empty() {
        return running.collect();
    }
    let homes = Homes {
        kring: arguments.broker_binary.clone(),
        kafka: arguments.kafka_home.clone(),
        zookeeper: arguments.zookeeper_home.clone(),
    };
    let (unused, given): (Vec<_>, Vec<_>) =
        given.into_iter().partition(|one| is_for_another_listener(&one.key, protocol));
    warnings.extend(unused.iter().map(|one| {
        format!("{} is ignored: the launched brokers' listener is {protocol}", one.title())
    }));
    let store = arguments.store.unwrap_or_default();
    if homes.zookeeper.is_some() && store != Store::Zookeeper {
        warnings.push("--zookeeper-home is ignored without --store zookeeper".into());
    }
    let sizes = if arguments.launch.is_empty() {
        &[Size { product: Product::Kring, brokers: 1 }]
    } else {
        arguments.launch.as_slice()
    };
    sizes
        .iter()
        .map(|size| {
            Recipe::new((*size, store), (workload, &driver.clients), &homes, &given)
                .map(Target::Launch)
        })
        .chain(running)
        .collect()
}

fn server(text: &str, protocol: &str) -> Result<String> {
    let (scheme, address) = text.trim().split_once("://").unwrap_or((protocol, text.trim()));
    ensure!(
        scheme == protocol || !PROTOCOLS.contains(&scheme),
        "the bootstrap server {text:?} needs security.protocol={scheme} in the driver"
    );
    let valid = address.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    });
    ensure!(valid && scheme == protocol, "the bootstrap server {text:?} is not HOST:PORT");
    Ok(address.to_owned())
}

fn check_flags(arguments: &Arguments, job: &Job, targets: &[Target]) -> Result<()> {
    let running = targets.iter().filter(|target| matches!(target, Target::Servers(_))).count();
    let launching = running < targets.len();
    ensure!(
        job.metrics.is_empty() || running == 1,
        "--metrics is for one running cluster; a launched one is watched anyway"
    );
    ensure!(
        job.commands == Commands::default() || running == 1,
        "the commands that stop and start brokers are for one running cluster"
    );
    let of_launch = [
        ("--broker-config", arguments.broker_config.is_some()),
        ("--broker-binary", arguments.broker_binary.is_some()),
    ];
    if let Some((flag, _)) = of_launch.iter().find(|(_, given)| *given && !launching) {
        bail!("{flag} is for a launched cluster; add --launch");
    }
    ensure!(
        arguments.part.is_none() || !launching,
        "--part needs a running cluster; add --bootstrap-server"
    );
    ensure!(
        !job.workload.is_placed() || arguments.replication_factor.is_none(),
        "--replication-factor cannot change the placement of a snapshot or a skew"
    );
    if let Some(time) = job.start_at {
        let wait =
            time.duration_since(SystemTime::now()).ok().context("--start-at is in the past")?;
        ensure!(
            wait <= MAX_DURATION,
            "--start-at is more than 30 days away; a number counts seconds, not milliseconds"
        );
        let single = !matches!(job.workload.rate, Rate::Search(_))
            && arguments.repeat == 1
            && arguments.sweep.is_empty()
            && targets.len() == 1;
        ensure!(single, "--start-at is for one run, not for a search, a sweep or repeats");
    }
    Ok(())
}

fn check_sizes(job: &Job) -> Result<()> {
    let (producer, record) = (&job.driver.clients.producer, job.workload.largest_record_bytes());
    let needed = room_for_record(&job.workload);
    for (key, limit) in
        [("max.request.size", producer.max_request_bytes), ("buffer.memory", producer.buffer_bytes)]
    {
        ensure!(
            needed <= limit,
            "a record of {record} bytes needs a {key} of at least {needed}, and it is {limit}"
        );
    }
    Ok(())
}

fn check_events(job: &Job, target: &Target, allow_exec: bool) -> Result<()> {
    let mut brokers =
        if let Target::Launch(recipe) = target { Some(recipe.size.brokers) } else { None };
    let mut consumers = job.workload.consumers_per_subscription;
    let replicas = job.replicas(brokers.unwrap_or(usize::MAX));
    if let Some((wanted, count)) = job.replication_factor.zip(brokers) {
        ensure!(
            job.workload.is_placed() || wanted <= count,
            "a replication factor of {wanted} needs as many brokers, and the launch has {count}; \
             launch more, or lower it as with --replication-factor"
        );
    }
    let grouped = job.workload.consumer_mode != ConsumerMode::Assigned
        && job.workload.topics.iter().any(|topic| topic.subscriptions > 0);
    for (index, Event { action, place, .. }) in job.workload.events.iter().enumerate() {
        let restarted = |broker| {
            job.workload.events[index..]
                .iter()
                .any(|later| later.action == Action::Restart { broker })
        };
        let missing = job.commands.missing_for(action);
        let problem = match (action, brokers) {
            (Action::Exec { .. }, _) if !allow_exec => "it runs only with --allow-exec".into(),
            (_, None) if !missing.is_empty() => {
                format!("it needs --launch, or --allow-exec with {}", missing.join(" and "))
            }
            (Action::Add, None) => "it needs --launch; on your own cluster use exec".into(),
            (
                Action::Kill { broker }
                | Action::Stop { broker }
                | Action::Freeze { broker, .. }
                | Action::Restart { broker },
                Some(count),
            ) if !(1..=count).contains(&(*broker as usize)) => {
                format!("there is no such broker; allowed: 1 to {count}")
            }
            (Action::Balance { .. }, None) => "it needs --launch, because the balancer would also move topics that the run did not create".into(),
            (Action::Backlog { evict: true, .. }, None) => "evictBacklog needs --launch".into(),
            (Action::Kill { broker } | Action::Stop { broker }, _) if replicas == 1 && !restarted(*broker) => {
                "with one replica it needs a later restart".into()
            }
            (Action::Reassign { .. }, Some(1)) => "it needs at least two brokers".into(),
            (Action::Join { .. } | Action::Leave { .. }, _) if !grouped => {
                "it needs consumers in a group".into()
            }
            (Action::Leave { consumers: leaving }, _) if *leaving >= consumers => {
                format!("one of the {consumers} consumers must stay")
            }
            _ => String::new(),
        };
        ensure!(problem.is_empty(), "{place}: {action}: {problem}");
        match action {
            Action::Join { consumers: joining } => consumers += joining,
            Action::Leave { consumers: leaving } => consumers -= leaving,
            Action::Add => brokers = brokers.map(|count| count + 1),
            _ => {}
        }
    }
    Ok(())
}
