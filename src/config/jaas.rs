//! Reads `sasl.jaas.config`. Any part of it may be a password, so no error quotes it.

use super::text::unquote;
use super::{Config, ConfigError, Secret, Warning, table};

const FORM: &str = r#"expected `LoginModuleClass required username="..." password="...";`"#;
const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const TOKEN_SOURCE: &str = "sasl.oauthbearer.token.file";

/// The kinds of login module that can be honoured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoginModule {
    Plain,
    Scram,
    OAuthBearer,
    Kerberos,
    Iam,
}

/// Options, and the settings that they stand for. Other options tune Java's own classes.
const OAUTH_OPTIONS: &[(&str, &str)] = &[
    ("clientId", "sasl.oauthbearer.client.credentials.client.id"),
    (
        "clientSecret",
        "sasl.oauthbearer.client.credentials.client.secret",
    ),
    ("scope", "sasl.oauthbearer.scope"),
    ("ssl.truststore.location", "https.ca.location"),
    ("ssl.truststore.certificates", "https.ca.pem"),
    ("ssl.truststore.password", "https.ca.password"),
];
/// Strimzi's login handler has names of its own.
const STRIMZI_OPTIONS: &[(&str, &str)] = &[
    ("oauth.token.endpoint.uri", TOKEN_SOURCE),
    ("oauth.access.token.location", TOKEN_SOURCE),
    ("oauth.client.id", "sasl.oauthbearer.client.id"),
    ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
    ("oauth.scope", "sasl.oauthbearer.scope"),
    ("oauth.ssl.truststore.location", "https.ca.location"),
    ("oauth.ssl.truststore.certificates", "https.ca.pem"),
    ("oauth.ssl.truststore.password", "https.ca.password"),
];
/// With one of these, Strimzi asks for another token than the client's own.
const OTHER_GRANTS: [&str; 8] = [
    "oauth.access.token",
    "oauth.audience",
    "oauth.client.assertion",
    "oauth.client.assertion.location",
    "oauth.client.credentials.grant.type",
    "oauth.password.grant.username",
    "oauth.refresh.token",
    "oauth.refresh.token.location",
];
const AWS_OPTIONS: &[(&str, &str)] = &[
    ("awsProfileName", "sasl.aws.profile"),
    ("awsRoleArn", "sasl.aws.role.arn"),
    ("awsRoleSessionName", "sasl.aws.role.session.name"),
    ("awsRoleExternalId", "sasl.aws.role.external.id"),
    ("awsStsRegion", "sasl.aws.sts.region"),
    ("awsRoleAccessKeyId", "sasl.aws.role.access.key.id"),
    ("awsRoleSecretAccessKey", "sasl.aws.role.secret.access.key"),
    ("awsRoleSessionToken", "sasl.aws.role.session.token"),
];
const KERBEROS_OPTIONS: &[(&str, &str)] = &[
    ("serviceName", "sasl.kerberos.service.name"),
    ("principal", "sasl.kerberos.principal"),
    ("keyTab", "sasl.kerberos.keytab"),
];

impl LoginModule {
    /// Goes by the last part of the name, since shading changes the package.
    fn from_class(class: &str) -> Result<Self, String> {
        match class.rsplit('.').next() {
            Some("PlainLoginModule") => Ok(Self::Plain),
            Some("ScramLoginModule") => Ok(Self::Scram),
            Some("OAuthBearerLoginModule") => Ok(Self::OAuthBearer),
            Some("Krb5LoginModule") => Ok(Self::Kerberos),
            Some("IAMLoginModule") => Ok(Self::Iam),
            _ => Err(
                "must start with the class PlainLoginModule, ScramLoginModule, \
                      OAuthBearerLoginModule, Krb5LoginModule or IAMLoginModule"
                    .into(),
            ),
        }
    }

