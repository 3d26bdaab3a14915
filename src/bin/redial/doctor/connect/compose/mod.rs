//! Finds the workers in Compose files.

mod container;
mod document;
pub mod interpolate;
mod order;
mod pattern;
mod service;
mod variables;
pub mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use container::Container;
pub use variables::Variables;

use super::input::{BadInput, Input, Place, identity};
use super::settings::{Settings, Value, Values};
use document::Document;
use service::Service;
use yaml::{Content, Node};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_SERVICES: usize = 2000;

/// A service whose settings describe a worker.
pub struct WorkerService {
    /// Which of its project's containers it is.
    pub index: usize,
    pub name: String,
    pub place: Place,
    pub settings: Settings,
}

/// Makes a project of the files of each folder, and those that amend them from elsewhere.
/// A file is its path and its text.
pub fn projects<'a>(
    files: impl Iterator<Item = (&'a Path, &'a str)>,
    input: &Input,
    environment: &Values,
) -> Result<Vec<Project>, BadInput> {
    let mut projects = Vec::new();
    for files in order::group(files) {
        let mut project = None;
        for (path, text) in files.into_iter().filter(|(path, _)| !input.was_named(path)) {
            project.get_or_insert_with(|| Project::new(path)).add_file(
                path,
                text,
                input,
                environment,
            )?;
        }
        projects.extend(project);
    }
    Ok(projects)
}

/// The Compose files that are merged into one, and so share a name and a default network.
pub struct Project {
    /// The first of its files.
    pub path: PathBuf,
    /// What tells it from other projects: the name that it was given, or else its folder's path.
    id: String,
    /// What Docker puts in the names of its containers and networks.
    name: String,
    services: Vec<Service>,
    /// Whether an included file, which may have more services, could not be read.
    is_partial: bool,
    /// The networks that have a `name` of their own.
    network_names: BTreeMap<String, String>,
    external_networks: BTreeSet<String>,
}

impl Project {
    fn new(path: &Path) -> Self {
        let folder = folder_of(path);
        let name = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        Self {
            path: path.to_owned(),
            id: folder.display().to_string(),
            name: name.replace(
                |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c),
                "",
            ),
            services: Vec::new(),
            is_partial: false,
            network_names: BTreeMap::new(),
            external_networks: BTreeSet::new(),
        }
    }

    fn rename(&mut self, name: &Value) {
        (self.id, self.name) = match name.known().filter(|it| !pattern::is_open(it)) {
            Some("") => return,
            Some(name) => (name.to_owned(), name.to_owned()),
            None => (
                folder_of(&self.path).display().to_string(),
                pattern::ANY.to_owned(),
            ),
        };
    }

    fn add_file(
        &mut self,
        path: &Path,
        text: &str,
        input: &Input,
        environment: &Values,
    ) -> Result<(), BadInput> {
        // Compose takes every file's paths and variables from the folder of the first.
        let folder = &parent(&self.path).to_owned();
        let variables = Variables::new(input, environment)
            .with_dotenv_in(folder, &Place::Line(path.into(), 1))?;
        for document in Document::parse_all(path, folder, text, &variables)? {
            if let Some(name) = document
                .root
                .get("name")
                .filter(|it| !matches!(it.content, Content::Null))
            {
                self.rename(&document.value(name)?);
            }
            self.add(&document, 0)?;
        }
        if let Some(name) = variables.get("COMPOSE_PROJECT_NAME") {
            self.rename(name);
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
                let documents = document.open(file)?;
                self.is_partial |= documents.is_none();
                documents
                    .iter()
                    .flatten()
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
            self.network_names.insert(
                key.to_owned(),
                pattern::of(&document.value(name)?).to_owned(),
            );
        }
        Ok(())
    }

    /// A definition amends an earlier one of its name, as in `docker compose -f A -f B`.
    fn add_service(
        &mut self,
        name: &str,
        definition: &Node,
        document: &Document<'_>,
    ) -> Result<(), BadInput> {
        let place = document.place(definition);
        let whole = order::is_whole(definition).then(|| place.clone());
        if let Some(earlier) = self.services.iter_mut().find(|it| it.name == name) {
            earlier.whole_definitions.extend(whole);
            return earlier.merge(definition, document);
        }
        if self.services.len() == MAX_SERVICES {
            return Err(place.error(format!(
                "the project is over the limit of {MAX_SERVICES} services"
            )));
        }
        let mut service = Service::new(name, place);
        service.whole_definitions.extend(whole);
        service.merge(definition, document)?;
        self.services.push(service);
        Ok(())
    }

    fn service(&self, name: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.name == name)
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
    ) -> Result<Vec<WorkerService>, BadInput> {
        let mut workers = Vec::new();
        for (index, service) in self.services.into_iter().enumerate() {
            let variables = service.variables();
            let mut settings = Settings::from_variables(&variables, prefix);
            settings.is_partial |= service.is_partial;
            let may_be_worker = settings.describe_a_worker() || looks_like_a_worker(&service);
            if may_be_worker && service.whole_definitions.len() > 1 {
                input.note(format!(
                    "{}: service {} has an image in more than one file, and the definitions were merged; if the files are alternatives, check each alone",
                    service.place, service.name
                ));
            }
            match service.bad_env_file {
                Some(error) if may_be_worker => return Err(error),
                Some(error) => input.note(format!(
                    "{}; service {} is taken to be no worker",
                    error.0, service.name
                )),
                None if settings.describe_a_worker() => {
                    let (name, place) = (service.name, service.place);
                    workers.push(WorkerService {
                        index,
                        name,
                        place,
                        settings,
                    });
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

/// Goes by the image, or else the service's name: `connect-2`, but not `connect-ui` or `connector-init`.
fn looks_like_a_worker(service: &Service) -> bool {
    let image = service.scalars.get("image").and_then(|image| {
        let name = image.text.rsplit('/').next()?.split([':', '@']).next()?;
        (!pattern::is_open(name)).then_some(name)
    });
    let name = image.unwrap_or(&service.name).trim_end_matches("-base");
    name.trim_end_matches(|c: char| !c.is_ascii_alphabetic())
        .ends_with("connect")
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn folder_of(path: &Path) -> PathBuf {
    identity(path)
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default()
}
