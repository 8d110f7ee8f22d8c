//! A topic's name becomes a directory and a ZooKeeper node, so it is one plain path component.

pub(super) const MAX_NAME_BYTES: usize = 249;

/// The error is the message of an INVALID_TOPIC_EXCEPTION.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fault = match name {
        "" => "the empty string is not allowed".into(),
        "." | ".." => format!("'{name}' is not allowed"),
        _ if name.len() > MAX_NAME_BYTES => {
            format!("the name is longer than the max allowed length {MAX_NAME_BYTES}")
        }
        _ if !name.bytes().all(allowed) => format!(
            "'{name}' contains one or more characters other than ASCII alphanumerics, \
             '.', '_' and '-'"
        ),
        _ => return Ok(()),
    };
    Err(format!("Topic name is invalid: {fault}"))
}
