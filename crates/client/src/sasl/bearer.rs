//! The messages of OAUTHBEARER (RFC 7628), within the grammar that Kafka takes.

/// It ends each part of the first message, and alone it acknowledges a refusal.
pub const SEPARATOR: &str = "\x01";
const AUTHORIZATION: &str = "auth";

pub struct Request<'a> {
    pub acting_as: Option<&'a str>,
    pub token: &'a str,
}

pub fn write(token: &str, extensions: &[(String, String)]) -> String {
    let extensions = extensions.iter().map(|(name, value)| format!("{name}={value}{SEPARATOR}"));
    let extensions: String = extensions.collect();
    format!("n,,{SEPARATOR}{AUTHORIZATION}=Bearer {token}{SEPARATOR}{extensions}{SEPARATOR}")
}

/// Extensions are checked and dropped, since only a Java plug-in could read them.
pub fn read(message: &[u8]) -> Option<Request<'_>> {
    let (role, pairs) = str::from_utf8(message).ok()?.strip_prefix("n,")?.split_once(',')?;
    let acting_as = match role {
        "" => None,
        role => Some(role.strip_prefix("a=").filter(|name| !name.is_empty())?),
    };
    let mut authorization = None;
    for pair in pairs.strip_prefix(SEPARATOR)?.strip_suffix("\x01\x01")?.split(SEPARATOR) {
        match pair.split_once('=')? {
            (AUTHORIZATION, value) => authorization = Some(value),
            (name, value) => is_extension(name, value).then_some(())?,
        }
    }
    let (scheme, token) = authorization?.split_once(' ')?;
    let token = token.trim_start_matches(' ');
    (scheme.eq_ignore_ascii_case("bearer") && is_token(token))
        .then_some(Request { acting_as, token })
}

pub fn is_token(text: &str) -> bool {
    let text = text.trim_end_matches('=');
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_~+/.".contains(it))
}

pub fn is_extension(name: &str, value: &str) -> bool {
    !name.is_empty()
        && name != AUTHORIZATION
        && name.chars().all(|it| it.is_ascii_alphabetic())
        && !value.is_empty()
        && value.chars().all(|it| it.is_ascii_graphic() || " \t\r\n".contains(it))
}
