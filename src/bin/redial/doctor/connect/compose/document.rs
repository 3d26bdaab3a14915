//! A Compose file, and the files that it names.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::super::input::{BadInput, Place};
use super::super::settings::Value;
use super::parent;
use super::variables::Variables;
use super::yaml::{self, Content, Node};

/// One YAML document, with the means to read its values.
#[derive(Clone)]
pub struct Document<'a> {
    pub path: Rc<Path>,
    /// Where its relative paths start.
    folder: Rc<Path>,
    pub root: Node,
    pub variables: &'a Variables<'a>,
}

impl<'a> Document<'a> {
    pub fn parse_all(
        path: &Path,
        folder: &Path,
        text: &str,
        variables: &'a Variables<'a>,
    ) -> Result<Vec<Self>, BadInput> {
        let path = Rc::<Path>::from(path);
        let roots = yaml::parse(text)
            .map_err(|bad| Place::Line(Rc::clone(&path), bad.line).error(bad.problem))?;
        let weight = roots.iter().map(|root| root.weight).sum();
        variables
            .input
            .spend(weight, &Place::Line(Rc::clone(&path), 1))?;
        let document = |root| Self {
            path: Rc::clone(&path),
            folder: folder.into(),
            root,
            variables,
        };
        Ok(roots.into_iter().map(document).collect())
    }

    pub fn place(&self, node: &Node) -> Place {
        Place::Line(Rc::clone(&self.path), node.line)
    }

    pub fn value(&self, node: &Node) -> Result<Value, BadInput> {
        match node.text() {
            Some(text) => self.variables.expand(text, self.place(node)),
            None => Ok(Value::unknown(
                format!("line {}", node.line),
                self.place(node),
            )),
        }
    }

    pub fn sibling(&self, name: &str) -> PathBuf {
        self.folder.join(name.trim_start_matches("./"))
    }

    /// Reads the Compose file that `node` names. `None` if it is remote, or its name can't be known.
    pub fn open(&self, node: &Node) -> Result<Option<Vec<Self>>, BadInput> {
        let (name, input) = (self.value(node)?, self.variables.input);
        let Some(local) = name
            .known()
            .filter(|name| !name.contains("://") && !name.starts_with("git@"))
        else {
            input.note(format!(
                "{}: this file is remote or its name is unknown, so it was not read",
                name.place
            ));
            return Ok(None);
        };
        let path = self.sibling(local);
        Self::parse_all(
            &path,
            parent(&path),
            &input.read_named(&path, &name.place)?,
            self.variables,
        )
        .map(Some)
    }

    /// The pairs of a map, or of a list of `NAME=value`. A name alone has no value.
    pub fn pairs(&self, node: &Node) -> Result<Vec<(String, Option<Value>, Place)>, BadInput> {
        let from_entry = |(name, node): (&str, &Node)| {
            self.variables.input.spend(name.len(), &self.place(node))?;
            let is_set = !matches!(node.content, Content::Null);
            Ok((
                name.to_owned(),
                is_set.then(|| self.value(node)).transpose()?,
                self.place(node),
            ))
        };
        let from_item = |item: &Node| {
            let place = self.place(item);
            let text = item
                .text()
                .ok_or_else(|| place.error("expected NAME=value in this list"))?;
            let (name, value) = text
                .split_once('=')
                .map_or((text, None), |(name, value)| (name, Some(value)));
            let expand = |text| self.variables.expand(text, place.clone());
            Ok((
                expand(name.trim())?.text,
                value.map(expand).transpose()?,
                place,
            ))
        };
        match &node.content {
            Content::Text(_) => Err(self.place(node).error("expected a map or a list")),
            Content::List(items) => items.iter().map(from_item).collect(),
            _ => node.entries().into_iter().map(from_entry).collect(),
        }
    }
}
