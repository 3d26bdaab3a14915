//! Compose's `$NAME`, `${NAME}` and `${NAME:-default}`.

const MAX_DEPTH: usize = 32;
const MAX_BYTES: usize = 1_000_000;

/// What is known of a variable.
#[derive(Clone, Copy)]
pub enum Variable<'a> {
    Unset,
    /// Set, from something that is unset.
    Unknown,
    Set(&'a str),
}

/// Replaces the variables in `text`.
///
/// `None` if the result can't be known: a variable has neither a value nor a default, the syntax is
/// some other tool's, or the result is over a limit.
pub fn interpolate<'a>(text: &str, lookup: &dyn Fn(&str) -> Variable<'a>) -> Option<String> {
    expand(text, lookup, 0)
}

fn expand<'a>(
    mut text: &str,
    lookup: &dyn Fn(&str) -> Variable<'a>,
    depth: usize,
) -> Option<String> {
    let mut result = String::new();
    while let Some((literal, rest)) = text.split_once('$') {
        if depth > MAX_DEPTH || result.len() > MAX_BYTES {
            return None;
        }
        result += literal;
        let (expression, following) = match rest.strip_prefix('{') {
            Some(braced) => split_at_closing_brace(braced)?,
            None => split_name(rest),
        };
        if expression.is_empty() {
            result.push('$');
            text = rest.strip_prefix('$').unwrap_or(rest);
        } else {
            result += &substitute(expression, lookup, depth)?;
            text = following;
        }
    }
    Some(result + text)
}

fn substitute<'a>(
    expression: &str,
    lookup: &dyn Fn(&str) -> Variable<'a>,
    depth: usize,
) -> Option<String> {
    let (name, modifier) = split_name(expression);
    let value = match lookup(name) {
        Variable::Unknown => return None,
        Variable::Unset => None,
        Variable::Set("") if modifier.starts_with(':') => None,
        Variable::Set(value) => Some(value),
    };
    let mut operand = modifier.strip_prefix(':').unwrap_or(modifier).chars();
    match (operand.next(), value) {
        (None | Some('-' | '?'), Some(value)) => Some(value.to_owned()),
        (Some('-'), None) | (Some('+'), Some(_)) => expand(operand.as_str(), lookup, depth + 1),
        (Some('+'), None) => Some(String::new()),
        _ => None,
    }
}

fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1_usize;
    text.split_once(|c| {
        match c {
            '{' => open += 1,
            '}' => open -= 1,
            _ => {}
        }
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Option<String> {
        interpolate(text, &|name| match name {
            "SET" => Variable::Set("x"),
            "EMPTY" => Variable::Set(""),
            "UNKNOWN" => Variable::Unknown,
            _ => Variable::Unset,
        })
    }

    #[test]
    fn follows_the_compose_specification() {
        for (text, expected) in [
            ("$SET-${SET}é", "x-xé"),
            ("${SET:-d} ${EMPTY:-d} ${UNSET:-d}", "x d d"),
            ("${SET-d} ${EMPTY-d} ${UNSET-d}", "x  d"),
            ("${SET:+a} ${EMPTY:+a} ${EMPTY+a} ${UNSET+a}", "a  a "),
            ("${SET:?why}", "x"),
            ("${UNSET:-${UNSET:-${SET}}}!", "x!"),
            ("$$SET $${SET} $1 $", "$SET ${SET} $1 $"),
        ] {
            assert_eq!(expanded(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn does_not_guess() {
        let deep = format!("{}x{}", "${UNSET:-".repeat(1000), "}".repeat(1000));
        for text in [
            "a$UNSET",
            "${UNSET:?why}",
            "${UNKNOWN:-d}",
            "${SET",
            "${file:/a:b}",
            &deep,
        ] {
            assert_eq!(expanded(text), None, "{text}");
        }
    }
}
