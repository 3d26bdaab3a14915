//! Child processes that end with their test.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use tempfile::TempDir;

use super::eventually;
use super::release::{Jars, aws_folder, scratch_folder};

/// These JVMs are short-lived and share few cores, so starting cheaply beats running fast.
const JVM_OPTIONS: &[&str] = &[
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Xms128m",
    "-Xmx768m",
    "-Xlog:disable",
    "-Dfile.encoding=UTF-8",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
];

/// A main class from the newest Kafka release or from `tests/kafka/java`.
pub fn java(class: &str) -> Program {
    java_with(&[], class)
}

/// The same, with options for the JVM.
pub fn java_with(options: &[String], class: &str) -> Program {
    jvm(Jars::Newest, "warn", options, class)
}

/// The programs in `tests/kafka/aws`, in Java and in Python.
pub fn aws_signers() -> (Program, Program) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/aws/signer.py");
    let python = Program::new("python3").args([script, &format!("{}/python", aws_folder())]);
    (jvm(Jars::WithAwsSigner, "warn", &[], "Signer"), python)
}

/// `kcat`, connected to `brokers`.
pub fn kcat(brokers: &str) -> Program {
    Program::new("kcat").args(["-b", brokers])
}

/// The command under test, connected to `brokers`.
pub fn redial(brokers: &str) -> Program {
    Program::new(env!("CARGO_BIN_EXE_redial")).args(["-b", brokers])
}

pub(super) fn jvm(jars: Jars, log_level: &str, options: &[String], class: &str) -> Program {
    let program = Program::new("java");
    let hosts = program.write_hosts("kafka.test b1.kafka.test b2.kafka.test b3.kafka.test");
    let temporary = program.folder.path().display().to_string();
    program
        .args(JVM_OPTIONS)
        .args(jars.options())
        .args(options)
        .args([
            format!("-Djdk.net.hosts.file={}", hosts.display()),
            format!("-Djava.io.tmpdir={temporary}"),
            format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"),
            format!("-Dparent.pid={}", std::process::id()),
        ])
        .args(["Launcher", class])
}

/// A command line that has not started yet.
pub struct Program {
    command: Command,
    folder: TempDir,
}

impl Program {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let empty = Self {
            command: Command::new(program),
            folder: scratch_folder(),
        };
        empty.stdin("")
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Has `wrapper` run it, as `time` does.
    pub fn under(mut self, wrapper: &str, options: &[&str]) -> Self {
        let inner = std::mem::replace(&mut self.command, Command::new(wrapper));
        let program = self.args(options).args([inner.get_program()]);
        program.args(inner.get_args()).stdin("")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Leaves out the environment of the tests, but for where programs are.
    pub fn without_variables(mut self) -> Self {
        self.command.env_clear();
        self.env("PATH", std::env::var_os("PATH").unwrap())
    }

    /// For a JVM that must not dial a broker.
    pub fn without_broker_names(self) -> Self {
        self.write_hosts("");
        self
    }

    /// With a hosts file of its own, a JVM never asks the machine's name server.
    fn write_hosts(&self, names: &str) -> PathBuf {
        let (path, machine) = (
            self.folder.path().join("hosts"),
            dns_lookup::get_hostname().unwrap(),
        );
        fs::write(&path, format!("127.0.0.1 localhost {machine} {names}\n")).unwrap();
        path
    }

    pub fn stdin(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join("stdin");
        fs::write(&path, bytes).unwrap();
        self.command.stdin(File::open(path).unwrap());
        self
    }

    /// Starts the program in the background.
    pub fn spawn(mut self) -> Process {
        let file = |name| File::create(self.folder.path().join(name)).unwrap();
        let child = self
            .command
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .spawn()
            .unwrap_or_else(|error| panic!("{:?}: {error}", self.command));
        Process {
            child,
            folder: self.folder,
        }
    }

    /// Runs the program, which must succeed, and gives its standard output.
    pub async fn run(self) -> String {
        String::from_utf8_lossy(&self.run_for_bytes().await).into_owned()
    }

    pub async fn run_for_bytes(self) -> Vec<u8> {
        let mut process = self.spawn();
        let status = process.wait().await;
        assert!(status.success(), "a child process ended with {status}");
        fs::read(process.folder.path().join("stdout")).unwrap()
    }
}

/// A running program. Dropping it kills it; if the test failed, the end of its log is shown.
pub struct Process {
    child: Child,
    folder: TempDir,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn wait(&mut self) -> ExitStatus {
        eventually("a child process to end", async || self.exit_status()).await
    }

    /// Sends a signal by its name, such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        let status = Command::new("sh").args(["-c", &kill]).status().unwrap();
        assert!(status.success(), "{kill} failed");
    }

    /// Asks it to shut down, and waits until it has.
    pub async fn stop(mut self) {
        self.signal("TERM");
        self.wait().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("--- the log of process {}\n{tail}", self.child.id());
        }
    }
}
