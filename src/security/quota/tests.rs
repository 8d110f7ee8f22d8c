use std::sync::Arc;

use kring_config::Config;
use kring_rules::metadata::QuotaKind::{Fetch, Produce, Request};
use kring_rules::metadata::{QuotaEntity, QuotaName, Quotas};

use super::account::{Account, MAX_WAITERS, Window};
use super::manager::MAX_ACCOUNTS;
use super::{QuotaManager, Tenant};

/// Kafka's order of precedence, as a user and a client id; `*` is the default.
const LEVELS: [(&str, &str); 8] =
    [("u", "c"), ("u", "*"), ("u", ""), ("*", "c"), ("*", "*"), ("*", ""), ("", "c"), ("", "*")];

struct Rig {
    manager: QuotaManager,
    quotas: Arc<Quotas>,
    now_ms: u64,
}

impl Rig {
    fn new() -> Self {
        Self { manager: QuotaManager::new(&Config::default()), quotas: Arc::default(), now_ms: 0 }
    }

    fn limit(&mut self, (user, client_id): (&str, &str), bytes_per_second: f64) {
        let part = |name: &str| match name {
            "" => None,
            "*" => Some(QuotaName::Default),
            name => Some(QuotaName::Named(name.into())),
        };
        let entity = QuotaEntity { user: part(user), client_id: part(client_id) };
        let limits = [Produce, Fetch].map(|kind| (kind, bytes_per_second));
        Arc::make_mut(&mut self.quotas).set(&entity, limits.into());
    }

    fn produce_on(&self, tenant: &Tenant, client: (&str, &str), bytes: usize) -> u64 {
        tenant.identify(&self.manager, &self.quotas, client, || self.now_ms);
        tenant.charge(Some((Produce, bytes)), self.now_ms).map_or(0, |delay| delay.millis)
    }

    /// The delay, on a new connection.
    fn produce(&self, client: (&str, &str), bytes: usize) -> u64 {
        self.produce_on(&Tenant::default(), client, bytes)
    }
}

#[test]
fn each_level_outranks_those_after_it() {
    let (mut rig, tenant) = (Rig::new(), Tenant::default());
    assert_eq!(rig.produce_on(&tenant, ("u", "c"), usize::MAX), 0);
    for (level, limit) in LEVELS.into_iter().rev().zip((0..).map(|power| 1000 << power)) {
        rig.limit(level, limit as f64);
        // Ten seconds' worth is free.
        assert_eq!(rig.produce_on(&tenant, ("u", "c"), 12 * limit), 2000, "{level:?}");
    }
}

#[test]
fn clients_share_a_quota_unless_they_differ_in_a_part_that_it_has() {
    for level @ (user, client_id) in LEVELS {
        let mut rig = Rig::new();
        rig.limit(level, 1000.0);
        rig.produce(("u", "c"), 20_000);
        let shares = [("u", "c"), ("v", "c"), ("u", "d")].map(|it| rig.produce(it, 1) > 0);
        assert_eq!(shares, [true, user.is_empty(), client_id.is_empty()], "{level:?}");
    }
}

#[test]
fn any_number_of_connections_get_the_quota_and_one_burst() {
    for seed in 0..20 {
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        rig.limit(("u", ""), 1e6);
        let mut connections = vec![(Tenant::default(), 0); random.usize(1..20)];
        let mut total = 0;
        while rig.now_ms < 100_000 {
            let (tenant, ready_ms) = connections.iter_mut().min_by_key(|it| it.1).unwrap();
            rig.now_ms = *ready_ms;
            let bytes = random.usize(1..50_000);
            rig.produce_on(tenant, ("u", "c"), bytes);
            *ready_ms = tenant.take_mute().unwrap_or(rig.now_ms + 1);
            total += bytes;
        }
        assert!((110_000_000..111_100_000).contains(&total), "seed {seed}: {total}");
    }
}

#[test]
fn connecting_anew_for_each_produce_gets_no_more_and_starves_nobody() {
    let (mut rig, steady) = (Rig::new(), Tenant::default());
    rig.limit(("u", ""), 1000.0);
    let (mut steady_ready_ms, mut totals) = (0, [0, 0]);
    for now_ms in (0..1_000_000).step_by(10) {
        rig.now_ms = now_ms;
        let newcomer = Tenant::default();
        newcomer.identify(&rig.manager, &rig.quotas, ("u", "c"), || now_ms);
        if newcomer.admit_first_produce(1000, now_ms).is_ok() {
            rig.produce_on(&newcomer, ("u", "c"), 1000);
            totals[0] += 1000;
        }
        if now_ms >= steady_ready_ms {
            let delay_ms = rig.produce_on(&steady, ("u", "c"), 1000);
            assert!(delay_ms <= 4000, "{delay_ms} at {now_ms}");
            steady_ready_ms = now_ms + delay_ms;
            totals[1] += 1000;
        }
    }
    assert!((1_005_000..1_015_000).contains(&(totals[0] + totals[1])), "{totals:?}");
    assert!(totals.iter().all(|total| *total > 250_000), "{totals:?}");
}

#[test]
fn only_so_many_new_connections_wait() {
    let (mut rig, tenant) = (Rig::new(), Tenant::default());
    rig.limit(("u", ""), 1000.0);
    tenant.identify(&rig.manager, &rig.quotas, ("u", "c"), || 0);
    let mut waiters: Vec<_> = std::iter::from_fn(|| tenant.join_waiters()).collect();
    assert_eq!(waiters.len(), MAX_WAITERS);
    waiters.pop();
    assert!(tenant.join_waiters().is_some());
}

#[test]
fn new_names_take_bounded_room_and_escape_nothing() {
    let mut rig = Rig::new();
    rig.limit(("", "*"), 1000.0);
    // Each has two accounts.
    for name in 0..MAX_ACCOUNTS / 2 {
        assert_eq!(rig.produce(("u", &name.to_string()), 10_000), 0);
    }
    assert_eq!(["a", "b"].map(|name| rig.produce(("u", name), 10_000)), [0, 10_000]);
    rig.now_ms = 10_000;
    assert_eq!(["c", "d"].map(|name| rig.produce(("u", name), 10_000)), [0, 0]);
}

#[test]
fn a_fetch_in_debt_needs_a_connection_that_has_waited() {
    let (mut rig, tenants) = (Rig::new(), [Tenant::default(), Tenant::default()]);
    rig.limit(("u", ""), 1000.0);
    tenants.iter().for_each(|it| it.identify(&rig.manager, &rig.quotas, ("u", "c"), || 0));
    tenants[0].charge(Some((Fetch, 11_000)), 0);
    assert_eq!(tenants.each_ref().map(|it| it.fetch_allowance(0)), [Some(10_000), None]);
    assert_eq!(tenants[1].fetch_allowance(1000), Some(10_000));
}

#[test]
fn time_is_a_share_of_one_thread_and_delays_by_one_sample_at_most() {
    let account = Account::new(Request, 10.0, Window::of(&Config::default()));
    assert_eq!(account.charge(0, 1_050_000_000), 500);
    assert_eq!(account.charge(0, u64::MAX), 1000);
    assert_eq!(account.charge(1000, 0), 0);
}
