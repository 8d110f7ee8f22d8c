//! Start-up, shutdown, listeners and connections.
