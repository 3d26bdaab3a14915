//! Reads `sasl.jaas.config`. Any part of it may be a password, so no error quotes it.

use super::text::unquote;
use super::{Secret, SecurityConfig};

const FORM: &str = r#"expected `LoginModuleClass required username="..." password="...";`"#;
const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// The kinds of login module that can be honoured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoginModule {
    Plain,
    Scram,
    OAuthBearer,
}

impl LoginModule {
    /// Goes by the last part of the name, since shading changes the package.
    fn from_class(class: &str) -> Result<Self, String> {
        let unsupported = |mechanism| {
            format!(
                "logs in with {mechanism}, which is not supported; use PLAIN, SCRAM or OAUTHBEARER"
            )
        };
        match class.rsplit('.').next() {
            Some("PlainLoginModule") => Ok(Self::Plain),
            Some("ScramLoginModule") => Ok(Self::Scram),
            Some("OAuthBearerLoginModule") => Ok(Self::OAuthBearer),
            Some("Krb5LoginModule") => Err(unsupported("GSSAPI (Kerberos)")),
            Some("IAMLoginModule") => Err(unsupported("AWS_MSK_IAM")),
            _ => Err(
                "must start with the class PlainLoginModule, ScramLoginModule or \
                      OAuthBearerLoginModule"
                    .into(),
            ),
        }
    }
}

/// Puts the credentials of a JAAS line into `security`, which an error leaves as it was.
pub(super) fn apply(line: &str, security: &mut SecurityConfig) -> Result<LoginModule, String> {
    let mut scanner = Scanner(unquote(line));
    let module = LoginModule::from_class(&scanner.word()?)?;
    let flag = scanner.word()?;
    if !CONTROL_FLAGS
        .iter()
        .any(|known| known.eq_ignore_ascii_case(&flag))
    {
        return Err(format!("has no `required` after the class; {FORM}"));
    }

    let (mut username, mut password, mut extensions) = (None, None, Vec::new());
    while let Some((name, value)) = scanner.option()? {
        match name.as_str() {
            "username" => username = Some(value),
            "password" => password = Some(Secret::new(value)),
            "tokenauth" => extensions.push((name, value)),
            _ => extensions.extend(
                name.strip_prefix("extension_")
                    .map(|name| (name.into(), value)),
            ),
        }
    }
    if module != LoginModule::OAuthBearer {
        for (option, missing) in [
            ("username", username.is_none()),
            ("password", password.is_none()),
        ] {
            if missing {
                return Err(format!(
                    "has no {option}; {FORM}, on one line or with `\\` ending each line but the last"
                ));
            }
        }
    }
    security.sasl_username = username;
    security.sasl_password = password;
    if !extensions.is_empty() {
        security.sasl_extensions = extensions;
    }
    Ok(module)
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
