//! Undoes what shells, templates and other languages leave around a value.

/// `text` without surrounding space, and without the quotes that `docker --env-file` keeps.
pub(super) fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .map_or(text, str::trim)
}

/// The items of `a, b,`, `['a', 'b']` or `[a, b]`.
pub(super) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    let text = unquote(text);
    let in_brackets = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    // `[::1]` and `[::1]:9092,[::2]` are addresses, not lists in brackets.
    let list = in_brackets
        .filter(|inner| {
            inner.find('[').unwrap_or(usize::MAX) <= inner.find(']').unwrap_or(usize::MAX)
        })
        .filter(|inner| inner.parse::<std::net::Ipv6Addr>().is_err() && !inner.contains('%'))
        .unwrap_or(text);
    list.split([',', '\n'])
        .map(|item| item.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\''))
        .filter(|item| !item.is_empty())
}

/// A path, which Java may write as a `file:` URL.
pub(super) fn without_file_scheme(text: &str) -> &str {
    let path = text.strip_prefix("file://").or(text.strip_prefix("file:"));
    path.unwrap_or(text)
}

/// Whether `text` holds a `{{ NAME }}` or a `${NAME}`.
pub(super) fn has_placeholder(text: &str) -> bool {
    [("{{", "}}"), ("${", "}")]
        .into_iter()
        .any(|(open, close)| {
            text.split_once(open)
                .is_some_and(|(_, rest)| rest.contains(close))
        })
}