    fn setting(self, option: &str) -> Option<&'static table::Row> {
        let lists: &[_] = match self {
            Self::Plain | Self::Scram => &[],
            Self::OAuthBearer => &[OAUTH_OPTIONS, STRIMZI_OPTIONS, AWS_OPTIONS],
            Self::Kerberos => &[KERBEROS_OPTIONS],
            Self::Iam => &[AWS_OPTIONS],
        };
        let mut known = lists.iter().copied().flatten();
        table::find(known.find(|(name, _)| *name == option)?.1)
    }
}

/// Puts the options of a JAAS line into `config`, which an error leaves as it was.
pub(super) fn apply(line: &str, config: &mut Config) -> Result<LoginModule, String> {
    let (module, mut options) = parse(line)?;
    let option = |wanted: &str| {
        let (_, value) = options.iter().rfind(|(name, _)| name == wanted)?;
        Some(value.expose().to_owned())
    };
    let (username, password) = (option("username"), option("password").map(Secret::new));
    let (uses_keytab, ticket_cache) = (option("useKeyTab"), option("ticketCache"));
    let mut implied = Vec::new();
    for (option, setting, is_given) in [
        ("username", "sasl.username", username.is_some()),
        ("password", "sasl.password", password.is_some()),
    ] {
        if is_given {
            implied.push(setting);
        } else if matches!(module, LoginModule::Plain | LoginModule::Scram) {
            return Err(format!(
                "has no {option}; {FORM}, on one line or with `\\` ending each line but the last"
            ));
        }
    }
    // An earlier line's role or keytab would log in as someone else.
    for name in std::mem::take(&mut config.provenance.set_by_jaas) {
        let _ = table::find(name).map(|row| row.field.set(config, ""));
    }
    let security = &mut config.security;
    (security.sasl_username, security.sasl_password) = (username, password);
    security.kerberos.ticket_cache = ticket_cache.filter(|_| module == LoginModule::Kerberos);
    let extensions = Vec::from_iter(options.iter().filter_map(extension));
    if !extensions.is_empty() {
        security.sasl_extensions = extensions;
        implied.push("sasl.extensions");
    }
    if !uses_keytab.is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        options.retain(|(name, _)| name != "keyTab");
    }
    leave_one_token_source(&mut options, config);
    for (name, value) in &options {
        let Some(row) = module.setting(name) else {
            continue;
        };
        match row.field.set(config, value.expose()) {
            Ok(()) => {
                implied.push(row.name);
                config.provenance.set_by_jaas.push(row.name);
            }
            Err(_) => ignore(name, &format!("expected {}", row.field.accepts()), config),
        }
    }
    config.provenance.implied = implied;
    Ok(module)
}

/// Strimzi's endpoint serves only if nothing else gives the token, and only for client credentials.
fn leave_one_token_source(options: &mut Vec<(String, Secret)>, config: &mut Config) {
    const ENDPOINT: &str = "oauth.token.endpoint.uri";
    const FILE: &str = "oauth.access.token.location";
    let has = |wanted: &str| (options.iter()).any(|it| it.0 == wanted && !it.1.expose().is_empty());
    let security = &config.security;
    let unused: &[_] = if security.sasl_oauthbearer_token_file.is_some() {
        &[ENDPOINT, FILE]
    } else if has(FILE) {
        &[ENDPOINT]
    } else if let Some(other) = OTHER_GRANTS.into_iter().find(|it| has(it)) {
        let reason = "use sasl.oauthbearer.token.file or a TokenProvider for such a token";
        ignore(other, reason, config);
        &[ENDPOINT, FILE]
    } else {
        &[FILE]
    };
    options.retain(|(name, _)| !unused.contains(&name.as_str()));
}

fn ignore(option: &str, advice: &str, config: &mut Config) {
    let problem = format!("its option {option} is ignored; {advice}");
    (config.provenance).warn(|| Warning(ConfigError::new("sasl.jaas.config", problem)));
}

fn extension((name, value): &(String, Secret)) -> Option<(String, String)> {
    let name = match name.as_str() {
        "tokenauth" => name,
        _ => (name.strip_prefix("extension_")).or(name.strip_prefix("oauth.sasl.extension."))?,
    };
    Some((name.into(), value.expose().into()))
}

