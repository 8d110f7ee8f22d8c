//! Messages between the controller and the brokers.
