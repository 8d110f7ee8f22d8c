//! Record batches and their codecs. The input is a byte of flags, the topic's codec, and a batch.

use std::io::{self, Read, Write};

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use kring_wire::ids::{ProducerEpoch, ProducerId};
use kring_wire::{
    BATCH_HEADER_BYTES, Batch, BatchBuilder, BatchHeader, Codec, Marker, ProduceRules, RecordView,
    validate_produced,
};

use super::{samples, within};

/// Sets the length and the checksum, which the fuzzer could not find by itself.
const SEAL: u8 = 1;
/// Takes the body for plain records and compresses it, so that damage reaches the records.
const COMPRESS: u8 = 1 << 1;
const REQUIRE_KEYS: u8 = 1 << 2;
const LOG_APPEND_TIME: u8 = 1 << 3;
const CHECK_TIMES: u8 = 1 << 4;
const KEEP_CODEC: u8 = 0xff;

const INFLATE_LIMIT: usize = 128 << 10;
/// A rewritten record may have longer deltas.
const REWRITTEN_LIMIT: usize = 4 * INFLATE_LIMIT;
/// The inflated records, a copy of them, a compressor's tables, and the messages of a refusal.
const MAX_WORKING_BYTES: usize = 2 << 20;
const NOW_MS: i64 = 1_700_000_000_000;
const XERIAL: &[u8] = b"\x82SNAPPY\0";

/// A record's offset, its time, and its key, value and headers.
type Record = (i64, i64, Vec<Option<Vec<u8>>>);

pub fn check(input: &[u8]) -> bool {
    let &[flags, target_codec, ref sent @ ..] = input else { return false };
    let mut sent = sent.to_vec();
    if flags & SEAL != 0 {
        seal(&mut sent);
    }
    if flags & COMPRESS != 0 {
        sent = compress(&sent).unwrap_or(sent);
    }
    let span_ms = if flags & CHECK_TIMES != 0 { 1000 } else { i64::MAX };
    let rules = ProduceRules {
        max_batch_bytes: 1 << 20,
        inflate_limit: INFLATE_LIMIT,
        require_keys: flags & REQUIRE_KEYS != 0,
        log_append_time: flags & LOG_APPEND_TIME != 0,
        now_ms: NOW_MS,
        timestamp_before_max_ms: span_ms,
        timestamp_after_max_ms: span_ms,
        allow_zstd: true,
        target_codec: Codec::ALL.get(usize::from(target_codec)).copied(),
        target_level: None,
    };
    let sent = Bytes::from(sent);
    let from_client = check_produced(&sent, &rules);
    from_client | check_stored(&sent)
}

