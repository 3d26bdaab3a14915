//! What one or more definitions say about a service.

use std::collections::{BTreeMap, BTreeSet};

use super::super::input::{BadInput, Place};
use super::super::settings::{Value, Values};
use super::document::Document;
use super::pattern;
use super::yaml::{Content, Node};

const MAX_EXTENDS_DEPTH: usize = 16;

pub struct Service {
    pub name: String,
    pub place: Place,
    /// Its definitions that could each do without the others.
    pub whole_definitions: BTreeSet<Place>,
    environment: Values,
    from_env_files: Values,
    /// Whether a part of the definition could not be read.
    pub is_partial: bool,
    /// Whether that part is what it `extends`, which may give it any name on any network.
    pub lacks_base: bool,
    /// The first `env_file` that Compose would stop at.
    pub bad_env_file: Option<BadInput>,
    /// The keys that hold one value, such as `hostname`.
    pub scalars: BTreeMap<&'static str, Value>,
    /// The keys that hold a list, such as `links`.
    pub lists: BTreeMap<&'static str, Vec<Value>>,
    /// Its aliases, by network.
    pub networks: BTreeMap<String, Vec<Value>>,
}

impl Service {
    pub fn new(name: &str, place: Place) -> Self {
        Self {
            name: name.to_owned(),
            place,
            whole_definitions: BTreeSet::new(),
            environment: Values::new(),
            from_env_files: Values::new(),
            is_partial: false,
            lacks_base: false,
            bad_env_file: None,
            scalars: BTreeMap::new(),
            lists: BTreeMap::new(),
            networks: BTreeMap::new(),
        }
    }

