//! Variable-length integers: seven bits to a byte, lowest first.

/// `None` if the input ends first, or the number runs past ten bytes.
#[inline(always)]
pub fn read_unsigned(input: &mut &[u8]) -> Option<u64> {
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => read_long(input)?,
    };
    *input = rest;
    Some(value)
}

fn read_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub fn write_unsigned(output: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

/// Signed numbers are zigzag-encoded, so that small negative ones are short too.
#[inline(always)]
pub fn read(input: &mut &[u8]) -> Option<i64> {
    read_unsigned(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
pub fn write(output: &mut Vec<u8>, value: i64) {
    write_unsigned(output, zigzag(value));
}

/// The number of bytes that [`write`] takes.
#[inline(always)]
pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
