//! Java's properties format, and librdkafka's, which is the same without escapes.

use super::{Entry, SyntaxError, numbered_lines};

/// Names that Java doesn't have. Their values are read as kcat does, with every backslash kept.
const LIBRDKAFKA_ONLY: [&str; 6] = [
    "sasl.oauthbearer.client.secret",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
];
/// Names that both have, which are read that way in a file that has one of the above.
const SHARED: [&str; 3] = [
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
];

/// Parses a Java properties file, or a kcat or librdkafka one. Values are trimmed, as Kafka does.
pub fn parse_properties(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    let mut lines = numbered_lines(text).map(|(number, line)| (number, line.trim_start()));
    let for_librdkafka = lines
        .clone()
        .any(|(_, line)| LIBRDKAFKA_ONLY.contains(&split(line).0));
    let mut entries = Vec::new();
    while let Some((number, line)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let error = |problem| SyntaxError {
            line: number,
            problem,
        };
        if line.starts_with("-----BEGIN") {
            return Err(error(
                "this is PEM text, not a setting; in a value, end each line with `\\`",
            ));
        }
        let (key, value) = split(line);
        if for_librdkafka && (LIBRDKAFKA_ONLY.contains(&key) || SHARED.contains(&key)) {
            entries.push(Entry::new(key, value.trim_end(), number));
            continue;
        }
        let joined = join_continued(line, lines.by_ref().map(|(_, line)| line));
        let (key, value) = split(&joined);
        let (key, value) = (
            unescape(key).map_err(error)?,
            unescape(value).map_err(error)?,
        );
        let lost = "has a backslash that is dropped, as in Java; write two to keep one";
        entries.push(Entry {
            doubts: Vec::from_iter(value.lost_backslash.then(|| lost.into())),
            ..Entry::new(key.text, value.text.trim(), number)
        });
    }
    Ok(entries)
}

/// Joins lines for as long as they end in an unescaped backslash.
fn join_continued<'a>(first: &'a str, rest: impl Iterator<Item = &'a str>) -> String {
    let mut joined = String::new();
    for line in [first].into_iter().chain(rest) {
        let backslashes = line.bytes().rev().take_while(|byte| *byte == b'\\').count();
        let continues = backslashes % 2;
        joined.push_str(&line[..line.len() - continues]);
        if continues == 0 {
            break;
        }
    }
    joined
}

/// Splits at the first unescaped `=`, `:` or space.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends_key = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (
        key,
        rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start(),
    )
}

struct Unescaped {
    text: String,
    /// A backslash stood before a letter or digit that it doesn't escape, as in a Windows path.
    lost_backslash: bool,
}

fn unescape(escaped: &str) -> Result<Unescaped, &'static str> {
    const BAD_UNICODE: &str =
        r"`\u` must start a character such as `\u00e9`; write `\\` for a backslash";
    // In UTF-16, since one character may take two `\u` escapes.
    let mut units = Vec::with_capacity(escaped.len());
    let mut lost_backslash = false;
    let mut chars = escaped.chars();
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('f') => '\x0c',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| {
                    Some(unit * 16 + chars.next()?.to_digit(16)? as u16)
                });
                units.push(unit.ok_or(BAD_UNICODE)?);
                continue;
            }
            Some(other) => {
                lost_backslash |= other.is_alphanumeric();
                other
            }
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    let text = String::from_utf16(&units).map_err(|_| BAD_UNICODE)?;
    Ok(Unescaped {
        text,
        lost_backslash,
    })
}
