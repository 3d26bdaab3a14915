//! With the cluster down, the process's memory stays close to `buffer.memory`.

use std::process::Command;
use std::{env, fs};

use redial::producer::{ProduceErrorKind, Record};

use crate::rig::*;

pub const MIB: usize = 1 << 20;

/// The most memory that a process has had.
pub fn peak(process: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}

/// Runs a test again in a process that no other test shares, unless this is that process.
fn is_alone(test: &str) -> bool {
    if env::var_os("ALONE").is_some() {
        return true;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command
        .args(["--exact", test])
        .env("ALONE", "1")
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout);
    assert!(log.contains("1 passed"), "{log}");
    false
}

async fn fill(settings: &[(&str, &str)], record: impl Fn(i32) -> Record<'static>) -> i32 {
    let rig = Rig::new(1, &[settings, &[("buffer.memory", "8388608")]].concat());
    rig.stop_cluster();
    let before = peak("self");
    let refusal = |number| Some((number, rig.producer.try_send(record(number)).err()?));
    let (count, error) = (0..10_000_000).find_map(refusal).unwrap();
    assert_eq!(error.kind(), ProduceErrorKind::BufferFull);
    let growth = peak("self") - before;
    assert!(growth < 10 * MIB, "{count} records took {growth} bytes");
    count
}

#[tokio::test(start_paused = true)]
async fn empty_records() {
    if is_alone("memory::empty_records") {
        assert!(fill(&[], |_| Record::to(TOPIC)).await > 800_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_for_each_record() {
    if is_alone("memory::a_batch_for_each_record") {
        assert!(fill(&[], |number| Record::to(TOPIC).partition(number)).await > 10_000);
    }
}
