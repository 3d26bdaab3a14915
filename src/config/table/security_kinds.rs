//! The types of value that only TLS and SASL have.

use std::path::PathBuf;

use super::kinds::{Kind, commas};
use crate::config::secret::MASK;
use crate::config::text::{list_items, unquote, without_file_scheme};
use crate::config::{Material, Secret};

/// How secrets begin that get pasted in place of a path, and must not be shown as one.
const PEM_IN_BASE64: &str = "LS0tLS1";
const PEM_START: &str = "-----BEGIN";

/// A password, taken as it is but for a final line break.
pub struct Password;

impl Kind for Password {
    type Value = Secret;

    const SECRET: bool = true;

    fn accepts(&self) -> String {
        "a password".into()
    }

    fn parse(&self, text: &str) -> Option<Secret> {
        Some(text.trim_end_matches(['\r', '\n']).into())
    }

    fn show(&self, _: &Secret) -> String {
        MASK.into()
    }
}

/// One of the two ways to give certificates or keys. Both fill the same field.
#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    File,
    Pem,
}

impl Store {
    fn of(material: &Material) -> Self {
        match material {
            Material::File(_) => Self::File,
            Material::Inline(_) => Self::Pem,
        }
    }
}

impl Kind for Store {
    type Value = Option<Material>;

    const SECRET: bool = true;

    fn accepts(&self) -> String {
        match self {
            Self::File => "a path".into(),
            Self::Pem => format!("PEM text, from `{PEM_START}` on"),
        }
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        match (self, unquote(text)) {
            // `probe` is librdkafka's word for the system's roots.
            (_, "") | (Self::File, "probe") => Some(None),
            // Even in place of a path, so that a key is never shown as a file name.
            (_, pem) if pem.contains(PEM_START) => {
                let pem = pem.replace("\\r", "").replace("\\n", "\n");
                Some(Some(Material::Inline(pem.into())))
            }
            (_, encoded) if encoded.starts_with(PEM_IN_BASE64) => None,
            (Self::File, path) => Some(Some(Material::File(path.into()))),
            (Self::Pem, _) => None,
        }
    }

    fn show(&self, value: &Self::Value) -> String {
        match (self, value) {
            (Self::File, Some(Material::File(path))) => path.display().to_string(),
            (Self::Pem, Some(Material::Inline(_))) => MASK.into(),
            _ => String::new(),
        }
    }

    /// Leaving one way blank doesn't undo the other.
    fn store(&self, value: Self::Value, field: &mut Self::Value) {
        if value.is_some() || field.as_ref().map(Self::of) == Some(*self) {
            *field = value;
        }
    }
}

/// Whether host names are checked, in the words of Java and librdkafka.
pub struct NameCheck;

impl Kind for NameCheck {
    type Value = bool;

    fn accepts(&self) -> String {
        "`https`, or `none` or an empty value".into()
    }

    fn parse(&self, text: &str) -> Option<bool> {
        match unquote(text).to_ascii_lowercase().as_str() {
            "https" => Some(true),
            "" | "none" => Some(false),
            _ => None,
        }
    }

    fn show(&self, value: &bool) -> String {
        if *value { "https" } else { "none" }.into()
    }
}

/// The path of a file, which Kerberos's own tools write after `FILE:`.
pub struct Path;

impl Kind for Path {
    type Value = PathBuf;

    fn accepts(&self) -> String {
        "a path".into()
    }

    fn parse(&self, text: &str) -> Option<PathBuf> {
        let text = unquote(text);
        Some(without_file_scheme(text.strip_prefix("FILE:").unwrap_or(text)).into())
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
}

/// Names and values for SASL.
pub struct Extensions;

impl Kind for Extensions {
    type Value = Vec<(String, String)>;

    fn accepts(&self) -> String {
        "a list of `name=value`".into()
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        list_items(text)
            .map(|item| item.split_once('='))
            .map(|pair| pair.map(|(name, value)| (name.trim().into(), value.trim().into())))
            .collect()
    }

    fn show(&self, value: &Self::Value) -> String {
        commas(value.iter().map(|(name, value)| format!("{name}={value}")))
    }
}
