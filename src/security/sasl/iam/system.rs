//! Gives `reqsign` this process's files, commands and environment, and the client's HTTP.

use std::fmt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use bytes::Bytes;
use hyper::{Request, Response};
use parking_lot::Mutex;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use tokio::process::Command;

use crate::security::file;
use crate::security::http::Http;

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
    Context::new()
        .with_crypto(RustCryptoProvider::new())
        .with_env(environment)
        .with_file_read(System)
        .with_command_execute(System)
        .with_http_send(Web(http, last_failure))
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
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await;
        let output =
            output.map_err(|error| Error::config_invalid(format!("{program}: {error}")))?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

struct Web(Http, LastFailure);

impl HttpSend for Web {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let response = self.0.send(request).await;
        let response = response.map_err(|error| format!("{host}: {error}"));
        *self.1.lock() = response.as_ref().err().cloned();
        response.map_err(Error::unexpected)
    }
}

impl fmt::Debug for Web {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Web")
    }
}