    /// The variables that its container gets.
    pub fn variables(&self) -> Values {
        let all = self.from_env_files.iter().chain(&self.environment);
        all.map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// Lays `definition` over what is known so far.
    pub fn merge(&mut self, definition: &Node, document: &Document<'_>) -> Result<(), BadInput> {
        self.merge_at(definition, document, 0)
    }

    fn merge_at(
        &mut self,
        definition: &Node,
        document: &Document<'_>,
        depth: usize,
    ) -> Result<(), BadInput> {
        if matches!(definition.content, Content::Text(_) | Content::List(_)) {
            return Err(document.place(definition).error("a service must be a map"));
        }
        if let Some(base) = definition.get("extends") {
            self.extend(base, document, depth)?;
        }
        if let Some(files) = definition.get("env_file") {
            self.merge_env_files(files, document)?;
        }
        if let Some(environment) = definition.get("environment") {
            self.merge_environment(environment, document)?;
        }
        if let Some(networks) = definition.get("networks") {
            self.merge_networks(networks, document)?;
        }
        self.merge_scalars(definition, document)?;
        self.merge_lists(definition, document)
    }

    fn extend(
        &mut self,
        base: &Node,
        document: &Document<'_>,
        depth: usize,
    ) -> Result<(), BadInput> {
        let place = document.place(base);
        if depth == MAX_EXTENDS_DEPTH {
            return Err(place.error(format!(
                "`extends` loops, or is over the limit of {MAX_EXTENDS_DEPTH} levels"
            )));
        }
        let name = document.value(base.get("service").unwrap_or(base))?;
        if !name.is_known {
            document.variables.input.note(format!(
                "{place}: the name of the service to extend is unknown, so it was not read"
            ));
        }
        let home = match base.get("file") {
            Some(file) => document.open(file)?.into_iter().flatten().next(),
            None => Some(document.clone()),
        };
        let Some((home, name)) = home.zip(name.known()) else {
            self.is_partial = true;
            self.lacks_base = true;
            return Ok(());
        };
        let definition = home.root.get("services").and_then(|all| all.get(name));
        let definition = definition
            .ok_or_else(|| place.error("`extends` names a service that does not exist"))?;
        self.merge_at(definition, &home, depth + 1)
    }

    fn merge_environment(&mut self, node: &Node, document: &Document<'_>) -> Result<(), BadInput> {
        if node.replaces {
            self.environment.clear();
        }
        for (name, value, place) in document.pairs(node)? {
            if node
                .get(&name)
                .is_some_and(|it| it.replaces && value.is_none())
            {
                self.environment.remove(&name);
                continue;
            }
            // A name alone passes on the variable of that name.
            let passed_on = || document.variables.expand(&format!("${{{name}}}"), place);
            let value = value.map_or_else(passed_on, Ok)?;
            self.environment.insert(name, value);
        }
        Ok(())
    }

    fn merge_env_files(&mut self, files: &Node, document: &Document<'_>) -> Result<(), BadInput> {
        if files.replaces {
            self.from_env_files.clear();
        }
        for file in files.items() {
            let name = document.value(file.get("path").unwrap_or(file))?;
            let path = document.sibling(&name.text);
            let is_optional = file.get("required").and_then(Node::text) == Some("false");
            if !name.is_known {
                document.variables.input.note(format!(
                    "{}: the name of this env_file is unknown, so it was not read",
                    name.place
                ));
                self.miss_env_file();
            } else if path.exists() || !is_optional {
                let text = document.variables.input.read_named(&path, &name.place);
                match text.and_then(|text| document.variables.parse_env_file(&path, &text)) {
                    Ok(values) => self.from_env_files.extend(values),
                    Err(error) => drop(self.bad_env_file.get_or_insert(error)),
                }
                // Being over the limit is no fault of this one service.
                document.variables.input.spend(0, &name.place)?;
            }
        }
        Ok(())
    }

    /// A file that can't be read may set anything that the files before it do.
    fn miss_env_file(&mut self) {
        self.is_partial = true;
        for value in self.from_env_files.values_mut() {
            *value = Value::unknown(format!("from {}", self.place), value.place.clone());
        }
    }

    fn merge_networks(&mut self, node: &Node, document: &Document<'_>) -> Result<(), BadInput> {
        if node.replaces {
            self.networks.clear();
        }
        for item in node.items().iter().filter(|item| item.text().is_some()) {
            let name = document.value(item)?;
            self.is_partial |= !name.is_known;
            self.networks
                .entry(pattern::of(&name).to_owned())
                .or_default();
        }
        for (name, options) in node.entries() {
            document
                .variables
                .input
                .spend(name.len(), &document.place(options))?;
            let aliases = self.networks.entry(name.to_owned()).or_default();
            for alias in options.get("aliases").map_or(&[][..], Node::items) {
                aliases.push(document.value(alias)?);
            }
        }
        Ok(())
    }

    fn merge_scalars(
        &mut self,
        definition: &Node,
        document: &Document<'_>,
    ) -> Result<(), BadInput> {
        let keys = [
            "image",
            "hostname",
            "domainname",
            "container_name",
            "network_mode",
            "scale",
        ];
        let replicas = definition.get("deploy").and_then(|it| it.get("replicas"));
        let nodes = keys.map(|key| (key, definition.get(key)));
        for (key, node) in nodes.into_iter().chain([("scale", replicas)]) {
            match node {
                Some(Node {
                    content: Content::Null,
                    ..
                }) => self.scalars.remove(key),
                Some(node) => self.scalars.insert(key, document.value(node)?),
                None => None,
            };
        }
        Ok(())
    }

    fn merge_lists(&mut self, definition: &Node, document: &Document<'_>) -> Result<(), BadInput> {
        for key in [
            "profiles",
            "links",
            "external_links",
            "extra_hosts",
            "dns_search",
        ] {
            let Some(node) = definition.get(key) else {
                continue;
            };
            let list = self.lists.entry(key).or_default();
            if node.replaces {
                list.clear();
            }
            for item in node.items().iter().filter(|item| item.text().is_some()) {
                list.push(document.value(item)?);
            }
            for (name, entry) in node.entries() {
                list.push(document.variables.expand(name, document.place(entry))?);
            }
        }
        Ok(())
    }
}
