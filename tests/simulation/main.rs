//! The real client, producer and consumer in virtual time, under faults that a seed chooses.
//!
//! `SEEDS=17` replays one seed and prints its journal. `SEEDS=0..100000` runs a range.

#![cfg(feature = "testkit")]

mod calls;
mod copier;
mod degrade;
mod dice;
mod fault;
mod history;
mod journal;
mod login;
mod meter;
#[cfg(feature = "proxy")]
#[path = "../proxy/pipes.rs"]
mod pipes;
#[cfg(feature = "proxy")]
mod proxied;
mod reader;
mod run;
mod sandbox;
mod scenario;
mod sequel;
mod topic;
mod totals;
mod transactions;
mod world;
mod writer;

use std::ops::Range;
use std::thread;

use totals::Totals;

const USUAL_SEEDS: Range<u64> = 0..200;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("SEEDS is like 17, or 0..1000");
    Some(match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

fn simulate(seed: u64) -> Result<Totals, String> {
    sandbox::run(|| run::simulate(seed))
}

#[test]
fn every_promise_holds_under_random_faults() {
    let totals = play("random_faults", simulate);
    if chosen_seeds().is_none() {
        totals.assert_eventful();
    }
}

#[test]
#[cfg(feature = "proxy")]
fn the_proxy_loses_and_repeats_no_record() {
    let totals = play("the_proxy", |seed| sandbox::run(|| proxied::simulate(seed)));
    assert!(chosen_seeds().is_some() || totals.records_acknowledged > totals.records_failed);
}

#[test]
fn transactions_are_whole_or_absent() {
    let simulate = |seed| sandbox::run(|| transactions::simulate(seed));
    let totals = play("transactions", simulate);
    if chosen_seeds().is_none() {
        assert!(totals.transactions_committed > 5 * totals.seeds);
        assert!(totals.transactions_aborted > totals.seeds);
        assert!(totals.commits_in_doubt > totals.seeds / 10);
        assert!(totals.producers_fenced > totals.seeds / 10);
        assert!(totals.requests_held > totals.seeds);
    }
}

fn play(test: &str, simulate: fn(u64) -> Result<Totals, String>) -> Totals {
    let seeds = chosen_seeds().unwrap_or(USUAL_SEEDS);
    assert!(!seeds.is_empty(), "SEEDS is an empty range");
    if seeds.end - seeds.start == 1 {
        print!("{}", journal::keep(|| simulate(seeds.start)).1);
    }

    let (mut totals, mut failed) = (Totals::default(), Vec::new());
    for seed in seeds {
        let _watch = sandbox::watch(seed);
        match simulate(seed) {
            Ok(one) => totals.add(&one),
            Err(reason) => {
                println!("seed {seed} fails: {reason}");
                failed.push(seed);
            }
        }
        if (seed + 1) % 10_000 == 0 {
            println!("up to seed {seed}: {totals:?}");
        }
    }
    println!("{totals:#?}");
    if let Some(first) = failed.first() {
        let replay = format!("SEEDS={first} cargo test --test simulation {test}");
        panic!("{} seeds fail; replay one with: {replay}", failed.len());
    }
    totals
}

#[test]
fn a_seed_replays_exactly() {
    let journal = |seed| journal::keep(|| simulate(seed));
    let mut previous = String::new();
    for seed in 0..6 {
        let (outcome, first) = journal(seed);
        // Another thread has other hash keys, and other addresses on the heap.
        let (_, second) = thread::spawn(move || journal(seed)).join().unwrap();
        let difference = first.lines().zip(second.lines()).find(|(a, b)| a != b);
        assert_eq!((difference, first.len()), (None, second.len()), "{seed}");
        assert!(first.contains("connected to") && first != previous);
        assert_eq!(outcome, simulate(seed), "a journal changes seed {seed}");
        previous = first;
    }
}
