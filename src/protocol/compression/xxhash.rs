//! The 32-bit xxHash with seed zero, which is LZ4's checksum.

const PRIMES: [u32; 5] = [0x9e37_79b1, 0x85eb_ca77, 0xc2b2_ae3d, 0x27d4_eb2f, 0x1656_67b1];

pub fn hash(data: &[u8]) -> u32 {
    let [first, second, third, fourth, fifth] = PRIMES;
    let mix = |state: u32, input: u32, before: u32, rotation: u32, after: u32| {
        state.wrapping_add(input.wrapping_mul(before)).rotate_left(rotation).wrapping_mul(after)
    };
    let (words, bytes) = data.as_chunks::<4>();
    let (stripes, words) = words.as_chunks::<4>();
    let mut lanes = [first.wrapping_add(second), second, 0, first.wrapping_neg()];
    for stripe in stripes {
        for (lane, word) in lanes.iter_mut().zip(stripe) {
            *lane = mix(*lane, u32::from_le_bytes(*word), second, 13, first);
        }
    }
    let rotated = lanes.into_iter().zip([1, 7, 12, 18]).map(|(lane, bits)| lane.rotate_left(bits));
    let merged = if stripes.is_empty() { fifth } else { rotated.fold(0, u32::wrapping_add) };
    let mut state = merged.wrapping_add(data.len() as u32);
    for word in words {
        state = mix(state, u32::from_le_bytes(*word), third, 17, fourth);
    }
    for &byte in bytes {
        state = mix(state, byte.into(), fifth, 11, first);
    }
    state = (state ^ state >> 15).wrapping_mul(second);
    state = (state ^ state >> 13).wrapping_mul(third);
    state ^ state >> 16
}
