use std::io::Write;

use allocation_counter::measure;
use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::samples;
use crate::compression::{deflate, inflate};
use crate::{BatchError, Codec};

const COMPRESSING: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn inflated(codec: Codec, input: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    inflate(codec, input, limit).map(|output| output.as_bytes().to_vec())
}

fn is_invalid(codec: Codec, input: &[u8]) -> bool {
    matches!(inflate(codec, input, 1 << 20), Err(BatchError::Compression { .. }))
}

fn lz4(frame: FrameInfo, input: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(input).unwrap();
    encoder.finish().unwrap()
}

/// Without a content size, as Java clients write it.
fn streamed_zstd(window_log: u32, input: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
    encoder.include_contentsize(false).unwrap();
    encoder.write_all(input).unwrap();
    let mut frame = encoder.finish().unwrap();
    frame[5] = (window_log as u8 - 10) << 3;
    frame
}

/// `input` in every form that clients send.
fn forms(input: &[u8]) -> Vec<(Codec, Vec<u8>)> {
    let (front, back) = input.split_at(input.len() / 2);
    let joined = |codec| {
        (codec, [deflate(codec, None, front.into()), deflate(codec, None, back.into())].concat())
    };
    let named = flate2::GzBuilder::new().filename("name").comment("comment").extra([1, 2, 3]);
    let mut named = named.write(Vec::new(), flate2::Compression::fast());
    named.write_all(input).unwrap();
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true);
    let checked = checked.content_size(Some(input.len() as u64)).block_size(BlockSize::Max4MB);
    let mut forms = COMPRESSING.map(|codec| (codec, deflate(codec, None, input.into()))).to_vec();
    forms.extend([Codec::Gzip, Codec::Snappy, Codec::Zstd].map(joined));
    forms.extend([
        (Codec::Gzip, named.finish().unwrap()),
        (Codec::Snappy, snap::raw::Encoder::new().compress_vec(input).unwrap()),
        (Codec::Lz4, lz4(checked, input)),
        (Codec::Zstd, streamed_zstd(27, input)),
    ]);
    forms
}

#[test]
fn every_form_inflates_up_to_exactly_the_limit() {
    let rng = &mut Rng::with_seed(1);
    let noise = (0..70_000).map(|_| rng.u8(..)).collect();
    let texts = [1, 15, 16, 100, 65_536, 200_000].map(|length| samples::text(rng, length));
    for input in texts.into_iter().chain([noise, vec![0; 3 << 20]]) {
        for (codec, stream) in forms(&input) {
            let length = input.len();
            assert!(inflated(codec, &stream, length).unwrap() == input, "{codec} {length}");
            assert!(inflated(codec, &stream, usize::MAX).unwrap() == input, "{codec} {length}");
            for limit in [0, length / 2, length - 1] {
                let refusal = inflate(codec, &stream, limit).err();
                assert_eq!(refusal, Some(BatchError::InflatesBeyond(limit)), "{codec} {length}");
            }
        }
    }
}

#[test]
fn a_bomb_allocates_no_more_than_the_limit_and_a_warm_thread_nothing() {
    for (codec, stream) in forms(&vec![0; 6 << 20]) {
        let refuse = |limit| measure(|| assert!(inflate(codec, &stream, limit).is_err()));
        assert!(refuse(2 << 20).bytes_max < (2 << 20) + (64 << 10), "{codec}");
        assert_eq!(refuse(2 << 20).count_total, 0, "{codec}");
        assert_eq!(refuse(5 << 20).bytes_max, 5 << 20, "{codec}");
    }
}

#[test]
fn a_stream_that_is_cut_short_or_has_a_tail_never_passes_for_whole() {
    let input = samples::text(&mut Rng::with_seed(1), 300);
    for (codec, stream) in forms(&input) {
        for length in 0..stream.len() {
            assert_ne!(inflated(codec, &stream[..length], 1_000).as_ref(), Ok(&input), "{codec}");
        }
        assert!(is_invalid(codec, &[&stream[..], b"tail"].concat()), "{codec}");
    }
}

#[test]
fn streams_that_consumers_could_not_read_are_refused() {
    let input = samples::text(&mut Rng::with_seed(1), 300);
    let flipped = |mut stream: Vec<u8>, index: isize| {
        let index = index.rem_euclid(stream.len() as isize) as usize;
        stream[index] ^= 1;
        stream
    };
    let frame = FrameInfo::new;
    assert!(is_invalid(Codec::Lz4, &lz4(frame().block_mode(BlockMode::Linked), &input)));
    assert!(is_invalid(Codec::Lz4, &flipped(lz4(frame(), &input), 6)));
    assert!(is_invalid(Codec::Lz4, &flipped(lz4(frame().content_checksum(true), &input), -1)));
    assert!(is_invalid(Codec::Lz4, &flipped(lz4(frame().block_checksums(true), &input), -5)));
    assert!(is_invalid(Codec::Gzip, &flipped(deflate(Codec::Gzip, None, input.clone()), -1)));
    assert!(is_invalid(Codec::Gzip, &flipped(deflate(Codec::Gzip, None, input.clone()), -5)));
    assert!(is_invalid(Codec::Zstd, &streamed_zstd(28, &input)));
    assert!(is_invalid(Codec::Snappy, &[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]));
}
