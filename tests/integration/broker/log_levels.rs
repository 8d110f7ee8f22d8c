//! What a change of a logger's level does to the log.

use crate::conformance::steps::{SET, alter_request};
use crate::harness::Broker;

const LOGGERS: i8 = 8;

#[test]
fn requests_are_logged_only_while_their_logger_is_at_debug() {
    let broker = Broker::start(&["kring.slow.request.ms=600000"]);
    let mut connection = broker.connect();
    let mut lines_after = |logger, level| {
        let request = alter_request(LOGGERS, "1", &[(SET, logger, Some(level))]);
        assert_eq!(connection.call(1, &request).responses[0].error_code, 0);
        connection.try_metadata(&[]).unwrap();
        broker.log().matches("Metadata").count()
    };
    assert_eq!(lines_after("kafka.log", "DEBUG"), 0);
    assert_eq!(lines_after("root", "DEBUG"), 1);
    assert_eq!(lines_after("kafka.request.logger", "WARN"), 1);
}
