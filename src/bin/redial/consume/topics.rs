//! `-t ^REGEX`.

use redial::{Client, Printable};
use regex_lite::Regex;

use crate::Failure;

fn is_pattern(topic: &str) -> bool {
    topic.starts_with('^')
}

/// Matches the whole name of each topic that is meant. `None` if all are plain names.
pub fn pattern(topics: &[String]) -> Result<Option<Regex>, Failure> {
    if !topics.iter().any(|it| is_pattern(it)) {
        return Ok(None);
    }
    let choice = |topic: &String| match Regex::new(topic) {
        _ if !is_pattern(topic) => Ok(regex_lite::escape(topic)),
        // As in kcat, it need not reach the end of the name.
        Ok(_) => Ok(format!(".*(?:{topic}).*")),
        Err(error) => Err(Failure::usage(format!("-t {}: {error}", Printable(topic)))),
    };
    let choices: Vec<_> = topics.iter().map(choice).collect::<Result<_, _>>()?;
    let whole = Regex::new(&format!("^(?:{})$", choices.join("|")));
    whole.map(Some).map_err(Failure::usage)
}

/// The plain names among `topics`, and those in the cluster that match.
pub async fn matching(
    client: &Client,
    topics: &[String],
    pattern: &Regex,
) -> Result<Vec<String>, Failure> {
    let all = client.list_topics().await?.into_iter();
    let matches = all.filter(|it| !it.internal && pattern.is_match(&it.name));
    let named = topics.iter().filter(|it| !is_pattern(it)).cloned();
    let mut names = Vec::from_iter(named.chain(matches.map(|it| it.name)));
    names.sort();
    names.dedup();
    if names.is_empty() {
        let patterns = Printable(topics.join(" or "));
        return Err(Failure::failed(format!("no topic matches {patterns}")));
    }
    Ok(names)
}
