//! The settings of groups, and of subscriptions to clients' metrics.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kring_config::{InvalidSubscription, Subscription, ineffective_group_override};

use super::draft::Draft;
use super::settings::{check_size, invalid_config, not_a_list, warn_of_ineffective};
use crate::link::{Alteration, Operation, Outcome, Refusal};
use crate::metadata::{Change, MAX_TENANT_NAME_BYTES, NamedKind, NamedSettings, Overrides};

struct Limits {
    plural: &'static str,
    count: usize,
    /// As JSON, for each.
    bytes: usize,
}

impl Limits {
    fn of(kind: NamedKind) -> Self {
        match kind {
            NamedKind::Group => Self { plural: "groups with settings", count: 20_000, bytes: 2048 },
            NamedKind::ClientMetrics => Self { plural: "subscriptions", count: 256, bytes: 16_384 },
        }
    }
}

impl Draft<'_> {
    pub fn alter_named(
        &mut self,
        kind: NamedKind,
        name: &str,
        alterations: Vec<Alteration>,
    ) -> Outcome {
        let stored = self.image.named(kind).get(name);
        let mut overrides = stored.map(|it| Overrides::clone(it)).unwrap_or_default();
        for Alteration { key, operation } in alterations {
            match operation {
                Operation::Set(value) => overrides.insert(key, value),
                Operation::Delete => overrides.remove(&key),
                // Kafka's controller does not know which of these keys are lists.
                Operation::Append(_) => return Err(not_a_list("APPEND", &key)),
                Operation::Subtract(_) => return Err(not_a_list("SUBTRACT", &key)),
            };
        }
        self.replace_named(kind, name, overrides)
    }

    pub fn replace_named(&mut self, kind: NamedKind, name: &str, overrides: Overrides) -> Outcome {
        let Limits { plural, count, bytes } = Limits::of(kind);
        check_name(kind, name)?;
        check_size(&overrides, bytes)?;
        match kind {
            NamedKind::Group => self.config.validate_group(&overrides).map_err(invalid_config)?,
            NamedKind::ClientMetrics => check_subscription(&overrides)?,
        }
        let all = self.image.named(kind);
        let stored = all.get(name).map(Arc::as_ref);
        if stored.map_or(overrides.is_empty(), |stored| *stored == overrides) {
            return Ok(None);
        }
        if stored.is_none() && all.len() >= count {
            let message = format!("A cluster has at most {count} {plural}.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        warn_of_ineffective(stored, &overrides, ineffective_group_override);
        let (name, overrides) = (name.into(), Arc::new(overrides));
        self.push(Change::Named(NamedSettings { kind, name, overrides }));
        Ok(None)
    }
}

fn check_name(kind: NamedKind, name: &str) -> Result<(), Refusal> {
    let message = match (kind, name.len()) {
        (NamedKind::Group, 0) => "Default group resources are not allowed.".to_owned(),
        (NamedKind::ClientMetrics, 0) => "Subscription name can't be empty".to_owned(),
        (_, ..=MAX_TENANT_NAME_BYTES) => return Ok(()),
        _ => format!("A name with settings has at most {MAX_TENANT_NAME_BYTES} bytes."),
    };
    Err(Refusal::new(ResponseError::InvalidRequest, message))
}

fn check_subscription(overrides: &Overrides) -> Result<(), Refusal> {
    Subscription::read(overrides).map(drop).map_err(|fault| match fault {
        InvalidSubscription::Request(why) => Refusal::new(ResponseError::InvalidRequest, why),
        InvalidSubscription::Config(fault) => invalid_config(fault),
    })
}
