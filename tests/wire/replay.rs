//! Each fuzz target's checks on stable Rust: over its seeds, the kept corpus, and seeded mutations
//! of both.

use std::path::{Path, PathBuf};
use std::{env, fs, panic};

use fastrand::Rng;

use crate::fuzz::{TARGETS, Target};

/// Fewer where one input may have a password hashed thousands of times.
fn mutants(target: &Target) -> usize {
    match target.name {
        "connection" | "stores" => 50,
        _ => 1000,
    }
}

fn kept_corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/kept")
}

fn read_corpus(root: &Path, target: &Target) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(root.join(target.name)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn check(target: &Target, input: &[u8]) {
    let passed = panic::catch_unwind(|| (target.check)(input)).is_ok();
    assert!(
        passed,
        "{} fails on b\"{}\"",
        target.name,
        input.escape_ascii()
    );
}

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    const EDGES: [&[u8]; 6] = [
        &[0],
        &[1],
        &[0x80],
        &[0xff; 2],
        &[0xff; 4],
        b"\xff\xff\xff\xff\x07",
    ];
    let start = random.usize(..=input.len());
    let end = input.len().min(start + random.usize(..8));
    match random.u8(..4) {
        0 => drop(input.drain(start..end)),
        1 => input.extend_from_within(start..end),
        2 => input[start..end].fill_with(|| random.u8(..)),
        _ => {
            let edge = random.choice(EDGES).unwrap();
            input[start..]
                .iter_mut()
                .zip(edge)
                .for_each(|(old, new)| *old = *new);
        }
    }
}

/// Set the variable to replay all that the fuzzer has found.
#[test]
fn the_corpus_passes() {
    let root = env::var_os("REDIAL_FUZZ_CORPUS").map_or_else(kept_corpus, PathBuf::from);
    for target in TARGETS {
        let corpus = read_corpus(&root, target);
        assert!(!corpus.is_empty(), "{} has no corpus", target.name);
        corpus.iter().for_each(|input| check(target, input));
    }
}

#[test]
fn seeds_and_their_mutants_pass() {
    for target in TARGETS {
        let mut inputs = (target.seeds)();
        inputs.iter().for_each(|input| check(target, input));
        inputs.extend(read_corpus(&kept_corpus(), target));

        let random = &mut Rng::with_seed(3);
        for _ in 0..mutants(target) {
            let mut input = random.choice(&inputs).unwrap().clone();
            (0..random.u8(1..4)).for_each(|_| mutate(&mut input, random));
            check(target, &input);
        }
    }
}
