//! What is checked of a produced batch before it goes to the shard that owns its partition.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kring_config::{CompressionType, TimestampType, TopicConfig};
use kring_wire::{Batch, Codec, ProduceRules, Refusal, validate_produced};

use crate::api::{Context, is_internal};
use crate::shard::TopicView;

/// What inflates to more than this is validated on a worker thread, where it stalls nobody.
const INLINE_INFLATE_BYTES: usize = 2 << 20;
/// A batch larger than this that is compressed anew goes to a worker thread too.
const INLINE_RECOMPRESS_BYTES: usize = 64 << 10;
/// Above this level, so does a batch of any size.
const INLINE_LEVEL: i32 = 6;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;

pub fn refusal(error: ResponseError) -> Refusal {
    Refusal {
        error,
        message: String::new(),
        record_errors: Vec::new(),
        inflates_beyond_limit: false,
    }
}

pub async fn validate(
    context: &Context,
    topic: &TopicView,
    records: &Bytes,
    now_ms: i64,
) -> Result<Batch, Refusal> {
    if is_internal(&topic.topic.name) {
        return Err(refusal(ResponseError::InvalidTopicException));
    }
    let limit = context.shard.view().config.max_decompressed_batch_bytes;
    let rules = |inflate_limit| rules(&topic.config, context.version, inflate_limit, now_ms);
    let inline = rules(limit.min(INLINE_INFLATE_BYTES));
    let is_light = (inline.target_codec.is_none() || records.len() <= INLINE_RECOMPRESS_BYTES)
        && inline.target_level.is_none_or(|level| level <= INLINE_LEVEL);
    let batch = match is_light.then(|| validate_produced(records.clone(), &inline)) {
        Some(Ok(batch)) => batch,
        Some(Err(refusal)) if !refusal.inflates_beyond_limit => return Err(refusal),
        _ => {
            let (rules, records) = (rules(limit), records.clone());
            kring_runtime::boxed(|| {
                context.shard.compute(move || validate_produced(records, &rules))
            })
            .await?
        }
    };
    if batch.header.size > topic.config.segment_bytes as usize {
        return Err(refusal(ResponseError::RecordListTooLarge));
    }
    Ok(batch)
}

fn rules(config: &TopicConfig, version: i16, inflate_limit: usize, now_ms: i64) -> ProduceRules {
    ProduceRules {
        max_batch_bytes: config.max_message_bytes as usize,
        inflate_limit,
        require_keys: config.cleanup_policy.compact,
        log_append_time: config.message_timestamp_type == TimestampType::LogAppendTime,
        now_ms,
        timestamp_before_max_ms: config.message_timestamp_before_max_ms,
        timestamp_after_max_ms: config.message_timestamp_after_max_ms,
        allow_zstd: version >= FIRST_VERSION_WITH_ZSTD,
        target_codec: match config.compression_type {
            CompressionType::Producer => None,
            CompressionType::Uncompressed => Some(Codec::None),
            CompressionType::Gzip => Some(Codec::Gzip),
            CompressionType::Snappy => Some(Codec::Snappy),
            CompressionType::Lz4 => Some(Codec::Lz4),
            CompressionType::Zstd => Some(Codec::Zstd),
        },
        target_level: match config.compression_type {
            CompressionType::Gzip => Some(config.compression_gzip_level),
            CompressionType::Zstd => Some(config.compression_zstd_level),
            _ => None,
        },
    }
}
