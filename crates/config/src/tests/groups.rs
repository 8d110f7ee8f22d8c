//! The values in force for a group.

use std::sync::Arc;
use std::time::Duration;

use super::*;

#[test]
fn a_group_has_its_own_value_within_the_brokers_bounds_or_else_the_brokers() {
    let config =
        load("group.share.delivery.count.limit=7\ngroup.share.max.record.lock.duration.ms=40000");
    let group = config.group(&overrides(&[
        ("share.record.lock.duration.ms", "50000"),
        ("share.auto.offset.reset", "by_duration:PT1M"),
        ("share.isolation.level", "read_committed"),
        ("share.session.timeout.ms", "soon"),
    ]));
    let expected = GroupConfig {
        share_record_lock_duration_ms: 40_000,
        share_auto_offset_reset: AutoOffsetReset::ByDuration(Duration::from_secs(60)),
        share_isolation_level: IsolationLevel::ReadCommitted,
        share_delivery_count_limit: 7,
        ..Config::default().group(&Overrides::new())
    };
    assert_eq!(group, expected);
}

#[test]
fn a_new_default_reaches_the_groups_with_other_settings_of_their_own() {
    let (config, none) = (Config::default(), Overrides::new());
    let own = Arc::new(overrides(&[("share.delivery.count.limit", "3")]));
    let named = NamedOverrides::from([("own".into(), own)]);
    let before = GroupConfigs::new(&config).updated(&config, &named);
    assert!(Arc::ptr_eq(before.get("own"), before.updated(&config, &named).get("own")));

    let changed =
        config.with_dynamic(&overrides(&[("group.share.assignment.interval.ms", "5")]), &none);
    let after = before.updated(&changed, &named);
    let values = ["own", "other"].map(|name| after.get(name));
    let values = values.map(|it| (it.share_delivery_count_limit, it.share_assignment_interval_ms));
    assert_eq!(values, [(3, 5), (5, 5)]);
}
