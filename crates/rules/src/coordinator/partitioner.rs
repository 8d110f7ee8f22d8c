//! Which partition of an internal topic holds a group or a transaction.

/// Kafka's rule, on Java's `String.hashCode`. `None` if there are no partitions.
pub fn partition_for(key: &str, partitions: usize) -> Option<i32> {
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0).checked_rem(partitions.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_land_where_kafka_puts_them() {
        // Java's hashes are 99162322, -1906497762, 1772899 and the least `int`.
        let keys = ["hello", "my-group", "😀", "polygenelubricants"];
        assert_eq!(keys.map(|key| partition_for(key, 50).unwrap()), [22, 12, 49, 0]);
    }
}
