//! Where a store comes from, and how errors name it.

use std::fmt::{self, Display};

use crate::Printable;
use crate::config::{Material, Secret};
use crate::security::SecurityError;
use crate::security::file::{self, FileBytes};
use crate::security::store::{self, Contents, Password};

pub(super) struct Source {
    pub role: &'static str,
    pub material: Material,
}

impl Source {
    pub fn new(role: &'static str, material: Option<&Material>) -> Option<Self> {
        let material = material?.clone();
        Some(Self { role, material })
    }

    pub fn read(&self) -> Result<FileBytes, SecurityError> {
        match &self.material {
            Material::Inline(text) => Ok(FileBytes::new(text.expose().into())),
            Material::File(path) => file::read(path).map_err(|error| self.unusable(error)),
        }
    }

    pub fn parse(&self, bytes: &[u8], password: Password<'_>) -> Result<Contents, SecurityError> {
        let contents = store::parse(bytes, password).map_err(|fault| self.unusable(fault))?;
        for advice in &contents.skipped {
            tracing::warn!("part of {} is skipped: {advice}", Printable(self));
        }
        Ok(contents)
    }

    pub fn can_reread(&self) -> bool {
        match &self.material {
            Material::Inline(_) => true,
            Material::File(path) => file::can_reread(path),
        }
    }

    pub fn unusable(&self, fault: impl Display) -> SecurityError {
        SecurityError::settings(format!("cannot use {self}: {fault}"))
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.material {
            Material::Inline(_) => write!(f, "the inline {}", self.role),
            // A key given where its path belongs must not reach a log.
            Material::File(path) if path.to_string_lossy().contains("-----") => {
                write!(f, "the {} whose path is PEM text", self.role)
            }
            Material::File(path) => write!(f, "the {} {}", self.role, path.display()),
        }
    }
}

/// An empty password counts as none, since templates leave them so.
pub(super) fn password<'a>(setting: &'static str, secret: Option<&'a Secret>) -> Password<'a> {
    let value = secret.map(Secret::expose).filter(|value| !value.is_empty());
    Password { setting, value }
}
