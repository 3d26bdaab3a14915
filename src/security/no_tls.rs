//! Takes the place of `tls` in a build without that feature.

use super::{Overrides, Secured, SecurityError};
use crate::config::SecurityConfig;
use crate::net::Socket;

pub(super) enum Tls {}

impl Tls {
    pub fn new(_: &SecurityConfig, _: &Overrides) -> Result<Self, SecurityError> {
        Err(SecurityError::settings(
            "security.protocol asks for TLS, but redial was built without it: \
             turn on the `ring` feature, or `tls` with a crypto provider of your own",
        ))
    }

    pub fn checks_names(&self) -> bool {
        match *self {}
    }

    pub async fn connect(&self, _: &str, _: Box<dyn Socket>) -> Result<Secured, SecurityError> {
        match *self {}
    }
}
