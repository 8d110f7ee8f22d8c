//! The keys of client quotas. The quotas themselves are set through the admin API.

area! { quotas, "Quotas",
    /// An idle client saves its [quota](quotas.md) for one less than this many samples.
    quota_window_num: usize = broker("quota.window.num", int(1..)).default("11");
    /// The length of a sample, and the longest delay for request time.
    quota_window_size_seconds: usize = broker("quota.window.size.seconds", int(1..)).default("1");
}
