//! Finds the workers in Kubernetes manifests: in containers' variables, and in Strimzi's resources.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::compose::yaml::{self, Content, Node};
use super::input::{BadInput, Input, Place};
use super::settings::{Settings, Value, Values};
use super::worker::{Pods, Worker};

/// Strimzi's field for each property, and its default.
const STRIMZI_FIELDS: [(&str, &str, &str); 4] = [
    ("groupId", "group.id", "connect-cluster"),
    (
        "configStorageTopic",
        "config.storage.topic",
        "connect-cluster-configs",
    ),
    (
        "offsetStorageTopic",
        "offset.storage.topic",
        "connect-cluster-offsets",
    ),
    (
        "statusStorageTopic",
        "status.storage.topic",
        "connect-cluster-status",
    ),
];
const STRIMZI_REPLICAS: usize = 3;
/// The operator sets these itself, whatever `spec.config` says.
const STRIMZI_OWN: [&str; 6] = [
    "bootstrap.servers",
    "listeners",
    "rest.",
    "sasl.",
    "security.",
    "ssl.",
];

/// One object of a manifest.
pub struct Resource {
    path: Rc<Path>,
    root: Node,
}

/// The objects of all files, since one may take its variables from another's ConfigMap.
pub struct Manifests<'a> {
    /// By namespace and name.
    config_maps: BTreeMap<(&'a str, &'a str), &'a Resource>,
    /// The files that have a worker or one of its ConfigMaps.
    pub used: BTreeSet<Rc<Path>>,
    /// The objects that have a worker's settings, and a kind that is not read.
    pub unread: Vec<String>,
    input: &'a Input,
}

/// The objects in `text`. Empty if it is no manifest, or no YAML.
pub fn parse(path: &Path, text: &str, input: &Input) -> Result<Vec<Resource>, BadInput> {
    let path = Rc::<Path>::from(path);
    let mut resources = Vec::new();
    let documents = yaml::parse(text).unwrap_or_default();
    let is_object = |it: &Node| it.get("apiVersion").and(it.get("kind")).is_some();
    if !documents.iter().any(is_object) {
        return Ok(resources);
    }
    for document in documents {
        input.spend(
            document.weight,
            &Place::Line(Rc::clone(&path), document.line),
        )?;
        // `kubectl get` wraps its objects in a list.
        let items = document.get("items").map_or(&[][..], Node::items);
        resources.extend([&document].into_iter().chain(items).map(|root| Resource {
            path: Rc::clone(&path),
            root: root.clone(),
        }));
    }
    Ok(resources)
}

impl<'a> Manifests<'a> {
    pub fn new(resources: &'a [Resource], input: &'a Input) -> Self {
        let config_maps = resources.iter().filter(|it| it.kind() == "ConfigMap");
        Self {
            config_maps: config_maps
                .map(|it| ((it.namespace(), it.name()), it))
                .collect(),
            used: BTreeSet::new(),
            unread: Vec::new(),
            input,
        }
    }

    pub fn workers(
        &mut self,
        resource: &'a Resource,
        prefix: Option<&str>,
    ) -> Result<Vec<Worker>, BadInput> {
        let mut workers = Vec::new();
        match resource.kind() {
            "KafkaConnect" => {
                let settings = resource.strimzi_settings();
                workers.push(resource.worker(&resource.root, settings, None, self.input))
            }
            "Deployment" | "StatefulSet" => {
                for container in resource.containers() {
                    let (variables, is_partial) = self.variables(resource, container)?;
                    let mut settings = Settings::from_variables(&variables, prefix);
                    settings.is_partial |= is_partial;
                    if settings.describe_a_worker() {
                        let name = text_at(container, "name").unwrap_or_default();
                        workers.push(resource.worker(container, settings, Some(name), self.input));
                    }
                }
            }
            _ if self.looks_like_a_worker(resource, prefix) => {
                let (place, kind) = (resource.place(&resource.root), resource.kind());
                self.unread
                    .push(format!("{place}: the object of kind `{kind}`"));
                self.used.insert(Rc::clone(&resource.path));
            }
            _ => {}
        }
        self.used
            .extend(workers.first().map(|_| Rc::clone(&resource.path)));
        Ok(workers)
    }

    /// Goes by the content, since a kind may be misspelt, or some operator's own.
    fn looks_like_a_worker(&mut self, resource: &'a Resource, prefix: Option<&str>) -> bool {
        let api = text_at(&resource.root, "apiVersion").unwrap_or_default();
        if api.starts_with("kafka.strimzi.io/") {
            return resource.kind() != "KafkaBridge"
                && at(&resource.root, "spec.bootstrapServers").is_some();
        }
        resource.containers().iter().any(|container| {
            let variables = self.variables(resource, container);
            variables.is_ok_and(|(it, _)| Settings::from_variables(&it, prefix).describe_a_worker())
        })
    }

