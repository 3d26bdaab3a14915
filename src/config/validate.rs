//! Checks on a whole [`Config`].

use super::jaas::LoginModule;
use super::{
    Acks, Config, ConfigError, DnsLookup, GroupProtocol, Origin, SecurityConfig, Warning, table,
};

impl Config {
    /// Checks that each value is within its bounds, and that the settings agree with each other.
    ///
    /// A client does this when it is built, so fields that were assigned directly are checked too.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.check_values()?;
        if self.bootstrap_servers.is_empty() {
            return Err(ConfigError::new("bootstrap.servers", "is not set"));
        }
        Ok(())
    }

    /// All of [`validate`](Self::validate), short of asking for `bootstrap.servers`.
    pub(super) fn check_values(&self) -> Result<(), ConfigError> {
        for row in table::rows() {
            row.field
                .check(self)
                .map_err(|problem| self.error(row.name, problem))?;
        }
        self.check_mechanism()?;
        self.check_producer()?;
        self.check_consumer()
    }

    /// The default mechanism would send a SCRAM password in the clear.
    fn check_mechanism(&self) -> Result<(), ConfigError> {
        let needed = match self.provenance.login_module {
            Some(LoginModule::Scram) => "SCRAM-SHA-256 or SCRAM-SHA-512",
            Some(LoginModule::OAuthBearer) => "OAUTHBEARER",
            Some(LoginModule::Iam) => "AWS_MSK_IAM",
            Some(LoginModule::Plain | LoginModule::Kerberos) | None => return Ok(()),
        };
        if self.security.protocol.uses_sasl() && self.origin("sasl.mechanism") == Origin::Default {
            let problem = format!("needs sasl.mechanism to be set to {needed}");
            return Err(self.error("sasl.jaas.config", problem));
        }
        Ok(())
    }

    fn check_producer(&self) -> Result<(), ConfigError> {
        let producer = &self.producer;
        if producer.idempotent() && producer.acks != Acks::All {
            let problem = format!("needs acks=all, but acks is {}", producer.acks);
            return Err(self.error("enable.idempotence", problem));
        }
        if producer.idempotent() && producer.retries == 0 {
            return Err(self.error("enable.idempotence", "needs retries above 0"));
        }
        if producer.linger >= producer.delivery_timeout {
            return Err(self.out_of_order("linger.ms", "delivery.timeout.ms"));
        }
        Ok(())
    }

    fn check_consumer(&self) -> Result<(), ConfigError> {
        let consumer = &self.consumer;
        if consumer.group_protocol == GroupProtocol::Classic
            && consumer.heartbeat_interval >= consumer.session_timeout
        {
            return Err(self.out_of_order("heartbeat.interval.ms", "session.timeout.ms"));
        }
        Ok(())
    }

    /// Blames whichever of the two was set.
    fn out_of_order(&self, lesser: &str, greater: &str) -> ConfigError {
        let (blamed, relation, other) = match self.origin(lesser) {
            Origin::Default => (greater, "more", lesser),
            _ => (lesser, "less", greater),
        };
        let bound = self
            .get(other)
            .map(|setting| setting.value)
            .unwrap_or_default();
        self.error(
            blamed,
            format!("must be {relation} than {other}, which is {bound}"),
        )
    }

    /// What was accepted but is probably a mistake. A client logs these when it is built.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.provenance.warnings().to_vec();
        warnings.extend(self.refusal_warnings());
        let protocol = self.security.protocol;
        let mut unheeded = |name: &str, what: &str| {
            let problem = format!("{what}, but security.protocol is {protocol}, and that is used");
            warnings.push(Warning(self.error(name, problem)));
        };
        for scheme in self
            .provenance
            .schemes
            .iter()
            .filter(|scheme| **scheme != protocol)
        {
            unheeded("bootstrap.servers", &format!("says {scheme}://"));
        }
        if !protocol.uses_sasl() && self.security.sasl_username.is_some() {
            unheeded("sasl.username", "is for SASL");
        }
        let mut stores =
            table::rows().filter(|row| row.name.starts_with("ssl.") && row.field.is_secret());
        if !protocol.uses_tls()
            && let Some(store) = stores.find(|row| !row.field.show(self).is_empty())
        {
            unheeded(store.name, "is for TLS");
        }
        if protocol.uses_tls()
            && self.client_dns_lookup == DnsLookup::ResolveCanonicalBootstrapServersOnly
        {
            let problem = "lets reverse DNS choose the name that a certificate must match";
            warnings.push(Warning(self.error("client.dns.lookup", problem)));
        }
        warnings.extend(self.login_warnings());
        warnings
    }

    fn login_warnings(&self) -> impl Iterator<Item = Warning> {
        let SecurityConfig { oauth, aws, .. } = &self.security;
        let exposed = oauth.token_endpoint.as_ref().filter(|it| it.is_exposed());
        let exposed = exposed.map(|_| {
            let problem = "is plain `http:`, so anyone on the way can read the client secret and \
                           the tokens; use `https:`";
            ("sasl.oauthbearer.token.endpoint.url", problem.to_owned())
        });
        let unassumed = (aws.profile.is_some() && aws.role_arn.is_some()).then(|| {
            let problem = "is ignored, as in Java, since a profile is named; \
                           put role_arn in that profile";
            ("sasl.aws.role.arn", problem.to_owned())
        });
        let doubts = [exposed, unassumed, self.missing_feature()];
        (doubts.into_iter().flatten()).map(|(name, problem)| Warning(self.error(name, problem)))
    }

    fn origin(&self, name: &str) -> Origin {
        table::find(name).map_or(Origin::Default, |row| self.origin_of(row))
    }

    fn error(&self, name: &str, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(name, problem).at(&self.origin(name))
    }
}
