//! Backslashes in a flag's value, read as kcat reads them.

use bytes::Bytes;

use crate::output;

const EMPTY: &str = "a separator can't be empty";

/// The value of `-D`. Only `\n`, `\r`, `\t` and `\xNN` are special.
pub fn delimiter(text: &str) -> Result<Bytes, &'static str> {
    Ok(unescape(text.as_bytes(), named).into())
}

/// A [`delimiter`] that input is split at.
pub fn separator(text: &str) -> Result<Bytes, &'static str> {
    match text {
        "" => Err(EMPTY),
        _ => delimiter(text),
    }
}

/// The value of `-K`. Only `\t` is special, since scripts rely on any other backslash being itself.
pub fn key_separator(text: &str) -> Result<Bytes, &'static str> {
    match text {
        "" => Err(EMPTY),
        _ => Ok(text.replace(r"\t", "\t").into()),
    }
}

/// Warns of a [`key_separator`] that kcat would read otherwise.
pub fn check_key_separator(separator: &Bytes) {
    if unescape(separator, named) != *separator {
        output::warn(
            r"-K takes \n, \r and \xNN as they are written, unlike kcat; for the byte, have the shell make it, as in -K $'\x01'",
        );
    }
}

/// The text between the fields of `-f`. It also has `\65` and `\0101`, and any other character
/// after a backslash stands for itself.
pub fn literal(text: &str) -> Vec<u8> {
    unescape(text.as_bytes(), |rest| match rest {
        [b'0', ..] => number(rest, 8),
        [b'1'..=b'9', ..] => number(rest, 10),
        [other, after @ ..] => named(rest).or(Some((*other, after))),
        [] => None,
    })
}

/// A byte, and the text after its escape.
type Escape<'a> = Option<(u8, &'a [u8])>;

/// `escape` gets what follows each backslash. One that it doesn't know stays as it is.
fn unescape(mut rest: &[u8], escape: fn(&[u8]) -> Escape<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [first, after @ ..] = rest {
        let escaped = (*first == b'\\').then(|| escape(after)).flatten();
        let (byte, after) = escaped.unwrap_or((*first, after));
        bytes.push(byte);
        rest = after;
    }
    bytes
}

fn named(text: &[u8]) -> Escape<'_> {
    match text {
        [b'n', after @ ..] => Some((b'\n', after)),
        [b'r', after @ ..] => Some((b'\r', after)),
        [b't', after @ ..] => Some((b'\t', after)),
        [b'x', after @ ..] => number(after, 16),
        _ => None,
    }
}

/// Takes digits for as long as they fit a byte.
fn number(mut text: &[u8], radix: u32) -> Escape<'_> {
    let mut value = None;
    while let [digit, after @ ..] = text
        && let Some(digit) = char::from(*digit).to_digit(radix)
        && let Ok(longer) = u8::try_from(u32::from(value.unwrap_or(0)) * radix + digit)
    {
        (value, text) = (Some(longer), after);
    }
    Some((value?, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delimiter_keeps_the_backslashes_that_it_does_not_know() {
        let read = delimiter(r"\t\r\n\x00,\x41b\xff\|\1\xZ\").unwrap();
        assert_eq!(read, b"\t\r\n\0,Ab\xff\\|\\1\\xZ\\"[..]);
    }

    #[test]
    fn a_format_also_has_numbers_and_quoted_characters() {
        assert_eq!(literal(r"\65\0101\x041\0|\\n\q\"), b"AAA\0|\\nq\\");
    }
}
