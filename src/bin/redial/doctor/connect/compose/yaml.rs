//! YAML as a tree that remembers its lines, with aliases and merge keys resolved.
//!
//! An alias shares its anchor's node, so a bomb is weighed without ever being expanded.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};

const MAX_DEPTH: usize = 64;
/// About how long the text may be with every alias written out.
const MAX_WEIGHT: usize = 10_000_000;
/// What a node weighs besides its text.
const NODE_WEIGHT: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub struct Error {
    pub line: usize,
    pub problem: String,
}

#[derive(Clone)]
pub struct Node {
    /// For a value in a map, the line of its key.
    pub line: usize,
    /// Whether it has Compose's `!reset` or `!override`, and so is not merged with an earlier file.
    pub replaces: bool,
    pub content: Content,
    /// About how many bytes it is with every alias written out.
    pub weight: usize,
    depth: usize,
}

#[derive(Clone)]
pub enum Content {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<BTreeMap<Rc<str>, Node>>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.content {
            Content::Map(entries) => entries.get(key),
            _ => None,
        }
    }

    /// The items of a list. Any other value counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::Null => &[],
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The entries of a map, in the order of their lines.
    pub fn entries(&self) -> Vec<(&str, &Self)> {
        let Content::Map(map) = &self.content else {
            return Vec::new();
        };
        let mut entries: Vec<_> = map.iter().map(|(key, node)| (&**key, node)).collect();
        entries.sort_by_key(|(_, node)| node.line);
        entries
    }
}

/// Parses every document in `text`.
pub fn parse(text: &str) -> Result<Vec<Node>, Error> {
    let mut tree = Tree::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|cause| explain(&cause, text))?;
        tree.take(event, span.start.line())?;
    }
    Ok(tree.documents)
}

fn explain(cause: &ScanError, text: &str) -> Error {
    let line = cause.marker().line();
    let nearby = (1..=line).zip(text.lines()).skip(line.saturating_sub(2));
    let find = |odd| nearby.clone().filter(|(_, it)| it.contains(odd)).last();
    // Text copied from a web page has spaces that YAML takes for letters, and that nobody can see.
    let hint = match (find("\u{a0}"), find("{{")) {
        (Some((number, _)), _) => format!("; line {number} has a no-break space"),
        (None, Some(_)) => "; render a template first, as with `helm template`".into(),
        (None, None) => String::new(),
    };
    error(line, format!("{}{hint}", cause.info()))
}

#[derive(Default)]
struct Tree {
    documents: Vec<Node>,
    open: Vec<(Head, Vec<Node>)>,
    anchors: BTreeMap<usize, Node>,
    weight: usize,
}

/// What is known of a node when it starts.
struct Head {
    line: usize,
    anchor: usize,
    tag: Option<String>,
    weight_before: usize,
}

impl Tree {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), Error> {
        let head = Head {
            line,
            anchor: event.anchor_id().unwrap_or(0),
            tag: event.tag().map(Tag::original),
            weight_before: self.weight,
        };
        match event {
            Event::Scalar { value, style, .. } => {
                self.weigh(NODE_WEIGHT + value.len(), line)?;
                self.finish(head, scalar(&value, style), 0)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned();
                let node = node.ok_or_else(|| error(line, "an alias is inside its own anchor"))?;
                self.weigh(node.weight, line)?;
                self.attach(node);
                Ok(())
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                self.open.push((head, Vec::new()));
                self.weigh(NODE_WEIGHT, line)
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Content::List(items.into()))),
            Event::MappingEnd { .. } => self.close(map),
            _ => Ok(()),
        }
    }

    fn weigh(&mut self, weight: usize, line: usize) -> Result<(), Error> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            return Err(error(
                line,
                "aliases expand the file past the limit of 10 MB",
            ));
        }
        Ok(())
    }

    fn close(&mut self, build: fn(Vec<Node>) -> Result<Content, Error>) -> Result<(), Error> {
        let Some((head, children)) = self.open.pop() else {
            return Ok(());
        };
        let depth = 1 + children.iter().map(|node| node.depth).max().unwrap_or(0);
        self.finish(head, build(children)?, depth)
    }

    fn finish(&mut self, head: Head, content: Content, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            let problem = format!("values are nested past the limit of {MAX_DEPTH} levels");
            return Err(error(head.line, problem));
        }
        let reset = head.tag.as_deref() == Some("!reset");
        let node = Node {
            line: head.line,
            replaces: reset || head.tag.as_deref() == Some("!override"),
            content: if reset { Content::Null } else { content },
            weight: self.weight - head.weight_before,
            depth,
        };
        if head.anchor != 0 {
            self.anchors.insert(head.anchor, node.clone());
        }
        self.attach(node);
        Ok(())
    }

    fn attach(&mut self, node: Node) {
        match self.open.last_mut() {
            Some((_, siblings)) => siblings.push(node),
            None => self.documents.push(node),
        }
    }
}

fn scalar(text: &str, style: ScalarStyle) -> Content {
    match (style, text) {
        (ScalarStyle::Plain { .. }, "" | "~" | "null" | "Null" | "NULL") => Content::Null,
        _ => Content::Text(text.into()),
    }
}

/// Pairs keys with values. A map's own keys beat merged ones, and an earlier merge beats a later.
fn map(children: Vec<Node>) -> Result<Content, Error> {
    let (mut entries, mut merges) = (BTreeMap::new(), Vec::new());
    for [key, value] in children.as_chunks().0 {
        // A template's `{{ name }}` is a map with a map for its key, and says nothing.
        let Content::Text(name) = &key.content else {
            continue;
        };
        let mut placed = value.clone();
        placed.line = key.line;
        if &**name == "<<" {
            merges.extend(value.items().iter().map(|source| (key.line, source)));
        } else if let Some(first) = entries.insert(Rc::clone(name), placed) {
            let problem = format!("this key is already set on line {}", first.line);
            return Err(error(key.line, problem));
        }
    }
    for (line, source) in merges {
        let Content::Map(source) = &source.content else {
            return Err(error(line, "`<<` takes a map, or a list of maps"));
        };
        for (name, value) in source.iter() {
            entries
                .entry(Rc::clone(name))
                .or_insert_with(|| value.clone());
        }
    }
    Ok(Content::Map(entries.into()))
}

fn error(line: usize, problem: impl Into<String>) -> Error {
    let problem = problem.into();
    Error { line, problem }
}
