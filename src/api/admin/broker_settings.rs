//! What a broker checks before the controller stores its settings, and does afterwards. Only it
//! has its files and the settings of its start.

use kring_config::{Config, InvalidOverride, is_local_key, validate_broker_override};
use kring_rules::link::{Command, Operation, Outcome, Refusal, SettingsOf};
use kring_rules::metadata::{Image, Overrides};

use super::forwarding::{forward, invalid_request};
use crate::api::Context;

/// A command's effect on a broker's overrides, or on the default of all.
struct Proposal<'a> {
    of: &'a SettingsOf,
    /// The keys that it names.
    keys: Vec<&'a String>,
    overrides: Overrides,
}

/// Like [`forward`], for commands that change settings.
pub async fn forward_settings(
    context: &Context,
    mut items: Vec<Result<Command, Refusal>>,
    validate_only: bool,
) -> Vec<Outcome> {
    let mut renewing = None;
    for (place, item) in items.iter_mut().enumerate() {
        let Ok(command) = item else { continue };
        match check(context, command).await {
            Ok(true) => renewing = Some(place),
            Ok(false) => {}
            Err(InvalidOverride(message)) => *item = Err(invalid_request(message)),
        }
    }
    let mut outcomes = forward(context, items, validate_only, None).await;
    // A path that is given again changes no setting, but its file may be another.
    if let Some(place) = renewing.filter(|&place| outcomes[place].is_ok() && !validate_only) {
        let config = context.shard.config();
        if let Err(fault) = context.shard.compute(move || config.renew_security(None)).await {
            outcomes[place] = Err(invalid_request(fault.0));
        }
    }
    outcomes
}

/// Says whether the command names this broker's security settings and leaves them as they are.
async fn check(context: &Context, command: &Command) -> Result<bool, InvalidOverride> {
    let (image, config) = (context.shard.image(), context.shard.config());
    let Some(proposal) = Proposal::of(command, &image)? else { return Ok(false) };
    let is_own = *proposal.of == SettingsOf::Broker(config.node_id);
    let local: Vec<_> = proposal.keys.iter().filter(|key| is_local_key(key)).collect();
    let is_sound = |(key, value): (&String, &String)| {
        validate_broker_override(key, value, *proposal.of != SettingsOf::DefaultBroker).is_ok()
    };
    // The controller refuses it, with the right code.
    if !proposal.set().all(is_sound) {
        return Ok(false);
    }
    if let (SettingsOf::Broker(id), Some(key), false) = (proposal.of, local.first(), is_own) {
        return Err(InvalidOverride(format!("Only broker {id} itself can check its {key}.")));
    }
    proposal.set().try_for_each(|(key, value)| config.check_unchanged(key, value))?;
    let proposed = proposal.applied_to(&config, &image);
    proposal.keys.iter().try_for_each(|key| proposed.validate_together(key))?;
    if local.is_empty() || !is_own {
        return Ok(false);
    }
    let stored = image.broker_overrides.get(&config.node_id);
    let is_same =
        |key: &&String| stored.and_then(|it| it.get(*key)) == proposal.overrides.get(*key);
    let (is_repeated, overrides) = (local.into_iter().all(is_same), proposal.overrides.clone());
    context.shard.compute(move || config.check_security(&overrides)).await?;
    Ok(is_repeated)
}

impl<'a> Proposal<'a> {
    fn of(command: &'a Command, image: &'a Image) -> Result<Option<Self>, InvalidOverride> {
        let (Command::AlterSettings { of, .. } | Command::ReplaceSettings { of, .. }) = command
        else {
            return Ok(None);
        };
        let stored = match of {
            SettingsOf::Broker(id) => image.broker_overrides.get(id),
            SettingsOf::DefaultBroker => Some(&image.default_broker_overrides),
            SettingsOf::Topic(_) | SettingsOf::Named(..) => return Ok(None),
        };
        let mut proposal =
            Self { of, keys: Vec::new(), overrides: stored.cloned().unwrap_or_default() };
        if let Command::ReplaceSettings { overrides, .. } = command {
            let dropped = stored.into_iter().flatten().filter(|it| !overrides.contains_key(it.0));
            proposal.keys = overrides.iter().chain(dropped).map(|(key, _)| key).collect();
            proposal.overrides.clone_from(overrides);
        } else if let Command::AlterSettings { alterations, .. } = command {
            alterations.iter().try_for_each(|it| proposal.alter(&it.key, &it.operation))?;
        }
        Ok(Some(proposal))
    }

    fn alter(&mut self, key: &'a String, operation: &Operation) -> Result<(), InvalidOverride> {
        match operation {
            Operation::Set(value) => _ = self.overrides.insert(key.clone(), value.clone()),
            Operation::Delete => _ = self.overrides.remove(key),
            _ if is_local_key(key) => {
                return Err(InvalidOverride(format!(
                    "{key} is checked as a whole, so it takes only SET and DELETE."
                )));
            }
            // The controller works out lists, and no rule here concerns one.
            Operation::Append(_) | Operation::Subtract(_) => return Ok(()),
        }
        self.keys.push(key);
        Ok(())
    }

    /// The values that it gives.
    fn set(&self) -> impl Iterator<Item = (&String, &String)> {
        self.keys.iter().filter_map(|&key| self.overrides.get_key_value(key))
    }

    fn applied_to(&self, config: &Config, image: &Image) -> Config {
        match self.of {
            SettingsOf::DefaultBroker => config.with_dynamic(&self.overrides, &Overrides::new()),
            _ => config.with_dynamic(&image.default_broker_overrides, &self.overrides),
        }
    }
}
