//! A worker's properties, whichever way they were written.

use std::collections::BTreeMap;

use redial::config::syntax::{parse_properties, property_name};

use super::input::Place;

const USUAL_PREFIX: &str = "CONNECT_";

/// Strimzi's image takes the servers in one variable, and the text of a properties file in another.
const STRIMZI_SERVERS: &str = "KAFKA_CONNECT_BOOTSTRAP_SERVERS";
const STRIMZI_PROPERTIES: &str = "KAFKA_CONNECT_CONFIGURATION";

/// What Debezium's image reads without a prefix, and the property that each sets.
const UNPREFIXED: [(&str, &str); 8] = [
    ("BOOTSTRAP_SERVERS", "bootstrap.servers"),
    ("GROUP_ID", "group.id"),
    ("CONFIG_STORAGE_TOPIC", "config.storage.topic"),
    ("OFFSET_STORAGE_TOPIC", "offset.storage.topic"),
    ("STATUS_STORAGE_TOPIC", "status.storage.topic"),
    ("ADVERTISED_HOST_NAME", "rest.advertised.host.name"),
    ("ADVERTISED_PORT", "rest.advertised.port"),
    ("REST_PORT", "rest.port"),
];

/// The starts of names that only a worker has.
const WORKER_ONLY: [&str; 7] = [
    "config.storage.",
    "offset.storage.",
    "status.storage.",
    "rest.advertised.",
    "internal.key.converter",
    "internal.value.converter",
    "plugin.path",
];

/// Values by the name of their variable or property.
pub type Values = BTreeMap<String, Value>;

#[derive(Clone)]
pub struct Value {
    /// The value; or, if that can't be known, what stands for it.
    pub text: String,
    pub is_known: bool,
    pub place: Place,
}

impl Value {
    pub fn new(text: impl Into<String>, place: Place) -> Self {
        Self {
            text: text.into(),
            is_known: true,
            place,
        }
    }

    pub fn unknown(text: impl Into<String>, place: Place) -> Self {
        Self {
            is_known: false,
            ..Self::new(text, place)
        }
    }

    pub fn known(&self) -> Option<&str> {
        self.is_known.then_some(&self.text)
    }

    /// The value as the worker sees it: trimmed, and unknown if something later fills it in.
    /// Quotes that are left by now reach Java, which keeps them.
    fn settled(&self) -> Self {
        let text = self.text.trim();
        let is_wrapped = |mark| text.len() > 4 && text.starts_with(mark) && text.ends_with(mark);
        let is_template = text.contains(['$', '{', '<', '`', '%', '@']) || is_wrapped("__");
        Self {
            text: text.to_owned(),
            is_known: self.is_known && !is_template,
            place: self.place.clone(),
        }
    }
}

/// The properties of one worker.
#[derive(Default)]
pub struct Settings {
    values: Values,
    /// Whether a source could not be read, so that a property that seems unset may be set.
    pub is_partial: bool,
    /// Whether the names had a prefix, which by itself says that they are Connect's.
    has_prefix: bool,
    /// Whether they are from a properties file, and not the variables of a container.
    pub are_properties: bool,
    /// The variable that gave each value.
    variables: BTreeMap<String, String>,
    /// How another property would be given.
    naming: Naming,
}

#[derive(Default)]
enum Naming {
    #[default]
    Property,
    Prefixed(String),
    Strimzi,
}

impl Settings {
    pub fn from_properties(properties: &Values) -> Self {
        let settled = properties
            .iter()
            .map(|(name, value)| (name.clone(), value.settled()));
        Self {
            values: settled.collect(),
            are_properties: true,
            ..Self::default()
        }
    }

    /// Takes the variables that start with `prefix`.
    pub fn from_prefixed(variables: &Values, prefix: &str) -> Self {
        let mut settings = Self {
            has_prefix: prefix.contains("CONNECT"),
            ..Self::default()
        };
        settings.add_prefixed(variables, prefix);
        settings
    }

