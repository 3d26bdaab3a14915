//! What `tests/kafka/run` prepared.

use std::path::PathBuf;

use tempfile::TempDir;

/// The major version of the brokers under test.
pub fn major_version() -> u32 {
    let version = variable("VERSION");
    let major = version.split('.').next().unwrap();
    major.parse().unwrap()
}

pub(super) fn uses_zookeeper() -> bool {
    major_version() < 3
}

/// A folder that the script removes, even if its owner is never dropped.
pub fn scratch_folder() -> TempDir {
    TempDir::new_in(variable("SCRATCH")).unwrap()
}

/// AWS's signers for Amazon MSK.
pub(super) fn aws_folder() -> String {
    variable("AWS")
}

/// The jars of one release of Kafka.
#[derive(Clone, Copy)]
pub(super) enum Jars {
    UnderTest,
    Newest,
    WithAwsSigner,
}

impl Jars {
    /// The JVM options that select these jars.
    pub(super) fn options(self) -> Vec<String> {
        let home = variable(match self {
            Self::UnderTest => "HOME",
            Self::Newest | Self::WithAwsSigner => "TOOLS",
        });
        let mut class_path = format!("{home}/jars/*:{}", variable("CLASSES"));
        if matches!(self, Self::WithAwsSigner) {
            class_path += &format!(":{0}/jars/*:{0}/classes", aws_folder());
        }
        let mut options = vec!["-cp".to_owned(), class_path];
        let archive = PathBuf::from(&home).join(variable("ARCHIVE"));
        if archive.exists() {
            options.push(format!("-XX:SharedArchiveFile={}", archive.display()));
        } else if let Ok(lists) = std::env::var("REDIAL_KAFKA_CLASS_LISTS")
            && home == variable("HOME")
        {
            let list = fastrand::u64(..);
            options.push(format!("-XX:DumpLoadedClassList={lists}/{list}"));
        }
        options
    }
}

fn variable(name: &str) -> String {
    std::env::var(format!("REDIAL_KAFKA_{name}"))
        .expect("this test needs Apache Kafka: start it with tests/kafka/run")
}
