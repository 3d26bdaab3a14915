//! MIT's KDC on loopback. Nothing that uses its settings makes a DNS lookup.

use std::fs;

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::support::{Port, Process, Program, eventually, scratch_folder};

pub const REALM: &str = "KAFKA.TEST";

pub struct Kdc {
    folder: TempDir,
    port: Port,
    process: Option<Process>,
}

impl Kdc {
    /// Each principal comes with the longest life of its tickets, and gets a keytab named after its
    /// first part.
    pub async fn start(principals: &[(&str, &str)]) -> Self {
        let mut kdc = Self {
            folder: scratch_folder(),
            port: Port::reserve(),
            process: None,
        };
        let address = kdc.port.address();
        let (database, stash, log) = (kdc.path("database"), kdc.path("stash"), kdc.path("log"));
        let settings = format!(
            "[libdefaults]\n default_realm = {REALM}\n dns_lookup_kdc = false\n dns_lookup_realm = false\n \
             dns_uri_lookup = false\n dns_canonicalize_hostname = false\n rdns = false\n \
             qualify_shortname = \"\"\n udp_preference_limit = 1\n kdc_timesync = 0\n\
             [realms]\n {REALM} = {{\n  kdc = {address}\n  kdc_listen = \"\"\n  kdc_tcp_listen = {address}\n  \
             database_name = {database}\n  key_stash_file = {stash}\n }}\n\
             [logging]\n kdc = FILE:{log}\n"
        );
        fs::write(kdc.path("krb5.conf"), settings).unwrap();
        let create = kdc.program("/usr/sbin/kdb5_util", "none");
        create
            .args(["create", "-s", "-P", "a throwaway master key"])
            .run()
            .await;
        let commands = principals.iter().map(|(name, life)| {
            let keytab = kdc.path(name.split('/').next().unwrap());
            format!("addprinc -randkey +requires_preauth -maxlife {life} {name}\nktadd -k {keytab} {name}\n")
        });
        let admin = kdc.program("/usr/sbin/kadmin.local", "none");
        admin.stdin(String::from_iter(commands)).run().await;
        kdc.process = Some(
            kdc.program("/usr/sbin/krb5kdc", "none")
                .args(["-n"])
                .spawn(),
        );
        eventually("the KDC to listen", async || {
            TcpStream::connect(address).await.ok()
        })
        .await;
        kdc
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// A program in this realm, with the ticket cache of this name.
    pub fn program(&self, program: &str, cache: &str) -> Program {
        Program::new(program)
            .env("KRB5_CONFIG", self.path("krb5.conf"))
            .env("KRB5_KDC_PROFILE", self.path("krb5.conf"))
            .env("KRB5_CLIENT_KTNAME", self.path("none"))
            .env("KRB5CCNAME", self.path(&format!("{cache}.cache")))
    }

    /// How many times `principal` has logged in.
    pub fn logins(&self, principal: &str) -> usize {
        let log = fs::read_to_string(self.path("log")).unwrap();
        let granted = format!("{principal}@{REALM} for krbtgt");
        log.lines()
            .filter(|it| it.contains("ISSUE") && it.contains(&granted))
            .count()
    }
}
