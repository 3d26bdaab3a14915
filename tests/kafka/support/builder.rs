//! Describes a cluster before it starts.

use super::Kafka;

/// The shape of a cluster. By default: one broker, with the `DIRECT` and `NAMED` listeners.
pub struct Builder {
    pub(super) brokers: i32,
    pub(super) has_racks: bool,
    pub(super) listeners: Vec<Listener>,
    pub(super) properties: Vec<(String, String)>,
    pub(super) jvm_options: Vec<String>,
    pub(super) scram_users: Vec<(String, String)>,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            brokers: 1,
            has_racks: false,
            listeners: vec![
                Listener::new("DIRECT", "PLAINTEXT").advertise("127.0.0.1:{port}"),
                Listener::new("NAMED", "PLAINTEXT"),
            ],
            properties: Vec::new(),
            jvm_options: Vec::new(),
            scram_users: Vec::new(),
        }
    }

    /// Their ids count from 1.
    pub fn brokers(mut self, count: i32) -> Self {
        self.brokers = count;
        self
    }

    /// Puts broker N in `rack-N`.
    pub fn racks(mut self) -> Self {
        self.has_racks = true;
        self
    }

    pub fn listener(mut self, listener: Listener) -> Self {
        self.listeners.push(listener);
        self
    }

    /// Sets a property on every server, over the harness's own value.
    pub fn property(mut self, name: &str, value: impl ToString) -> Self {
        self.properties.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn jvm_option(mut self, option: String) -> Self {
        self.jvm_options.push(option);
        self
    }

    /// Adds a user for both SCRAM-SHA-256 and SCRAM-SHA-512.
    pub fn scram_user(mut self, name: &str, password: &str) -> Self {
        self.scram_users.push((name.into(), password.into()));
        self
    }

    /// Returns once every broker serves.
    pub async fn start(self) -> Kafka {
        Kafka::launch(self).await
    }
}

/// A listener that every broker opens on a port of its own at 127.0.0.1.
pub struct Listener {
    pub(super) name: String,
    pub(super) protocol: String,
    advertised: String,
}

impl Listener {
    /// Broker N advertises it as `bN.kafka.test`.
    pub fn new(name: &str, protocol: &str) -> Self {
        Self {
            name: name.to_owned(),
            protocol: protocol.to_owned(),
            advertised: "b{id}.kafka.test:{port}".to_owned(),
        }
    }

    /// Advertises another `host:port`, in which `{id}` and `{port}` stand for the broker's own.
    pub fn advertise(mut self, template: &str) -> Self {
        self.advertised = template.to_owned();
        self
    }

    pub(super) fn advertised(&self, id: i32, port: u16) -> String {
        self.advertised
            .replace("{id}", &id.to_string())
            .replace("{port}", &port.to_string())
    }
}
