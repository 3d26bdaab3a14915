//! Finds the workers in Compose files.

mod container;
mod interpolate;
mod service;
mod variables;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use container::Container;
pub use variables::Variables;

use super::input::{BadInput, Input, Place, identity};
use super::settings::{Settings, Values};
use super::worker::Worker;
use service::{Document, Service};
use yaml::{Content, Node};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_SERVICES: usize = 2000;

/// The Compose files of one folder, which share a name and so a default network.
pub struct Project {
    /// The first of its files.
    pub path: PathBuf,
    folder: PathBuf,
    name: String,
    services: Vec<Service>,
    /// The networks that have a `name` of their own.
    network_names: BTreeMap<String, String>,
    external_networks: BTreeSet<String>,
}

impl Project {
    pub fn new(path: &Path) -> Self {
        let folder = folder_of(path);
        let name = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        Self {
            path: path.to_owned(),
            name: name.replace(
                |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c),
                "",
            ),
            folder,
            services: Vec::new(),
            network_names: BTreeMap::new(),
            external_networks: BTreeSet::new(),
        }
    }

    pub fn is_home_of(&self, path: &Path) -> bool {
        self.folder == folder_of(path)
    }

    pub fn add_file(
        &mut self,
        path: &Path,
        text: &str,
        input: &Input,
        environment: &Values,
    ) -> Result<(), BadInput> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let variables = Variables::new(input, environment)
            .with_dotenv_in(folder, &Place::Line(path.into(), 1))?;
        for document in Document::parse_all(path, text, &variables)? {
            if let Some(name) = document.root.get("name").filter(|it| it.text().is_some()) {
                self.name = document.value(name)?.text;
            }
            self.add(&document, 0)?;
        }
        if let Some(name) = variables.get("COMPOSE_PROJECT_NAME") {
            self.name.clone_from(&name.text);
        }
        Ok(())
    }

    fn add(&mut self, document: &Document<'_>, depth: usize) -> Result<(), BadInput> {
        for include in document.root.get("include").map_or(&[][..], Node::items) {
            if depth == MAX_INCLUDE_DEPTH {
                let problem =
                    format!("`include` loops, or is over the limit of {MAX_INCLUDE_DEPTH} levels");
                return Err(document.place(include).error(problem));
            }
            for file in include.get("path").unwrap_or(include).items() {
                document
                    .open(file)?
                    .iter()
                    .try_for_each(|included| self.add(included, depth + 1))?;
            }
        }
        for (key, network) in section(document, "networks")? {
            self.add_network(key, network, document)?;
        }
        for (name, definition) in section(document, "services")? {
            self.add_service(name, definition, document)?;
        }
        Ok(())
    }

    fn add_network(
        &mut self,
        key: &str,
        network: &Node,
        document: &Document<'_>,
    ) -> Result<(), BadInput> {
        let external = network
            .get("external")
            .filter(|it| it.text() != Some("false"));
        if external.is_some() {
            self.external_networks.insert(key.to_owned());
            self.network_names.insert(key.to_owned(), key.to_owned());
        }
        if let Some(name) = network.get("name").or_else(|| external?.get("name")) {
            self.network_names
                .insert(key.to_owned(), document.value(name)?.text);
        }
        Ok(())
    }

    /// A definition amends an earlier one of its name, unless it is whole, with an image of its own.
    fn add_service(
        &mut self,
        name: &str,
        definition: &Node,
        document: &Document<'_>,
    ) -> Result<(), BadInput> {
        let in_override = is_override(&document.path);
        let is_whole = ["image", "build", "extends"]
            .iter()
            .any(|key| definition.get(key).is_some());
        let place = document.place(definition);
        let mut namesakes = self.services.iter_mut().filter(|it| it.name == name);
        if let Some(earlier) = namesakes.rfind(|it| in_override || !is_whole || it.place == place) {
            return earlier.merge(definition, document);
        }
        if self.services.len() == MAX_SERVICES {
            return Err(place.error(format!(
                "the project is over the limit of {MAX_SERVICES} services"
            )));
        }
        let mut service = Service::new(name, place);
        service.merge(definition, document)?;
        self.services.push(service);
        Ok(())
    }

    fn service(&self, name: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.name == name)
    }

    fn network_name(&self, key: &str) -> String {
        let name = self.network_names.get(key).cloned();
        name.unwrap_or_else(|| format!("{}_{key}", self.name))
            .to_lowercase()
    }

    /// A container for each service, in order.
    pub fn containers(&self) -> Vec<Rc<Container>> {
        let container = |service| Rc::new(Container::new(service, self));
        self.services.iter().map(container).collect()
    }

    /// The services that are workers, each with its place in [`containers`](Self::containers).
    pub fn into_workers(
        self,
        prefix: Option<&str>,
        input: &Input,
    ) -> Result<Vec<(usize, Worker)>, BadInput> {
        let mut workers = Vec::new();
        for (index, service) in self.services.into_iter().enumerate() {
            let variables = service.variables();
            let mut settings = Settings::from_variables(&variables, prefix);
            settings.is_partial = service.is_partial;
            let image = service.scalars.get("image").map_or("", |it| &it.text);
            let may_be_worker = settings.describe_a_worker()
                || image.contains("connect")
                || service.name.contains("connect");
            match service.bad_env_file {
                Some(error) if may_be_worker => return Err(error),
                Some(error) => input.note(format!(
                    "{}; service {} is taken to be no worker",
                    error.0, service.name
                )),
                None if settings.describe_a_worker() => {
                    workers.push((index, Worker::new(service.name, service.place, settings)))
                }
                None => {}
            }
        }
        Ok(workers)
    }
}

fn section<'a>(
    document: &'a Document<'_>,
    key: &str,
) -> Result<Vec<(&'a str, &'a Node)>, BadInput> {
    match document.root.get(key) {
        Some(node) if matches!(node.content, Content::Text(_) | Content::List(_)) => {
            Err(document.place(node).error(format!("`{key}` must be a map")))
        }
        node => Ok(node.map(Node::entries).unwrap_or_default()),
    }
}

pub fn is_override(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().contains("override"))
}

fn folder_of(path: &Path) -> PathBuf {
    identity(path)
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default()
}
