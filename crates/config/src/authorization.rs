//! The values of the keys for authorization.

use super::field::{Field, reads_as};
use super::given::Given;
use super::problem::Warning;
use super::rule::{Kind, Rule};

pub const AUTHORIZER: Rule = Rule::Shaped {
    kind: Kind::String,
    allowed: "org.apache.kafka.metadata.authorizer.StandardAuthorizer, \
              kafka.security.authorizer.AclAuthorizer or empty",
    accepts: |text| {
        matches!(
            text,
            "" | "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
                | "kafka.security.authorizer.AclAuthorizer"
        )
    },
};

/// Their names, without `User:`.
#[derive(Clone, Debug, PartialEq)]
pub struct SuperUsers(Vec<String>);

impl SuperUsers {
    pub(super) const RULE: Rule = Rule::Shaped {
        kind: Kind::String,
        allowed: "a list of User:NAME with semicolons between them",
        accepts: reads_as::<Self>,
    };

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|user| user == name)
    }
}

impl Field for SuperUsers {
    fn read(text: &str) -> Option<Self> {
        let principals = text.split(';').map(str::trim).filter(|it| !it.is_empty());
        // Kafka would take a list with commas, or a trailing comment, for one name that nobody has.
        let is_one_name =
            |name: &&str| !name.is_empty() && !name.contains("User:") && !name.contains(" #");
        let names = principals.map(|it| it.strip_prefix("User:").filter(is_one_name));
        names.map(|name| name.map(str::to_owned)).collect::<Option<_>>().map(Self)
    }
}

/// Whoever sets these may believe that clients are restricted.
pub(super) fn warn_if_unused(given: &Given, warnings: &mut Vec<Warning>) {
    if given.get("authorizer.class.name").is_some_and(|entry| !entry.value.is_empty()) {
        return;
    }
    for key in ["super.users", "allow.everyone.if.no.acl.found"] {
        // `kring check-config` prints the default, and its output must load without a warning.
        let entry = given.get(key).filter(|entry| entry.value != "false");
        warnings.extend(entry.map(|entry| {
            entry.place.warning(format!(
                "{key} has no effect without authorizer.class.name: every client may do everything"
            ))
        }));
    }
}