    /// A container's variables, and whether it has more that can't be seen.
    fn variables(
        &mut self,
        resource: &'a Resource,
        container: &'a Node,
    ) -> Result<(Values, bool), BadInput> {
        let (mut variables, mut is_partial) = (Values::new(), false);
        let list = |key| container.get(key).map_or(&[][..], Node::items);
        for source in list("envFrom") {
            let Some((map, data)) = self.config_map(resource, source.get("configMapRef")) else {
                is_partial = true;
                continue;
            };
            let prefix = text_at(source, "prefix").unwrap_or_default();
            for (key, node) in data.entries() {
                self.input.spend(
                    prefix.len() + key.len() + node.weight,
                    &resource.place(source),
                )?;
                variables.insert(format!("{prefix}{key}"), map.value(node));
            }
        }
        for entry in list("env") {
            let place = resource.place(entry);
            let name = text_at(entry, "name")
                .ok_or_else(|| place.error("expected a `name` in each entry of `env`"))?;
            let value = match (entry.get("valueFrom"), entry.get("value")) {
                (Some(source), _) => {
                    let reference = source.get("configMapKeyRef");
                    let found = self.config_map(resource, reference);
                    let found = found.and_then(|(map, data)| {
                        Some(map.value(data.get(text_at(reference?, "key")?)?))
                    });
                    found.unwrap_or_else(|| Value::unknown("valueFrom", place.clone()))
                }
                (None, Some(node)) => self.expand(resource.value(node), &variables)?,
                (None, None) => Value::new("", place.clone()),
            };
            self.input.spend(value.text.len(), &place)?;
            variables.insert(name.to_owned(), value);
        }
        Ok((variables, is_partial))
    }

    /// The ConfigMap that `reference` names, and its data.
    fn config_map(
        &mut self,
        user: &'a Resource,
        reference: Option<&'a Node>,
    ) -> Option<(&'a Resource, &'a Node)> {
        let map = *self
            .config_maps
            .get(&(user.namespace(), text_at(reference?, "name")?))?;
        self.used.insert(Rc::clone(&map.path));
        Some((map, map.root.get("data")?))
    }

    /// Fills in each `$(NAME)` of an earlier variable. Any that is left makes the value unknown.
    fn expand(&self, value: Value, earlier: &Values) -> Result<Value, BadInput> {
        let mut parts = value.text.split("$(");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let reference = part.split_once(')').filter(|_| !text.ends_with('$'));
            let known =
                reference.and_then(|(name, rest)| Some((earlier.get(name)?.known()?, rest)));
            let (filling, rest) = known.unwrap_or(("$(", part));
            self.input.spend(filling.len(), &value.place)?;
            text.extend([filling, rest]);
        }
        Ok(Value { text, ..value })
    }
}

impl Resource {
    fn kind(&self) -> &str {
        text_at(&self.root, "kind").unwrap_or_default()
    }

    fn name(&self) -> &str {
        text_at(&self.root, "metadata.name").unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        text_at(&self.root, "metadata.namespace").unwrap_or("default")
    }

    fn containers(&self) -> &[Node] {
        let of_pods = at(&self.root, "spec.template.spec.containers");
        let containers = of_pods.or(at(&self.root, "spec.containers"));
        containers.map_or(&[], Node::items)
    }

    fn place(&self, node: &Node) -> Place {
        Place::Line(Rc::clone(&self.path), node.line)
    }

    fn value(&self, node: &Node) -> Value {
        match &node.content {
            Content::Text(text) => Value::new(&**text, self.place(node)),
            Content::Null => Value::new("", self.place(node)),
            _ => Value::unknown("a template", self.place(node)),
        }
    }

    /// Without a `container`, the operator makes the pods.
    fn worker(
        &self,
        node: &Node,
        settings: Settings,
        container: Option<&str>,
        input: &Input,
    ) -> Worker {
        let name = format!("{}/{}", self.kind(), self.name());
        let replicas = match at(&self.root, "spec.replicas") {
            None if container.is_none() => STRIMZI_REPLICAS,
            None => 1,
            Some(written) => written
                .text()
                .and_then(|it| it.parse().ok())
                .unwrap_or_else(|| {
                    let place = self.place(written);
                    input.note(format!(
                        "{place}: worker {name}: checked as one replica, as `replicas` is no number"
                    ));
                    1
                }),
        };
        let pods = Pods {
            namespace: self.namespace().to_owned(),
            id: format!("{name}/{}", container.unwrap_or_default()),
            replicas,
            is_whole_cluster: container.is_none(),
        };
        Worker::new(name, self.place(node), settings).in_pods(pods)
    }

    fn strimzi_settings(&self) -> Settings {
        let config = at(&self.root, "spec.config")
            .map(Node::entries)
            .unwrap_or_default();
        // It gives the tasks' clients the worker's security too, so none of that is compared.
        let is_kept = |name: &str| {
            !STRIMZI_OWN.iter().any(|it| name.starts_with(it))
                && !name.ends_with(".security.protocol")
        };
        let kept = config.into_iter().filter(|(name, _)| is_kept(name));
        let mut properties =
            Values::from_iter(kept.map(|(name, node)| (name.to_owned(), self.value(node))));
        let field = |name| Some(self.value(self.root.get("spec")?.get(name)?));
        for (name, property, default) in STRIMZI_FIELDS {
            let given = field(name).or_else(|| properties.remove(property));
            let default = || Value::new(default, self.place(&self.root));
            properties.insert(property.to_owned(), given.unwrap_or_else(default));
        }
        let unknown = || Value::unknown("unset", self.place(&self.root));
        properties.insert(
            "bootstrap.servers".into(),
            field("bootstrapServers").unwrap_or_else(unknown),
        );
        Settings::from_properties(&properties)
    }
}

fn at<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(node, Node::get)
}

fn text_at<'a>(node: &'a Node, path: &str) -> Option<&'a str> {
    at(node, path)?.text()
}
