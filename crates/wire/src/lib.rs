//! Kafka's wire format: frames, guarded decoding, record batches and their compression.

mod batch;
mod bootstrap;
mod builder;
mod compression;
mod epochs;
mod fetch;
mod frame;
mod guard;
mod header;
pub mod ids;
mod produce;
mod reader;
mod record;
mod rewrite;
mod share_fetch;
#[cfg(test)]
mod tests;
mod validation;
mod varint;
mod writer;

pub use batch::{Batch, BatchError, Marker};
pub use bootstrap::{Bootstrap, BootstrapUser, GROUP_VERSION, TRANSACTION_VERSION};
pub use builder::BatchBuilder;
pub use compression::{Codec, inflate};
pub use epochs::Epochs;
pub use fetch::{FetchFields, FetchResponseWriter, read_fetch};
pub use frame::{
    EncodeError, RequestHead, decode_request, decode_response, encode_request, encode_response,
};
pub use guard::{DecodeError, MAX_ARRAY_ELEMENTS, MAX_MESSAGE_FIELDS, decode};
pub use header::{BATCH_HEADER_BYTES, BatchHeader};
pub use produce::{Appended, ProduceFields, ProduceResponseWriter, read_produce};
pub use reader::NamedTopic;
pub use record::{RecordHeaders, RecordIter, RecordView, Records};
pub use share_fetch::write_share_fetch;
pub use validation::{MAX_RECORD_ERRORS, ProduceRules, Refusal, validate_produced};
