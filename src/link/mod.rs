//! Messages between the controller and the brokers.
pub fn is_link_key(_: i16) -> bool {
    false
}
