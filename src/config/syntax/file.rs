//! Reads a text file in whichever encoding it was saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::config::ConfigError;

const MAX_FILE_BYTES: usize = 1_000_000;

/// Reads a file of up to 1 MB as UTF-8, as UTF-16 after a byte-order mark, or else as Latin-1.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, ConfigError> {
    let path = path.as_ref();
    let error = |why: &str| ConfigError::general(format!("can't read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| error(&cause.to_string()))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(error("it is over the limit of 1 MB for a settings file"));
    }
    let text = decode(bytes).filter(|text| !text.contains('\0'));
    text.ok_or_else(|| error("it is not text in UTF-8, Latin-1, or UTF-16 with a byte-order mark"))
}

fn decode(bytes: Vec<u8>) -> Option<String> {
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8(rest.to_vec()).ok(),
        _ => Some(String::from_utf8(bytes).unwrap_or_else(|error| latin1(error.as_bytes()))),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else {
        return None;
    };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .map(Result::ok)
        .collect()
}

fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}
