//! Runs `redial doctor` in a folder of its own.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub struct Folder {
    root: TempDir,
    variables: Vec<(String, String)>,
}

impl Folder {
    pub fn new() -> Self {
        Self {
            root: TempDir::new().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Runs `redial doctor` with `arguments`, which are split at spaces.
    pub fn doctor(&self, arguments: &str) -> Run {
        let output = Command::new(env!("CARGO_BIN_EXE_redial"))
            .arg("doctor")
            .args(arguments.split_whitespace())
            .current_dir(&self.root)
            .env_clear()
            .envs(self.variables.clone())
            .output()
            .unwrap();
        Run {
            status: output.status.code().expect("a signal ended it"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn connect(&self, arguments: &str) -> Run {
        self.doctor(&format!("connect --json {arguments}"))
    }
}

#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    /// Asserts the findings, each as `SEVERITY CODE`, and the exit status that goes with them.
    #[track_caller]
    pub fn finds(&self, expected: &[&str]) -> &Self {
        let json = self.json();
        let label = |finding: &Value| {
            let field = |name: &str| {
                finding[name]
                    .as_str()
                    .filter(|it| !it.is_empty())
                    .unwrap()
                    .to_owned()
            };
            assert_ne!(field("message"), field("fix"));
            format!("{} {}", field("severity"), field("code"))
        };
        let found: Vec<_> = json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(label)
            .collect();
        assert_eq!(found, expected, "{json:#}");
        let has_error = expected.iter().any(|it| it.starts_with("error"));
        assert_eq!(self.status, i32::from(has_error));
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn is_refused(&self, reason: &str) {
        assert_eq!((self.status, self.stdout.as_str()), (2, ""), "{self:#?}");
        self.says(reason);
    }
}
