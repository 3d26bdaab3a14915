//! Calls into the Kerberos library, which blocks while it asks a KDC.

use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use libgssapi::credential::{Cred, CredUsage};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_KRB5_PRINCIPAL, OidSet};
use tokio::sync::{Semaphore, oneshot};

use crate::security::SecurityError;
use crate::security::SecurityErrorKind::{self, Rejected, Token};
use crate::security::error::excerpt;

/// A call can't be cancelled, so a silent KDC would otherwise collect a thread for each attempt.
const MAX_THREADS: usize = 8;

const FIX_CLOCK: &str = "A clock is wrong. Synchronise those of this machine and the KDC, which may differ by five minutes at most.";
const FIX_KEYTAB: &str =
    "Check sasl.kerberos.principal, and that `klist -k` shows its current key in the keytab.";
const FIX_SERVICE_NAME: &str = "Set sasl.kerberos.service.name to the first part of the brokers' principals, and connect by the host name in them. For a bootstrap alias, set client.dns.lookup=resolve_canonical_bootstrap_servers_only.";
const FIX_TICKET: &str = "Get a ticket with `kinit`, or set sasl.kerberos.keytab and sasl.kerberos.principal so that redial does.";

/// Words in the library's and `kinit`'s errors. Where asking again can't help, or could lock the
/// account, the failure is final.
const FAULTS: [(&str, SecurityErrorKind, &str); 11] = [
    ("Clock skew", Token, FIX_CLOCK),
    ("not yet valid", Token, FIX_CLOCK),
    ("Client '", Rejected, FIX_KEYTAB),
    ("not found in Kerberos database", Rejected, FIX_SERVICE_NAME),
    ("Preauthentication failed", Rejected, FIX_KEYTAB),
    ("Password incorrect", Rejected, FIX_KEYTAB),
    ("no suitable keys", Rejected, FIX_KEYTAB),
    ("revoked", Rejected, FIX_KEYTAB),
    ("expired", Token, FIX_TICKET),
    ("No credentials", Token, FIX_TICKET),
    ("in cache collection", Token, FIX_TICKET),
];

#[derive(Clone)]
pub(super) struct Library(Arc<Semaphore>);

impl Default for Library {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_THREADS)))
    }
}

impl Library {
    /// Runs `call` on a thread of its own, which unlike tokio's doesn't hold up the program's end.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T, SecurityError> + Send + 'static,
    ) -> Result<T, SecurityError> {
        let (permit, (sender, result)) = (self.0.clone().acquire_owned().await, oneshot::channel());
        let run = move || drop((sender.send(call()), permit));
        let failed = |error: &dyn Display| {
            SecurityError::new(Token, format!("cannot call the Kerberos library: {error}"))
        };
        let thread = thread::Builder::new().name("redial-kerberos".into());
        thread.spawn(run).map_err(|error| failed(&error))?;
        result.await.map_err(|error| failed(&error))?
    }
}

/// The cache's ticket for `principal`, or else for whoever owns the cache, with the time it has left.
pub(super) fn ticket(principal: Option<&str>) -> Result<(Cred, Duration), SecurityError> {
    let acquire = || {
        let name = principal.map(|it| Name::new(it.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL)));
        let (name, mechanisms) = (name.transpose()?, OidSet::singleton(GSS_MECH_KRB5)?);
        let ticket = Cred::acquire(name.as_ref(), None, CredUsage::Initiate, Some(&mechanisms))?;
        ticket.lifetime().map(|left| (ticket, left))
    };
    match acquire() {
        Ok((_, Duration::ZERO)) => Err(explain("there is no Kerberos ticket", "it has expired")),
        acquired => acquired.map_err(|error| explain("there is no Kerberos ticket", error)),
    }
}

/// The library keeps an error's details with the thread that met it, so this must run there.
pub(super) fn explain(what: &str, error: impl Display) -> SecurityError {
    const NOISE: &str = "Unspecified GSS failure.  Minor code may provide more information (";
    let reason = error.to_string();
    let reason = (reason
        .strip_prefix(NOISE)
        .and_then(|it| it.strip_suffix(')')))
    .unwrap_or(&reason);
    let message = format!("{what}: {}", excerpt(reason));
    match FAULTS
        .into_iter()
        .find(|(words, ..)| reason.contains(words))
    {
        Some((_, kind, fix)) => SecurityError::new(kind, message).advise(fix),
        None => SecurityError::new(Token, message),
    }
}
