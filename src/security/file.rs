//! Reads files that hold secrets, and follows them as they are rotated.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use zeroize::Zeroizing;

use super::SecurityError;
use crate::Printable;

/// Some forty times a bundle of every public CA.
const MAX_FILE_BYTES: u64 = 8 << 20;

pub(super) type FileBytes = Zeroizing<Vec<u8>>;

pub(super) fn read(path: &Path) -> io::Result<FileBytes> {
    let file = File::open(path)?;
    // Sized up front, because growing would leave copies of the secret behind.
    let size = file.metadata()?.len().min(MAX_FILE_BYTES);
    let mut bytes = Zeroizing::new(Vec::with_capacity(size as usize + 1));
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it is over the limit of {limit} MiB"
        )));
    }
    Ok(bytes)
}

/// Whether opening `path` again is safe. A pipe would block until it has another writer.
pub(super) fn can_reread(path: &Path) -> bool {
    !path.exists() || path.is_file()
}

/// Decodes a text file, which PowerShell's `>` writes as UTF-16.
pub(super) fn text(bytes: &[u8]) -> Zeroizing<String> {
    let (text, encoding, _) = UTF_8.decode(bytes);
    let mut text = Zeroizing::new(text.into_owned());
    // Half a character, as when a shell has appended a line break.
    if encoding != UTF_8 && !bytes.len().is_multiple_of(2) {
        text.pop();
    }
    text
}

/// The last good value made from files that may be replaced at any moment.
///
/// Changes are told by content, because a timestamp can miss two writes in a row.
pub(super) struct Rotating<Raw, T> {
    last_read: Result<Raw, SecurityError>,
    value: T,
}

impl<Raw: PartialEq, T> Rotating<Raw, T> {
    pub fn new(
        raw: Raw,
        parse: impl FnOnce(&Raw) -> Result<T, SecurityError>,
    ) -> Result<Self, SecurityError> {
        let value = parse(&raw)?;
        let last_read = Ok(raw);
        Ok(Self { last_read, value })
    }

    /// Parses `read` if it is news. Each bad version is reported once, and changes nothing.
    pub fn update(
        &mut self,
        read: Result<Raw, SecurityError>,
        parse: impl FnOnce(&Raw) -> Result<T, SecurityError>,
    ) {
        if read == self.last_read {
            return;
        }
        match read.as_ref().map_err(Clone::clone).and_then(parse) {
            Ok(value) => self.value = value,
            Err(error) => tracing::warn!("{}; keeping the last good one", Printable(error)),
        }
        self.last_read = read;
    }

    pub fn value(&self) -> &T {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(raw: &&str) -> Result<u8, SecurityError> {
        raw.parse().map_err(SecurityError::settings)
    }

    #[test]
    fn a_bad_version_keeps_the_last_good_one() {
        let mut rotating = Rotating::new("1", parse).unwrap();
        rotating.update(Ok("half"), parse);
        rotating.update(Err(SecurityError::settings("gone")), parse);
        assert_eq!(*rotating.value(), 1);
        rotating.update(Ok("2"), parse);
        assert_eq!(*rotating.value(), 2);
    }

    #[test]
    fn the_same_content_is_parsed_once() {
        let mut rotating = Rotating::new("1", parse).unwrap();
        let mut parsed = Vec::new();
        for raw in ["1", "half", "half", "2", "2"] {
            rotating.update(Ok(raw), |raw| {
                parsed.push(*raw);
                parse(raw)
            });
        }
        assert_eq!(parsed, ["half", "2"]);
    }

    #[test]
    fn a_file_may_reach_the_limit_but_not_pass_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_BYTES).unwrap();
        assert_eq!(read(file.path()).unwrap().len() as u64, MAX_FILE_BYTES);
        file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        let error = read(file.path()).unwrap_err();
        assert_eq!(error.to_string(), "it is over the limit of 8 MiB");
    }

    #[test]
    fn byte_order_marks_pick_the_encoding() {
        for bytes in [
            &b"ab"[..],
            b"\xef\xbb\xbfab",
            b"\xff\xfea\0b\0",
            b"\xfe\xff\0a\0b",
            b"\xff\xfea\0b\0\n",
        ] {
            assert_eq!(*text(bytes), "ab");
        }
    }
}
