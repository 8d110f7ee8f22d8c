//! The parts of OpenTelemetry's `metrics.proto` that are read.
//!
//! A list of messages is declared as a list of bytes, which is the same on the wire. So they are
//! decoded one at a time, and a push of empty ones takes about twenty times its size, while it is read.

use bytes::Bytes;
use prost::{Message, Oneof};

pub const CUMULATIVE: i32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct MetricsData {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub resource_metrics: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceMetrics {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub scope_metrics: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    /// Each is a [`KeyValue`].
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub attributes: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ScopeMetrics {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub metrics: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Absent for histograms and summaries.
    #[prost(oneof = "Data", tags = "5, 7")]
    pub data: Option<Data>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Data {
    #[prost(message, tag = "5")]
    Gauge(Points),
    #[prost(message, tag = "7")]
    Sum(Points),
}

/// A gauge has only the first field.
#[derive(Clone, PartialEq, Message)]
pub struct Points {
    /// Each is a [`NumberDataPoint`].
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub data_points: Vec<Bytes>,
    #[prost(int32, tag = "2")]
    pub aggregation_temporality: i32,
    #[prost(bool, tag = "3")]
    pub is_monotonic: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct NumberDataPoint {
    #[prost(oneof = "Number", tags = "4, 6")]
    pub value: Option<Number>,
    /// Each is a [`KeyValue`].
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub attributes: Vec<Bytes>,
}

#[derive(Clone, Copy, PartialEq, Oneof)]
pub enum Number {
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(sfixed64, tag = "6")]
    Int(i64),
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<AnyValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AnyValue {
    /// Absent for lists, maps and bytes.
    #[prost(oneof = "Scalar", tags = "1, 2, 3, 4")]
    pub scalar: Option<Scalar>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Scalar {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(double, tag = "4")]
    Double(f64),
}
