//! Reads a text file in whichever encoding it was saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use super::numbered_lines;
use crate::config::{ConfigError, Secret};

const MAX_FILE_BYTES: usize = 1_000_000;

/// A file that was read as Latin-1, as UTF-8 would have it.
pub(in crate::config) struct AsUtf8 {
    /// With U+FFFD in place of each bad byte.
    pub text: Secret,
    /// The line of the first.
    pub bad_line: usize,
}

/// Reads a file of up to 1 MB as UTF-8, as UTF-16 after a byte-order mark, or else as Latin-1.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, ConfigError> {
    Ok(read_file(path.as_ref())?.0)
}

pub(in crate::config) fn read_file(path: &Path) -> Result<(String, Option<AsUtf8>), ConfigError> {
    let error = |why: &str| ConfigError::general(format!("can't read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| error(&cause.to_string()))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(error("it is over the limit of 1 MB for a settings file"));
    }
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(error(
            "it is not text in UTF-8, Latin-1, or UTF-16 with a byte-order mark",
        ));
    }
    if !is_malformed {
        return Ok((text.into(), None));
    }
    let bad_line = numbered_lines(&text)
        .find(|(_, line)| line.contains(char::REPLACEMENT_CHARACTER))
        .map_or(1, |(number, _)| number);
    if Encoding::for_bom(&bytes).is_some() {
        return Err(error(&format!(
            "line {bad_line} is not {}, which its byte-order mark promises",
            encoding.name()
        )));
    }
    // Java's encoding for properties. The one that `encoding_rs` labels so is windows-1252.
    let latin1 = encoding_rs::mem::decode_latin1(&bytes).into();
    let text = Secret::new(text);
    Ok((latin1, Some(AsUtf8 { text, bad_line })))
}
