//! Fills the ticket cache from a keytab, by running `kinit` as librdkafka does.
//!
//! The library takes a keytab only from the environment, which a running program can't safely change.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::library::{self, Library, explain};
use crate::config::KerberosConfig;
use crate::security::SecurityError;
use crate::security::sasl::renewal::Issuer;

const FIX_TICKET_CACHE: &str =
    "Give this program a ticket cache of its own, as with KRB5CCNAME=/tmp/krb5cc_kafka.";
const FIX_KINIT: &str =
    "Install kinit (krb5-user on Debian), or unset the keytab and name it in KRB5_CLIENT_KTNAME.";

pub(super) struct Keytab {
    path: PathBuf,
    principal: String,
    library: Library,
}

impl Keytab {
    pub fn new(config: &KerberosConfig, library: Library) -> Result<Option<Self>, SecurityError> {
        let Some(path) = config.keytab.clone() else {
            return Ok(None);
        };
        let unusable = |fault: &dyn std::fmt::Display| {
            SecurityError::settings(format!("cannot use the keytab {}: {fault}", path.display()))
        };
        File::open(&path).map_err(|error| unusable(&error))?;
        let principal = (config.principal.clone()).ok_or_else(|| {
            unusable(&"set sasl.kerberos.principal, or principal in sasl.jaas.config")
        })?;
        Ok(Some(Self {
            path,
            principal,
            library,
        }))
    }

    /// `kinit` would replace the ticket of whoever runs this program.
    async fn spare_other_ticket(&self) -> Result<(), SecurityError> {
        let principal = self.principal.clone();
        let check = move || match (library::ticket(Some(&principal)), library::ticket(None)) {
            (Err(_), Ok((other, _))) => {
                let owner = other.name().map(|it| it.to_string()).unwrap_or_default();
                let message = format!(
                    "the ticket cache is in use by {owner}, whose ticket one for {principal} would \
                     replace: set KRB5CCNAME to another"
                );
                Err(SecurityError::rejected(message).advise(FIX_TICKET_CACHE))
            }
            _ => Ok(()),
        };
        self.library.call(check).await
    }

    async fn run_kinit(&self) -> Result<(), SecurityError> {
        let mut kinit = Command::new("kinit");
        kinit
            .args(["-k", "-t"])
            .arg(&self.path)
            .args(["--", &self.principal]);
        // Its errors are told apart by their English.
        kinit
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = kinit.output().await.map_err(|error| {
            SecurityError::rejected(format!("a keytab needs kinit, which can't be run: {error}"))
                .advise(FIX_KINIT)
        })?;
        if output.status.success() {
            return Ok(());
        }
        let what = format!(
            "cannot log in as {} with {}",
            self.principal,
            self.path.display()
        );
        Err(explain(
            &what,
            String::from_utf8_lossy(&output.stderr).trim(),
        ))
    }
}

impl Issuer for Keytab {
    /// The ticket itself stays in the cache.
    type Credential = ();

    const CREDENTIAL: &'static str = "ticket";

    fn name(&self) -> String {
        "the KDC".into()
    }

    async fn issue(&self) -> Result<((), Duration), SecurityError> {
        self.spare_other_ticket().await?;
        self.run_kinit().await?;
        let principal = self.principal.clone();
        let lifetime = move || Ok(((), library::ticket(Some(&principal))?.1));
        self.library.call(lifetime).await
    }
}