/// Makes the length and the checksum of a batch agree with its bytes.
pub(super) fn seal(batch: &mut [u8]) {
    if batch.len() >= BATCH_HEADER_BYTES {
        let (length, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
        (&mut batch[8..]).put_u32(length);
        (&mut batch[17..]).put_u32(checksum);
    }
}

fn compress(sent: &[u8]) -> Option<Vec<u8>> {
    let mut header = BatchHeader::parse(sent).ok()?;
    let codec = header.codec().ok()?;
    header.attributes &= !(codec as i16);
    let plain = Batch { header, body: Bytes::copy_from_slice(&sent[BATCH_HEADER_BYTES..]) };
    Some(plain.recompress(codec, usize::MAX).ok()?.to_bytes().into())
}

/// What a leader accepts from a client is whole, says what was sent, and can be read by consumers.
fn check_produced(sent: &Bytes, rules: &ProduceRules) -> bool {
    let verdict = within(MAX_WORKING_BYTES, || validate_produced(sent.clone(), rules));
    let Ok(stored) = verdict else { return false };
    let kept = read_back(&stored);
    let header = stored.header;
    assert!(kept.iter().map(|record| record.0).eq(0..header.next_offset().0));
    assert_eq!(header.max_timestamp, kept.iter().map(|record| record.1).fold(-1, i64::max));
    assert!(!header.is_control() && header.delete_horizon().is_none());
    assert!(rules.target_codec.is_none_or(|codec| header.codec() == Ok(codec)));
    assert!(!rules.require_keys || kept.iter().all(|record| record.2[0].is_some()));

    let original = Batch::split_from(&mut sent.clone()).unwrap().unwrap();
    let given = records(&original, INFLATE_LIMIT).unwrap();
    assert!(given.iter().map(|record| &record.2).eq(kept.iter().map(|record| &record.2)));
    if !rules.log_append_time && !original.header.is_log_append_time() {
        assert!(given.iter().map(|record| record.1).eq(kept.iter().map(|record| record.1)));
    }

    let plain = stored.recompress(Codec::None, REWRITTEN_LIMIT).unwrap().body;
    let consumed = inflate_as_a_consumer(header.codec().unwrap(), &stored.body);
    assert!(consumed.expect("a consumer can inflate it") == plain, "a consumer reads other bytes");
    true
}

/// What a follower or recovery accepts keeps its records through each rewriting by compaction.
fn check_stored(sent: &Bytes) -> bool {
    let mut rest = sent.clone();
    let Ok(Some(batch)) = within(1024, || Batch::split_from(&mut rest)) else {
        assert_eq!(rest.len(), sent.len(), "only success may consume anything");
        return false;
    };
    assert_eq!([batch.to_bytes(), rest].concat(), *sent);
    assert!(batch.marker().is_none() || batch.header.is_control());
    drop(within(MAX_WORKING_BYTES, || batch.records(INFLATE_LIMIT)));
    let Some(mut all) = records(&batch, INFLATE_LIMIT) else { return false };

    let dated = batch.with_delete_horizon(NOW_MS, INFLATE_LIMIT).unwrap();
    assert_eq!(dated.header.delete_horizon(), Some(NOW_MS));
    assert_eq!(read_back(&dated), all);

    let thinned = batch.retain(INFLATE_LIMIT, |record| record.offset.0 % 2 == 1).unwrap();
    all.retain(|record| record.0 % 2 == 1);
    assert_eq!(read_back(&thinned), all);
    assert_eq!(thinned.header.last_offset(), batch.header.last_offset());
    true
}

fn read_back(batch: &Batch) -> Vec<Record> {
    assert_eq!(Batch::split_from(&mut batch.to_bytes()), Ok(Some(batch.clone())));
    records(batch, REWRITTEN_LIMIT).expect("the broker reads what it writes")
}

fn records(batch: &Batch, inflate_limit: usize) -> Option<Vec<Record>> {
    let owned = |record: RecordView| {
        let headers = record.headers.flat_map(|(key, value)| [Some(key), value]);
        let fields = [record.key, record.value].into_iter().chain(headers);
        (record.offset.0, record.timestamp, fields.map(|field| field.map(Vec::from)).collect())
    };
    let records = batch.records(inflate_limit).ok()?;
    records.iter().map(|record| record.ok().map(owned)).collect()
}

/// With each library's own reader of streams, where the broker has one of its own.
fn inflate_as_a_consumer(codec: Codec, mut body: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    match codec {
        Codec::None => plain.extend(body),
        Codec::Gzip => drop(flate2::bufread::MultiGzDecoder::new(body).read_to_end(&mut plain)?),
        Codec::Zstd => zstd::stream::copy_decode(body, &mut plain)?,
        Codec::Lz4 => {
            // This reader pauses at an empty block.
            let mut reader = lz4_flex::frame::FrameDecoder::new(body);
            while !reader.get_ref().is_empty() {
                reader.read_to_end(&mut plain)?;
            }
        }
        Codec::Snappy if !body.starts_with(XERIAL) => {
            plain = snap::raw::Decoder::new().decompress_vec(body)?;
        }
        Codec::Snappy => {
            while let Some((&length, rest)) = body.split_first_chunk() {
                if body.starts_with(XERIAL) {
                    body = &body[XERIAL.len() + 8..];
                    continue;
                }
                let block;
                (block, body) = rest.split_at(u32::from_be_bytes(length) as usize);
                plain.extend(snap::raw::Decoder::new().decompress_vec(block)?);
            }
        }
    }
    Ok(plain)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |flags: u8, target_codec: u8, header: BatchHeader, body: &[u8]| {
        seeds.push([&[SEAL | flags, target_codec][..], &header.encode(), body].concat());
    };
    let marker = Marker { committed: true, coordinator_epoch: 3 };
    let marker = Batch::marker_for(ProducerId(7), ProducerEpoch(1), marker, NOW_MS);
    add(0, KEEP_CODEC, marker.header, &marker.body);

    // The second is longer than the smallest window of zstd.
    for plain in [sample(12), sample(700)] {
        for codec in Codec::ALL {
            let Batch { header, body } = plain.recompress(codec, INFLATE_LIMIT).unwrap();
            add(CHECK_TIMES, KEEP_CODEC, header, &body);
            add(COMPRESS, KEEP_CODEC, header, &plain.body);
            add(0, KEEP_CODEC, header, &in_another_form(codec, &plain.body).unwrap());
            add(REQUIRE_KEYS | LOG_APPEND_TIME, codec as u8, plain.header, &plain.body);
        }
    }
    // One record, with neither key nor value, and with the header `h: v`.
    let header = BatchHeader { record_count: 1, last_offset_delta: 0, ..sample(0).header };
    add(0, KEEP_CODEC, header, &[20, 0, 0, 0, 1, 1, 2, 2, b'h', 2, b'v']);
    seeds
}

fn sample(value_bytes: usize) -> Batch {
    let mut builder = BatchBuilder::new().producer(ProducerId(7), ProducerEpoch(1), 0);
    let rng = &mut Rng::with_seed(3);
    for age_ms in [2, 0, 1] {
        builder.push(NOW_MS - age_ms, Some(b"key"), Some(&samples::text(rng, value_bytes)));
    }
    builder.finish()
}

/// As other clients write it, with the optional parts that the broker's own streams lack.
fn in_another_form(codec: Codec, plain: &[u8]) -> io::Result<Vec<u8>> {
    let (front, back) = plain.split_at(plain.len() / 8);
    let mut stream = Vec::new();
    match codec {
        Codec::None => stream.extend(plain),
        Codec::Snappy => stream = snap::raw::Encoder::new().compress_vec(plain)?,
        Codec::Zstd => {
            zstd::stream::copy_encode(front, &mut stream, 1)?;
            zstd::stream::copy_encode(back, &mut stream, -100)?;
        }
        Codec::Gzip => {
            for member in [front, back] {
                let builder = flate2::GzBuilder::new().extra([1]).filename("f").comment("c");
                builder.write(&mut stream, flate2::Compression::none()).write_all(member)?;
            }
        }
        Codec::Lz4 => {
            let frame = lz4_flex::frame::FrameInfo::new()
                .block_checksums(true)
                .content_checksum(true)
                .content_size(Some(plain.len() as u64));
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, &mut stream);
            encoder.write_all(plain)?;
            encoder.finish()?;
        }
    }
    Ok(stream)
}
