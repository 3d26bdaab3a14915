//! Gathers the workers from files of every kind, and from the environment.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use redial::config::syntax::{is_dotenv, parse_properties, read_text};

use super::compose::{self, Container, Project, Variables};
use super::input::{BadInput, Input, Place, identity};
use super::kubernetes::{self, Manifests, Resource};
use super::settings::{Settings, Value, Values};
use super::worker::Worker;

/// Every worker is compared with every other.
const MAX_WORKERS: usize = 1000;

/// Everything that is deployed together.
#[derive(Default)]
pub struct Deployment {
    pub workers: Vec<Worker>,
    /// Every Compose service, worker or not.
    pub containers: Vec<Rc<Container>>,
    /// The sources in which no worker was found.
    pub without_worker: Vec<Source>,
    /// What could not be read.
    pub notes: Vec<String>,
}

/// What was not checked, by name.
pub enum Source {
    /// A file that is not for Kubernetes, or the environment.
    Plain(String),
    Manifest(String),
    /// One object of a manifest, whose kind is not read.
    Object(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Yaml,
    Dotenv,
    Properties,
}

struct File<'a> {
    path: &'a Path,
    text: String,
    format: Format,
}

impl Deployment {
    /// With a `prefix`, the environment may be a worker too.
    pub fn read(
        paths: &[PathBuf],
        prefix: Option<&str>,
        environment: &Values,
    ) -> Result<Self, BadInput> {
        let mut seen = BTreeSet::new();
        let distinct = paths.iter().filter(|path| seen.insert(identity(path)));
        let files = distinct
            .map(|path| File::read(path))
            .collect::<Result<Vec<_>, _>>()?;
        let (yaml, plain): (Vec<_>, _) =
            files.into_iter().partition(|it| it.format == Format::Yaml);
        let (mut deployment, input) = (Self::default(), Input::default());
        let (mut stacks, mut manifests, mut resources) = (Vec::new(), Vec::new(), Vec::new());
        for file in &yaml {
            let found = kubernetes::parse(file.path, &file.text, &input)?;
            // What is wrong with a file that is no YAML comes out when it is read as Compose.
            if found.is_empty() {
                stacks.push((file.path, file.text.as_str()));
            } else {
                manifests.push(file.path);
            }
            resources.extend(found);
        }
        let projects = compose::projects(stacks.into_iter(), &input, environment)?;
        deployment.add_projects(projects, prefix, &input)?;
        deployment.add_manifests(&manifests, &resources, prefix, &input)?;
        for file in plain.iter().filter(|file| !input.was_named(file.path)) {
            deployment.add_file(file, prefix, &input)?;
        }
        if let Some(prefix) = prefix {
            let settings = Settings::from_prefixed(environment, prefix);
            if settings.describe_a_worker() || paths.is_empty() {
                deployment.add(format!("{prefix}*"), Place::Environment, settings)?;
            }
        }
        deployment.notes = input.into_notes();
        Ok(deployment)
    }

    fn add_projects(
        &mut self,
        projects: Vec<Project>,
        prefix: Option<&str>,
        input: &Input,
    ) -> Result<(), BadInput> {
        let containers: Vec<_> = projects.iter().map(Project::containers).collect();
        self.containers = containers.concat();
        for (project, own) in projects.into_iter().zip(containers) {
            let name = project.path.display().to_string();
            let workers = project.into_workers(prefix, input)?;
            if workers.is_empty() {
                self.without_worker.push(Source::Plain(name));
            }
            for service in workers {
                let worker = Worker::new(service.name, service.place, service.settings);
                self.push(worker.inside(&own[service.index], &self.containers))?;
            }
        }
        Ok(())
    }

    fn add_manifests(
        &mut self,
        paths: &[&Path],
        resources: &[Resource],
        prefix: Option<&str>,
        input: &Input,
    ) -> Result<(), BadInput> {
        let mut manifests = Manifests::new(resources, input);
        for resource in resources {
            let workers = manifests.workers(resource, prefix)?;
            workers.into_iter().try_for_each(|it| self.push(it))?;
        }
        let unused = paths.iter().filter(|path| !manifests.used.contains(**path));
        let unused = unused.map(|path| Source::Manifest(path.display().to_string()));
        let unread = manifests.unread.into_iter().map(Source::Object);
        self.without_worker.extend(unused.chain(unread));
        Ok(())
    }

    fn add_file(
        &mut self,
        file: &File<'_>,
        prefix: Option<&str>,
        input: &Input,
    ) -> Result<(), BadInput> {
        let (name, settings) = (
            file.path.display().to_string(),
            file.settings(prefix, input)?,
        );
        // A project's `.env` is a worker only if the project leaves that worker's settings alone.
        if let Some(used) = input.used_lines(file.path) {
            if !settings.describe_a_worker() {
                return Ok(());
            }
            let is_used =
                |place: &Place| matches!(place, Place::Line(_, line) if used.contains(line));
            if settings.iter().any(|(_, value)| is_used(&value.place)) {
                input.note(format!("{name}: not checked as a worker of its own, as a Compose file takes settings from it"));
                return Ok(());
            }
        }
        self.add(name, Place::Line(file.path.into(), 1), settings)
    }

    fn add(&mut self, name: String, place: Place, settings: Settings) -> Result<(), BadInput> {
        if settings.describe_a_worker() {
            return self.push(Worker::new(name, place, settings));
        }
        self.without_worker.push(Source::Plain(name));
        Ok(())
    }

    fn push(&mut self, worker: Worker) -> Result<(), BadInput> {
        if self.workers.len() == MAX_WORKERS {
            return Err(worker
                .place
                .error(format!("this is over the limit of {MAX_WORKERS} workers")));
        }
        self.workers.push(worker);
        Ok(())
    }
}

impl<'a> File<'a> {
    fn read(path: &'a Path) -> Result<Self, BadInput> {
        let text = read_text(path).map_err(|cause| BadInput(cause.to_string()))?;
        Ok(Self {
            path,
            format: Format::of(path, &text),
            text,
        })
    }

    fn settings(&self, prefix: Option<&str>, input: &Input) -> Result<Settings, BadInput> {
        if self.format == Format::Dotenv {
            // The file is for another machine, so this one's variables say nothing about it.
            let variables =
                Variables::new(input, &Values::new()).parse_env_file(self.path, &self.text)?;
            return Ok(Settings::from_variables(&variables, prefix));
        }
        let path = Rc::<Path>::from(self.path);
        let place = |line| Place::Line(Rc::clone(&path), line);
        let entries =
            parse_properties(&self.text).map_err(|bad| place(bad.line).error(bad.problem))?;
        let values = entries
            .into_iter()
            .map(|it| (it.key, Value::new(it.value, place(it.line))));
        Ok(Settings::from_properties(&values.collect()))
    }
}

impl Format {
    /// Goes by the content, since these files have all sorts of names.
    fn of(path: &Path, text: &str) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let has_yaml_key = |line: &str| {
            let line = line.trim_start_matches([' ', '{']).replace('"', "");
            line.starts_with("services:") || line.starts_with("apiVersion:")
        };
        if ["yml", "yaml", "json"].iter().any(|it| extension == *it)
            || text.split(['\n', '\r']).any(has_yaml_key)
        {
            Self::Yaml
        } else if is_dotenv(text) {
            Self::Dotenv
        } else {
            Self::Properties
        }
    }
}
