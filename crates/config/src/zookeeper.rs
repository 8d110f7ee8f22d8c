//! How a broker authenticates to ZooKeeper.

use kring_client::Secret;

use super::given::Given;
use super::problem::ConfigError;
use super::security::Security;
use super::table::Config;

const USER: &str = "kring.zookeeper.digest.user";
const PASSWORD: &str = "kring.zookeeper.digest.password";

pub const OPEN_TREE_ADVICE: &str = "set zookeeper.set.acl=true with kring.zookeeper.digest.user and \
     kring.zookeeper.digest.password, or with SASL or a certificate, or set zookeeper.set.acl=false \
     to accept an open tree";

impl Config {
    /// `USER:PASSWORD`, as ZooKeeper's digest scheme takes them.
    pub fn zookeeper_digest(&self) -> Option<Secret> {
        let (user, password) =
            (self.zookeeper_digest_user.as_ref()?, self.security().secret(PASSWORD)?);
        Some(Secret::new(format!("{user}:{}", password.expose())))
    }
}

pub fn check(given: &Given) -> Result<(), ConfigError> {
    let mut entries = given.scoped().map(|(_, entry)| entry);
    let password = entries.find(|it| it.key == PASSWORD && !it.secret.expose().is_empty());
    let set_acl = given.get("zookeeper.set.acl").filter(|entry| entry.value == "true");
    let user = given.get(USER);
    let Some(asking) = set_acl.or(user).or(password) else { return Ok(()) };
    match user.zip(password) {
        _ if given.get("zookeeper.connect").is_none() => {
            Err(asking.error("needs zookeeper.connect; without it there is no tree to secure"))
        }
        // SASL or a certificate may stand in for them, which is checked with those.
        None if user.or(password).is_none() => Ok(()),
        None => Err(asking.error(format!("needs both {USER} and {PASSWORD}"))),
        Some((user, _)) if user.value.contains(':') => Err(user.error("must not have a colon")),
        Some(_) => Ok(()),
    }
}

/// Credentials and access rules are kept in an open tree only where the operator says so.
pub fn check_exposure(given: &Given, security: &Security) -> Result<(), ConfigError> {
    let is_needed = security.has_scram() || given.get("authorizer.class.name").is_some();
    match given.get("zookeeper.connect") {
        Some(connect) if is_needed && given.get("zookeeper.set.acl").is_none() => Err(connect
            .error(format!(
                "names a tree for SCRAM credentials or ACLs, which every client of ZooKeeper could \
                 read and change: {OPEN_TREE_ADVICE}"
            ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_is_secured_with_both_a_user_and_a_password_or_not_at_all() {
        let load = |settings: &[&str]| {
            let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
            Config::load(None, &settings).map(|(config, _)| config).map_err(|it| it.to_string())
        };
        let (user, password) = (format!("{USER}=kring"), format!("{PASSWORD}=hunter2"));
        let all = [
            "broker.id=0",
            "zookeeper.connect=127.0.0.1:1",
            "zookeeper.set.acl=true",
            &user,
            &password,
        ];
        let config = load(&all).unwrap();
        assert_eq!(config.zookeeper_digest().unwrap().expose(), "kring:hunter2");
        assert!(!format!("{config:?}{}", config.to_properties()).contains("hunter2"));

        assert!(load(&all[..3]).unwrap_err().contains("needs both"));
        assert!(load(&all[..4]).unwrap_err().contains("needs both"));
        assert!(load(&all[2..]).unwrap_err().contains("needs zookeeper.connect"));
    }
}
