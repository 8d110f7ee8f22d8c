//! Changes of this node's log levels, which the controller never hears of.

use kafka_protocol::ResponseError;
use kring_rules::link::{Alteration, Operation, Refusal};
use tracing::warn;
use tracing_subscriber::filter::LevelFilter;

use super::forwarding::invalid_request;
use crate::api::Context;
use crate::api::resource::check_own_id;
use crate::logging::{self, LEVELS, ROOT};

/// All of them take effect, or none.
pub fn alter(
    context: &Context,
    node: &str,
    alterations: &[Alteration],
    validate_only: bool,
) -> Result<(), Refusal> {
    check_own_id(node, context.shard.broker()).map_err(invalid_request)?;
    let levels = alterations.iter().map(level).collect::<Result<Vec<_>, _>>()?;
    for (Alteration { key, .. }, level) in alterations.iter().zip(levels).filter(|_| !validate_only)
    {
        warn!(logger = key, level = level.map(tracing::field::display), "changing a log level");
        logging::set_level(key, level);
    }
    Ok(())
}

fn level(Alteration { key, operation }: &Alteration) -> Result<Option<LevelFilter>, Refusal> {
    let invalid = |message| Refusal::new(ResponseError::InvalidConfig, message);
    match operation {
        Operation::Append(_) | Operation::Subtract(_) => {
            Err(invalid_request("A logger's level can only be set or deleted."))
        }
        _ if !logging::is_logger(key) => Err(invalid(format!("There is no logger {key}."))),
        Operation::Delete if key == ROOT => Err(invalid_request("The root logger needs a level.")),
        Operation::Delete => Ok(None),
        Operation::Set(name) => match LEVELS.iter().find(|(known, _)| known == name) {
            Some((_, level)) => Ok(Some(*level)),
            None => {
                let names = LEVELS.map(|(name, _)| name).join(", ");
                Err(invalid(format!("The level of {key} must be one of {names}.")))
            }
        },
    }
}
