//! The control plane's periods, from the settings.

use std::time::Duration;

use kring_config::{Config, Store};

/// Time enough for a takeover to be seen.
const STAGGER: Duration = Duration::from_millis(150);
/// Far enough to mean never, and near enough to add to an `Instant`.
const LONGEST_PERIOD: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// A broker that is silent for this long is fenced, or deposed.
    pub session: Duration,
    /// So is one that is silent for this long to its peers' streams too. It is at most `session`.
    pub silence: Duration,
    /// How long a poll is parked. Three in a row may be lost before a broker is fenced.
    pub heartbeat: Duration,
    /// A controller that is without its store for this long resigns.
    pub store_session: Duration,
    /// Between one successor's turn and the next. A quorum's voters settle that among themselves.
    pub stagger: Duration,
    pub rebalance: Option<Duration>,
}

impl Timing {
    pub fn of(config: &Config) -> Self {
        let millis = |value: i32| Duration::from_millis(value.unsigned_abs().into());
        let session = millis(config.broker_session_timeout_ms);
        let silence = millis(config.broker_silence_timeout_ms).min(session);
        let rebalance = config.leader_imbalance_check_interval_seconds.unsigned_abs();
        let (store_session, stagger) = match config.store() {
            Store::Quorum => {
                (millis(config.controller_quorum_fetch_timeout_ms) * 3 / 2, Duration::ZERO)
            }
            _ => (millis(config.zookeeper_session_timeout_ms), STAGGER),
        };
        Self {
            session,
            silence,
            heartbeat: millis(config.broker_heartbeat_interval_ms).min(silence / 4),
            store_session,
            stagger,
            rebalance: (config.auto_leader_rebalance_enable)
                .then(|| Duration::from_secs(rebalance).min(LONGEST_PERIOD)),
        }
    }
}
