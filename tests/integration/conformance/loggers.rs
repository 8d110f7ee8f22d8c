//! The levels of a broker's loggers.

use super::*;

const LOGGERS: i8 = 8;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const FROM_LOGGER: i8 = 6;
const LOGGER: &str = "kafka.request.logger";

fn alter(node: &str, change: (i8, &str, Option<&str>), validate_only: bool) -> Outcome<()> {
    let request = alter_request(LOGGERS, node, &[change]).with_validate_only(validate_only);
    outcome(call(&request).responses[0].error_code, ())
}

fn level(logger: &str) -> String {
    let request = describe_request(LOGGERS, &broker_id().to_string(), Some(&[logger]));
    let config = call(&request).results.remove(0).configs.remove(0);
    assert_eq!((config.config_source, config.read_only), (FROM_LOGGER, false));
    config.value.unwrap().to_string()
}

#[test]
fn a_level_is_set_at_once_and_follows_the_root_again_when_it_is_deleted() {
    let node = broker_id().to_string();
    assert_eq!(alter(&node, (SET, LOGGER, Some("FATAL")), false), Ok(()));
    assert_eq!(alter(&node, (SET, LOGGER, Some("TRACE")), true), Ok(()));
    assert_eq!(level(LOGGER), "FATAL");
    assert_eq!(alter(&node, (DELETE, LOGGER, None), false), Ok(()));
    assert_eq!(level(LOGGER), level("root"));
}

#[test]
fn what_is_no_logger_no_level_or_not_this_node_is_refused() {
    let node = broker_id().to_string();
    let rows = [
        ("an unknown logger", (&*node, (SET, "no.such.logger", Some("INFO"))), Err(InvalidConfig)),
        ("a level in lower case", (&*node, (SET, LOGGER, Some("info"))), Err(InvalidConfig)),
        ("the root without a level", (&*node, (DELETE, "root", None)), Err(InvalidRequest)),
        ("appending", (&*node, (APPEND, LOGGER, Some("INFO"))), Err(InvalidRequest)),
        ("another node", ("777", (SET, LOGGER, Some("INFO"))), Err(InvalidRequest)),
        ("no node", ("", (SET, LOGGER, Some("INFO"))), Err(InvalidRequest)),
    ];
    check_table(rows, |(node, change)| alter(node, change, false));
    for node in ["777", ""] {
        let described = call(&describe_request(LOGGERS, node, None)).results.remove(0);
        assert_eq!(described.error_code.err(), Some(InvalidRequest));
    }
}

#[test]
fn each_broker_is_listed_with_its_loggers() {
    let request = ListConfigResourcesRequest::default().with_resource_types(vec![LOGGERS]);
    let listed = target().connect().call(1, &request).config_resources;
    assert!(listed.iter().map(|it| it.resource_name.to_string()).eq([broker_id().to_string()]));
}
