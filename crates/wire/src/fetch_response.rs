//! Frames a Fetch response around records that are sent from elsewhere. `kafka-protocol` would copy them.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::protocol::{Encodable, Message};

use super::frame::{self, EncodeError};
use super::varint;

const FIRST_FLEXIBLE_VERSION: i16 = 12;

/// Encodes all of `response` but its `records` fields. `record_lengths` has one entry per partition,
/// in order, and so has the returned list of positions in the frame at which the records belong.
/// The length prefix counts the records. Fields that `version` lacks are left out.
pub fn encode_fetch_response(
    correlation_id: i32,
    version: i16,
    response: &FetchResponse,
    record_lengths: &[usize],
) -> Result<(Bytes, Vec<usize>), EncodeError> {
    if !(FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max).contains(&version) {
        return Err(EncodeError::invalid(format_args!("Fetch has no version {version}")));
    }
    let partitions: usize = response.responses.iter().map(|topic| topic.partitions.len()).sum();
    if partitions != record_lengths.len() {
        return Err(EncodeError::invalid("each partition needs exactly one record length"));
    }
    let names: usize = response.responses.iter().map(|topic| topic.topic.len()).sum();
    let usual_bytes = 16 + names + 20 * response.responses.len() + 42 * partitions;
    let mut writer = Writer {
        frame: frame::start_response::<FetchResponse>(correlation_id, version, usual_bytes),
        version,
        record_lengths,
        positions: Vec::with_capacity(partitions),
    };
    writer.response(response)?;
    let record_bytes = record_lengths.iter().fold(0, |sum, &length| length.saturating_add(sum));
    Ok((frame::finish(writer.frame, record_bytes)?, writer.positions))
}

struct Writer<'a> {
    frame: Vec<u8>,
    version: i16,
    record_lengths: &'a [usize],
    positions: Vec<usize>,
}

impl Writer<'_> {
    fn response(&mut self, response: &FetchResponse) -> Result<(), EncodeError> {
        self.frame.put_i32(response.throttle_time_ms);
        if self.version >= 7 {
            self.frame.put_i16(response.error_code);
            self.frame.put_i32(response.session_id);
        }
        self.length(response.responses.len())?;
        response.responses.iter().try_for_each(|topic| self.topic(topic))?;
        let endpoints = &response.node_endpoints;
        let has_endpoints = self.version >= 16 && !endpoints.is_empty();
        self.tagged_fields(usize::from(has_endpoints), &response.unknown_tagged_fields, |writer| {
            if has_endpoints {
                writer.tagged(0, |writer| writer.array(endpoints))?;
            }
            Ok(())
        })
    }

    fn topic(&mut self, topic: &FetchableTopicResponse) -> Result<(), EncodeError> {
        if self.version >= 13 {
            self.frame.put_slice(topic.topic_id.as_bytes());
        } else {
            self.string(&topic.topic)?;
        }
        self.length(topic.partitions.len())?;
        topic.partitions.iter().try_for_each(|partition| self.partition(partition))?;
        self.tagged_fields(0, &topic.unknown_tagged_fields, |_| Ok(()))
    }

    fn partition(&mut self, partition: &PartitionData) -> Result<(), EncodeError> {
        self.frame.put_i32(partition.partition_index);
        self.frame.put_i16(partition.error_code);
        self.frame.put_i64(partition.high_watermark);
        self.frame.put_i64(partition.last_stable_offset);
        if self.version >= 5 {
            self.frame.put_i64(partition.log_start_offset);
        }
        match &partition.aborted_transactions {
            Some(aborted) => self.array(aborted)?,
            None if self.is_flexible() => self.frame.put_u8(0),
            None => self.frame.put_i32(-1),
        }
        if self.version >= 11 {
            self.frame.put_i32(partition.preferred_read_replica.0);
        }
        self.length(self.record_lengths[self.positions.len()])?;
        self.positions.push(self.frame.len());
        self.partition_tags(partition)
    }

    fn partition_tags(&mut self, partition: &PartitionData) -> Result<(), EncodeError> {
        let diverging = unless_default(&partition.diverging_epoch);
        let leader = unless_default(&partition.current_leader);
        let snapshot = unless_default(&partition.snapshot_id);
        let known = diverging.iter().len() + leader.iter().len() + snapshot.iter().len();
        self.tagged_fields(known, &partition.unknown_tagged_fields, |writer| {
            writer.tagged_structure(0, diverging)?;
            writer.tagged_structure(1, leader)?;
            writer.tagged_structure(2, snapshot)
        })
    }

    fn is_flexible(&self) -> bool {
        self.version >= FIRST_FLEXIBLE_VERSION
    }

    /// Of an array or of bytes.
    fn length(&mut self, length: usize) -> Result<(), EncodeError> {
        let length = i32::try_from(length).map_err(|_| EncodeError::TooLarge)?;
        if self.is_flexible() {
            varint::put_unsigned(&mut self.frame, length as u64 + 1);
        } else {
            self.frame.put_i32(length);
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> Result<(), EncodeError> {
        if self.is_flexible() {
            self.length(text.len())?;
        } else {
            self.frame.put_i16(text.len().try_into().map_err(EncodeError::invalid)?);
        }
        self.frame.put_slice(text.as_bytes());
        Ok(())
    }

    fn structure(&mut self, value: &impl Encodable) -> Result<(), EncodeError> {
        value.encode(&mut self.frame, self.version).map_err(EncodeError::invalid)
    }

    fn array(&mut self, values: &[impl Encodable]) -> Result<(), EncodeError> {
        self.length(values.len())?;
        values.iter().try_for_each(|value| self.structure(value))
    }

    fn tagged_fields(
        &mut self,
        known: usize,
        unknown: &BTreeMap<i32, Bytes>,
        write_known: impl FnOnce(&mut Self) -> Result<(), EncodeError>,
    ) -> Result<(), EncodeError> {
        if !self.is_flexible() {
            return Ok(());
        }
        varint::put_unsigned(&mut self.frame, (known + unknown.len()) as u64);
        write_known(self)?;
        for (&tag, value) in unknown {
            self.tag(tag as u32, value);
        }
        Ok(())
    }

    fn tagged_structure(
        &mut self,
        tag: u32,
        value: Option<&impl Encodable>,
    ) -> Result<(), EncodeError> {
        value.map_or(Ok(()), |value| self.tagged(tag, |writer| writer.structure(value)))
    }

    fn tagged(
        &mut self,
        tag: u32,
        write: impl FnOnce(&mut Self) -> Result<(), EncodeError>,
    ) -> Result<(), EncodeError> {
        let start = self.frame.len();
        write(self)?;
        let value = self.frame.split_off(start);
        self.tag(tag, &value);
        Ok(())
    }

    fn tag(&mut self, tag: u32, value: &[u8]) {
        varint::put_unsigned(&mut self.frame, tag.into());
        varint::put_unsigned(&mut self.frame, value.len() as u64);
        self.frame.put_slice(value);
    }
}

fn unless_default<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}
