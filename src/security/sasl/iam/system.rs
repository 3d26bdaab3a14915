//! Gives `reqsign` this process's files, commands and environment, and the client's HTTP.

use std::fmt;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use bytes::Bytes;
use hyper::{Request, Response, Uri};
use parking_lot::Mutex;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::security::file;
use crate::security::http::{Http, MAX_BODY_BYTES};

/// Why the last request got no answer, which `reqsign` leaves out of some of its errors.
pub(super) type LastFailure = Arc<Mutex<Option<String>>>;

pub(super) fn context(http: Http, last_failure: LastFailure) -> Context {
    // reqsign's own reader panics at any variable that is not Unicode.
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
    let environment = StaticEnv {
        home_dir: std::env::home_dir(),
        envs: variables.collect(),
    };
    let variable = |name| environment.envs.get(name);
    let sts = variable("AWS_ENDPOINT_URL_STS").or(variable("AWS_ENDPOINT_URL"));
    let ignores_it = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
    let ignores_it = ignores_it.is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let web = Web {
        http,
        sts: sts.filter(|_| !ignores_it).cloned(),
        last_failure,
    };
    Context::new()
        .with_crypto(RustCryptoProvider::new())
        .with_env(environment)
        .with_file_read(System)
        .with_command_execute(System)
        .with_http_send(web)
}

#[derive(Debug)]
struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let bytes = file::read(Path::new(path));
        let bytes = bytes.map_err(|error| Error::config_invalid(format!("{path}: {error}")))?;
        Ok(file::text(&bytes).as_bytes().to_vec())
    }
}

/// For a profile's `credential_process`.
impl CommandExecute for System {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let output = run(Command::new(program).args(args)).await;
        output.map_err(|error| Error::config_invalid(format!("{program}: {error}")))
    }
}

/// Its stderr is dropped, since that may hold a secret.
async fn run(command: &mut Command) -> io::Result<CommandOutput> {
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let (pipe, mut stdout) = (child.stdout.take().expect("it is piped"), Vec::new());
    let mut pipe = pipe.take(MAX_BODY_BYTES as u64 + 1);
    if pipe.read_to_end(&mut stdout).await? > MAX_BODY_BYTES {
        let limit = MAX_BODY_BYTES >> 20;
        return Err(io::Error::other(format!("it prints over {limit} MiB")));
    }
    Ok(CommandOutput {
        status: child.wait().await?.code().unwrap_or(-1),
        stdout,
        stderr: Vec::new(),
    })
}

struct Web {
    http: Http,
    /// The URL that the environment gives for STS.
    sts: Option<String>,
    last_failure: LastFailure,
}

impl HttpSend for Web {
    async fn http_send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>> {
        // reqsign asks the region's STS for a profile's role, whatever the environment says. The
        // `Host` header stays, since it is signed.
        let is_sts = |host: &str| host.starts_with("sts.") && host.contains(".amazonaws.");
        if let Some(sts) = (self.sts.as_ref()).filter(|_| request.uri().host().is_some_and(is_sts))
        {
            let mut parts = sts.parse::<Uri>()?.into_parts();
            parts.path_and_query = request.uri().path_and_query().cloned();
            *request.uri_mut() = Uri::from_parts(parts)?;
        }
        let host = request.uri().host().unwrap_or_default().to_owned();
        let response = self.http.send(request).await;
        let response = response.map_err(|error| format!("{host}: {error}"));
        *self.last_failure.lock() = response.as_ref().err().cloned();
        response.map_err(Error::unexpected)
    }
}

impl fmt::Debug for Web {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Web")
    }
}