    /// Takes the variables of any of the usual images, or those that start with `prefix`.
    pub fn from_variables(variables: &Values, prefix: Option<&str>) -> Self {
        let mut settings = Self::from_prefixed(variables, USUAL_PREFIX);
        let mut evident = variables
            .keys()
            .filter_map(|name| name.strip_suffix("CONFIG_STORAGE_TOPIC"));
        match evident.next() {
            Some("") => settings.add_unprefixed(variables),
            Some(evident) => settings.add_prefixed(variables, evident),
            None => settings.add_strimzi(variables),
        }
        if let Some(chosen) = prefix.map(|prefix| Self::from_prefixed(variables, prefix))
            && chosen.describe_a_worker()
        {
            settings.values.extend(chosen.values);
            settings.variables.extend(chosen.variables);
            if !matches!(settings.naming, Naming::Strimzi) {
                settings.naming = chosen.naming;
            }
        }
        settings
    }

    fn add_prefixed(&mut self, variables: &Values, prefix: &str) {
        self.naming = Naming::Prefixed(prefix.to_owned());
        for (variable, value) in variables {
            if let Some(property) = property_name(variable, prefix) {
                self.add_variable(&property, variable, value);
            }
        }
    }

    fn add_unprefixed(&mut self, variables: &Values) {
        for (variable, property) in UNPREFIXED {
            if let Some(value) = variables.get(variable) {
                self.add_variable(property, variable, value);
            }
        }
    }

    fn add_strimzi(&mut self, variables: &Values) {
        let Some(text) = variables.get(STRIMZI_PROPERTIES) else {
            return;
        };
        self.naming = Naming::Strimzi;
        if let Some(servers) = variables.get(STRIMZI_SERVERS) {
            self.add_variable("bootstrap.servers", STRIMZI_SERVERS, servers);
        }
        let entries = parse_properties(&text.text);
        self.is_partial = !text.is_known || entries.is_err();
        // The image sets every protocol again, from variables of its own.
        let entries = entries.into_iter().flatten();
        for entry in entries.filter(|it| !it.key.ends_with("security.protocol")) {
            let value = Value::new(entry.value, text.place.clone());
            self.variables.remove(&entry.key);
            self.values.insert(entry.key, value.settled());
        }
    }

    fn add_variable(&mut self, property: &str, variable: &str, value: &Value) {
        self.values.insert(property.to_owned(), value.settled());
        self.variables
            .insert(property.to_owned(), variable.to_owned());
    }

    /// A property's name for a fix, with what to write if this worker takes variables.
    pub fn spell(&self, property: &str) -> String {
        match (self.variables.get(property), &self.naming) {
            (Some(variable), _) => format!("{property} ({variable})"),
            (None, Naming::Property) => property.to_owned(),
            (None, Naming::Prefixed(prefix)) => {
                let name = property.replace('.', "_").to_ascii_uppercase();
                let is_joined = prefix.is_empty() || prefix.ends_with('_');
                let joint = if is_joined { "" } else { "_" };
                format!("{property} ({prefix}{joint}{name})")
            }
            (None, Naming::Strimzi) => format!("{property} (in {STRIMZI_PROPERTIES})"),
        }
    }

    /// Tells a worker from a client, a connector, and a service with a `CONNECT_TIMEOUT`.
    pub fn describe_a_worker(&self) -> bool {
        let has = |name| self.values.contains_key(name);
        let is_worker_only =
            |name: &String| WORKER_ONLY.iter().any(|start| name.starts_with(start));
        let converts = has("key.converter") || has("value.converter");
        let is_worker = self.values.keys().any(is_worker_only)
            || (has("bootstrap.servers") && converts)
            || (self.has_prefix && (has("group.id") || has("bootstrap.servers")));
        is_worker && !has("connector.class")
    }

    /// A property's value, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values
            .get(name)
            .filter(|value| value.known() != Some(""))
    }

    pub fn known(&self, name: &str) -> Option<&str> {
        self.get(name)?.known()
    }

    /// Whether a property is certainly unset.
    pub fn lacks(&self, name: &str) -> bool {
        !self.is_partial && self.get(name).is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values
            .iter()
            .map(|(name, value)| (name.as_str(), value))
    }
}
