//! `.env` files, and the names that properties take as environment variables.

use super::{Entry, SyntaxError, numbered_lines};
use crate::config::foreign;

/// The property that `variable` stands for, if it starts with `prefix`.
///
/// The rest of the name is put in lower case, with `_` as `.`, `__` as `-` and `___` as `_`.
/// Kafka's own image swaps the last two, and that reading is taken if only it gives a known name.
/// The prefix's own final `_` may be left out.
pub fn property_name(variable: &str, prefix: &str) -> Option<String> {
    let mut name = variable.strip_prefix(prefix)?;
    if prefix.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        name = name.strip_prefix('_')?;
    }
    let read = |two: &str, three: &str| {
        let parts = name.split("___").map(|part| {
            let words: Vec<_> = part.split("__").map(|it| it.replace('_', ".")).collect();
            words.join(two)
        });
        parts.collect::<Vec<_>>().join(three).to_ascii_lowercase()
    };
    let (usual, swapped) = (read("-", "_"), read("_", "-"));
    if usual != swapped && !foreign::is_known(&usual) && foreign::is_known(&swapped) {
        return Some(swapped);
    }
    (!usual.is_empty()).then_some(usual)
}

/// The variable that stands for `property`.
pub(in crate::config) fn variable_name(property: &str, prefix: &str) -> String {
    let name = property.replace('_', "___").replace('.', "_");
    let needs_joint = prefix.ends_with(|c: char| c.is_ascii_alphanumeric());
    let joint = if needs_joint { "_" } else { "" };
    format!("{prefix}{joint}{}", name.to_ascii_uppercase())
}

/// Whether more lines of `text` set a `VARIABLE_NAME` than a `property.name`.
pub fn is_dotenv(text: &str) -> bool {
    let keys = numbered_lines(text).filter_map(|(_, line)| {
        let key = statement(line)?.split(['=', ':', ' ', '\t']).next()?;
        is_key(key).then_some(key)
    });
    let is_variable = |key: &&str| {
        key.contains('_') && !key.contains(|c: char| c == '.' || c.is_ascii_lowercase())
    };
    keys.clone().filter(is_variable).count() > keys.filter(|key| key.contains('.')).count()
}

/// Parses a `.env` file. As in Compose, `:` may stand for `=`. A `$` is never expanded, and a name
/// alone is skipped.
pub fn parse_dotenv(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    let mut entries = Vec::new();
    let mut lines = numbered_lines(text);
    while let Some((number, line)) = lines.next() {
        let Some(line) = statement(line).filter(|line| !is_key(line.trim_end())) else {
            continue;
        };
        let error = |problem| SyntaxError {
            line: number,
            problem,
        };
        let (key, value) = line
            .split_once(['=', ':'])
            // Make's `:=` would leave its `=` in the value.
            .filter(|(key, _)| is_key(key.trim_end()) && !line[key.len()..].starts_with(":="))
            .ok_or(error("expected NAME=value"))?;
        let following = lines.by_ref().map(|(_, line)| line);
        entries.push(Entry {
            single_quoted: value.trim_start().starts_with('\''),
            ..Entry::new(
                key.trim_end(),
                read_value(value, following).map_err(error)?,
                number,
            )
        });
    }
    Ok(entries)
}

/// What a line says, without its `export`. `None` for a blank line or a comment.
fn statement(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let exported = line
        .strip_prefix("export")
        .filter(|rest| rest.starts_with([' ', '\t']));
    (!line.is_empty() && !line.starts_with('#')).then(|| exported.unwrap_or(line).trim_start())
}

fn is_key(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

fn read_value<'a>(
    first: &'a str,
    following: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let written = first.trim();
    let Some(quote @ ('"' | '\'')) = written.chars().next() else {
        return Ok(without_comment(first).trim().into());
    };
    let mut value = String::new();
    for (index, line) in [&first.trim_start()[1..]]
        .into_iter()
        .chain(following)
        .enumerate()
    {
        match read_to_quote(line, quote, &mut value).map(str::trim) {
            None => {}
            Some(rest) if rest.is_empty() || rest.starts_with('#') => return Ok(value),
            // As in a JAAS line in quotes, whose own quotes nobody escaped.
            Some(_) if index == 0 && written.ends_with(quote) => {
                return Ok(written[1..written.len() - 1].into());
            }
            Some(_) => break,
        }
    }
    Err("the value's quote is never closed, or text follows it")
}

/// Adds `line` to `value` up to the closing quote, and returns what follows that, if it is there.
fn read_to_quote<'a>(line: &'a str, quote: char, value: &mut String) -> Option<&'a str> {
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if c == quote => return Some(chars.as_str()),
            // A final backslash joins the next line on, as in a shell.
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                literal @ ('"' | '\\' | '$') => value.push(literal),
                other => value.extend(['\\', other]),
            },
            _ => value.push(c),
        }
    }
    value.push('\n');
    None
}

/// Cuts a bare value at a `#` that follows a space, outside any quotes of its own.
fn without_comment(value: &str) -> &str {
    let (mut open_quote, mut previous) = (None, '=');
    let comment = value.find(|c: char| {
        let starts_comment = c == '#' && previous.is_whitespace() && open_quote.is_none();
        match c {
            '"' | '\'' if open_quote.is_none() && previous == '=' => open_quote = Some(c),
            _ if open_quote == Some(c) => open_quote = None,
            _ => {}
        }
        previous = c;
        starts_comment
    });
    &value[..comment.unwrap_or(value.len())]
}
