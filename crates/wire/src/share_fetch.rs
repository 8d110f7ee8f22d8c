//! The response to ShareFetch, framed around records that are sent from elsewhere.

use bytes::BytesMut;
use kafka_protocol::messages::ShareFetchResponse;
use kafka_protocol::protocol::StrBytes;

use super::writer::Writer;
use super::{EncodeError, RequestHead};

/// Leaves the records out. `record_bytes` gives each partition's size of them in turn, and `gaps`
/// gets the positions in the buffer at which they belong.
pub fn write_share_fetch(
    buffer: &mut BytesMut,
    head: RequestHead,
    response: &ShareFetchResponse,
    mut record_bytes: impl Iterator<Item = usize>,
    gaps: &mut Vec<usize>,
) -> Result<(), EncodeError> {
    let (mut writer, mut spliced_bytes) = (Writer::begin(buffer, head, true), 0);
    writer.put(response.throttle_time_ms.to_be_bytes());
    write_error(&mut writer, response.error_code, response.error_message.as_ref())?;
    writer.put(response.acquisition_lock_timeout_ms.to_be_bytes());
    writer.length(response.responses.len())?;
    for topic in &response.responses {
        writer.put(topic.topic_id.into_bytes());
        writer.length(topic.partitions.len())?;
        for (data, bytes) in topic.partitions.iter().zip(&mut record_bytes) {
            writer.put(data.partition_index.to_be_bytes());
            write_error(&mut writer, data.error_code, data.error_message.as_ref())?;
            write_error(
                &mut writer,
                data.acknowledge_error_code,
                data.acknowledge_error_message.as_ref(),
            )?;
            writer.structure(&data.current_leader)?;
            writer.length(bytes)?;
            gaps.push(writer.buffer.len());
            spliced_bytes += bytes;
            writer.array(&data.acquired_records)?;
            writer.tag_count(0);
        }
        writer.tag_count(0);
    }
    writer.array(&response.node_endpoints)?;
    writer.tag_count(0);
    writer.finish(spliced_bytes).map(drop)
}

fn write_error(
    writer: &mut Writer<'_>,
    code: i16,
    message: Option<&StrBytes>,
) -> Result<(), EncodeError> {
    writer.put(code.to_be_bytes());
    match message {
        Some(message) => {
            writer.length(message.len())?;
            writer.buffer.extend_from_slice(message.as_bytes());
        }
        None => writer.null_string(),
    }
    Ok(())
}