fn parse(line: &str) -> Result<(LoginModule, Vec<(String, Secret)>), String> {
    let mut scanner = Scanner(unquote(line));
    let module = LoginModule::from_class(&scanner.word()?)?;
    let flag = scanner.word()?;
    if !CONTROL_FLAGS
        .iter()
        .any(|known| known.eq_ignore_ascii_case(&flag))
    {
        return Err(format!("has no `required` after the class; {FORM}"));
    }
    let mut options = Vec::new();
    while let Some((name, value)) = scanner.option()? {
        options.push((name, Secret::new(value)));
    }
    Ok((module, options))
}

/// The text that is still to be read.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// Skips space, comments, and the `\` of a continued line that was pasted into a variable.
    fn skip_space(&mut self) {
        loop {
            self.0 = self
                .0
                .trim_start_matches(|c: char| c.is_whitespace() || c == '\\');
            let end = match self.0.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return,
            };
            self.0 = self.0[2..].split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn at_end(&mut self) -> bool {
        self.skip_space();
        self.0.is_empty()
    }

    /// Java takes a word in quotes wherever it takes one without.
    fn word(&mut self) -> Result<String, String> {
        self.skip_space();
        if let Some(quote @ ('"' | '\'')) = self.0.chars().next() {
            return self.quoted(quote);
        }
        let end = self
            .0
            .find(|c: char| c.is_whitespace() || "=;\"'\\".contains(c));
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        Ok(word.into())
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.skip_space();
        self.0
            .strip_prefix(symbol)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    /// The next `name=value`, or `None` at the end. The final `;` may be missing.
    fn option(&mut self) -> Result<Option<(String, String)>, String> {
        if self.eat(';') && !self.at_end() {
            return Err("goes on after its `;`; only one login module is allowed".into());
        }
        if self.at_end() {
            return Ok(None);
        }
        let name = self.word().unwrap_or_default();
        if name.is_empty() || !self.eat('=') {
            return Err(format!(
                "has an option that is not name=value, perhaps from a quote inside a value; {FORM}"
            ));
        }
        Ok(Some((name, self.value()?)))
    }

    fn value(&mut self) -> Result<String, String> {
        self.0 = self.0.trim_start();
        match self.0.chars().next() {
            Some(quote @ ('"' | '\'')) => self.quoted(quote),
            Some('“' | '”' | '‘' | '’') => {
                Err("has curly quotes; use straight ones".into())
            }
            Some('\\') => Err("has a backslash before a value; remove it".into()),
            _ => Ok(self.bare().into()),
        }
    }

    /// A value without quotes runs to the next space, so it may hold `=` and `;`.
    fn bare(&mut self) -> &'a str {
        let word = self.0.split(char::is_whitespace).next().unwrap_or_default();
        let value = word.strip_suffix(';').unwrap_or(word);
        self.0 = &self.0[value.len()..];
        value
    }

    /// A value in quotes, with the escapes of Java's `StreamTokenizer`.
    fn quoted(&mut self, quote: char) -> Result<String, String> {
        let mut value = String::new();
        let mut chars = self.0[1..].chars();
        while let Some(c) = chars.next() {
            if c == quote {
                self.0 = chars.as_str();
                return Ok(value);
            }
            value.extend(if c == '\\' {
                escaped(&mut chars)
            } else {
                Some(c)
            });
        }
        Err("has a quote that is never closed".into())
    }
}

fn escaped(chars: &mut std::str::Chars<'_>) -> Option<char> {
    Some(match chars.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => octal(first, chars),
        other => other,
    })
}

/// Up to three octal digits, as many as fit in a byte.
fn octal(first: char, chars: &mut std::str::Chars<'_>) -> char {
    let mut code = first as u8 - b'0';
    for _ in 0..if first <= '3' { 2 } else { 1 } {
        let Some(digit @ '0'..='7') = chars.clone().next() else {
            break;
        };
        chars.next();
        code = code * 8 + (digit as u8 - b'0');
    }
    code.into()
}
