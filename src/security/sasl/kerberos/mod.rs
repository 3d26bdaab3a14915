//! GSSAPI (RFC 4752), through the system's Kerberos library.

mod keytab;
mod library;

use std::sync::Arc;
use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use tokio::time::timeout;

use super::Refusal;
use super::renewal::{Renewal, service_timeout};
use crate::config::{Config, KerberosConfig};
use crate::security::{SecurityError, SecurityErrorKind};
use crate::tasks::Tasks;
use keytab::Keytab;
use library::{Library, explain};

const DEFAULT_SERVICE: &str = "kafka";
/// No security layer, as Kafka has none, and so no size for its messages.
const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];

const FIX_REFUSED_TICKET: &str = "Check that this is the broker's own principal (sasl.kerberos.service.name), that its keytab has the current key, and that its clock is within five minutes of the KDC's. The broker's log says which.";

pub(super) struct Kerberos {
    service: String,
    principal: Option<String>,
    keytab: Option<Arc<Renewal<Keytab>>>,
    library: Library,
    kdc_timeout: Duration,
}

pub(super) struct Exchange {
    context: ClientCtx,
    /// As `service/host`, for messages.
    service: String,
    has_chosen_layer: bool,
}

impl Kerberos {
    pub fn new(config: &Config, tasks: &Tasks) -> Result<Self, SecurityError> {
        let (kerberos, library) = (&config.security.kerberos, Library::default());
        let keytab = Keytab::new(kerberos, library.clone())?;
        if keytab.is_none() {
            check_ticket_cache(kerberos)?;
        }
        Ok(Self {
            service: (kerberos.service_name.clone()).unwrap_or_else(|| DEFAULT_SERVICE.into()),
            principal: kerberos.principal.clone(),
            keytab: keytab.map(|keytab| Renewal::new(keytab, config, tasks)),
            library,
            kdc_timeout: service_timeout(config),
        })
    }

    pub async fn start(&self, host: &str) -> Result<(Exchange, Vec<u8>), SecurityError> {
        let issued = match &self.keytab {
            Some(keytab) => Some(keytab.current().await?),
            None => None,
        };
        let (principal, name) = (self.principal.clone(), format!("{}@{host}", self.service));
        let service = format!("{}/{host}", self.service);
        let silent = format!(
            "the KDC gave no ticket for {service} in {:?}",
            self.kdc_timeout
        );
        let begin = self.library.call(move || {
            let (ticket, _) = library::ticket(principal.as_deref()).inspect_err(|_| {
                // Something has emptied the cache, and the keytab can fill it again.
                issued.iter().for_each(|it| it.retire());
            })?;
            let failed = |error| explain(&format!("cannot get a ticket for {service}"), error);
            let name =
                Name::new(name.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE)).map_err(failed)?;
            let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
            let mut context = ClientCtx::new(Some(ticket), name, flags, Some(GSS_MECH_KRB5));
            let message = context.step(None, None).map_err(failed)?;
            let exchange = Exchange {
                context,
                service,
                has_chosen_layer: false,
            };
            Ok((exchange, message.as_deref().unwrap_or_default().to_vec()))
        });
        (timeout(self.kdc_timeout, begin).await)
            .unwrap_or_else(|_| Err(SecurityError::new(SecurityErrorKind::Token, silent)))
    }
}

/// Going by another cache than the one that was named would log in as someone else.
fn check_ticket_cache(config: &KerberosConfig) -> Result<(), SecurityError> {
    let in_use = std::env::var("KRB5CCNAME").unwrap_or_default();
    match &config.ticket_cache {
        Some(named) if named.trim_start_matches("FILE:") != in_use.trim_start_matches("FILE:") => {
            Err(SecurityError::settings(format!(
                "sasl.jaas.config names a ticketCache, which only the environment can choose: \
                 set KRB5CCNAME={named}"
            )))
        }
        _ => Ok(()),
    }
}

impl Exchange {
    /// These steps ask no KDC, so they don't block.
    pub fn step(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>, SecurityError> {
        let unproven = |error| {
            let service = &self.service;
            SecurityError::rejected(format!(
                "the server did not prove that it is {service}: {error}"
            ))
        };
        if self.has_chosen_layer {
            return Ok(None);
        }
        if !self.context.is_complete() {
            let message = self.context.step(Some(reply), None).map_err(unproven)?;
            return Ok(Some(message.as_deref().unwrap_or_default().to_vec()));
        }
        let offer = self.context.unwrap(reply).map_err(unproven)?;
        if !matches!(*offer, [layers, _, _, _] if layers & NO_SECURITY_LAYER[0] != 0) {
            return Err(SecurityError::rejected(
                "the server insists on a GSSAPI security layer, which Kafka's protocol lacks",
            ));
        }
        self.has_chosen_layer = true;
        let choice = self.context.wrap(false, &NO_SECURITY_LAYER);
        Ok(Some(choice.map_err(unproven)?.to_vec()))
    }

    /// Kafka gives the same reason for every fault.
    pub fn refused(&self, reason: &str) -> Refusal {
        let what = format!("Kerberos ticket for {}", self.service);
        let error = Refusal::Bare(reason.into()).into_error(&what);
        Refusal::Explained(error.advise(FIX_REFUSED_TICKET))
    }
}
