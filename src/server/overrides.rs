//! Acts on a node's new overrides, where a new view of them is not enough.

use std::sync::Arc;

use kring_config::{Config, InvalidOverride, ineffective_broker_override, is_local_key};
use kring_rules::metadata::{Image, Overrides};
use kring_runtime::control::run_blocking;
use tracing::{error, info, warn};

/// Tells of each new override that does nothing. Its value may be a password.
pub fn warn_of_ineffective(config: &Config, former: &Image, next: &Image) {
    let own = [former, next].map(|image| image.broker_overrides.get(&config.node_id));
    let defaults = [former, next].map(|image| Some(&image.default_broker_overrides));
    for [old, new] in [defaults, own].into_iter().filter(|[old, new]| old != new) {
        let is_new = |(key, value): &(_, _)| old.and_then(|old| old.get(*key)) != Some(*value);
        for (key, value) in new.into_iter().flatten().filter(is_new) {
            if let Some(reason) = ineffective_broker_override(key) {
                warn!("{} has no effect. {reason}", key.escape_debug());
            } else if let Err(fault) = config.check_unchanged(key, value) {
                warn!("a stored setting is passed over: {fault}");
            }
        }
    }
}

/// Reads the node's key stores and logins again, if their overrides have changed. It fails only at
/// a start, where the settings that would stay are not those that were last in force.
pub async fn renew_security(
    config: &Arc<Config>,
    former: &Image,
    next: &Image,
    is_start: bool,
) -> Result<(), InvalidOverride> {
    let local = |image: &Image| -> Overrides {
        let own = image.broker_overrides.get(&config.node_id).into_iter().flatten();
        own.filter(|it| is_local_key(it.0)).map(|(key, it)| (key.clone(), it.clone())).collect()
    };
    let (overrides, own) = (local(next), Arc::clone(config));
    if overrides == local(former) {
        return Ok(());
    }
    match run_blocking(move || own.renew_security(Some(overrides))).await {
        Ok(warnings) => {
            warnings.iter().for_each(|warning| warn!("{warning}"));
            info!("new connections get the new security settings");
        }
        Err(fault) if is_start => {
            let own = Arc::clone(config);
            run_blocking(move || own.renew_all_but_key_stores()).await?;
            error!("the key stores of the start stay in use: {fault}");
        }
        Err(fault) => error!("the security settings stay as they were: {fault}"),
    }
    Ok(())
}
