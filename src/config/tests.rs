use super::*;

#[test]
fn without_a_file_the_broker_keeps_to_loopback() {
    let config = Config::default();
    assert_eq!(config.listeners[0].to_string(), "PLAINTEXT://127.0.0.1:9092");
    assert_eq!(config.topic(&Overrides::new()), TopicConfig::default());
}
