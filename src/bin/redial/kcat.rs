//! Tells someone who types one of kcat's flags what it is here.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue};

const MODES: [&str; 4] = ["-C", "-P", "-L", "-Q"];
const MISPLACED: &str = "this flag belongs after `redial consume` or `redial produce`; `topics` and `groups` take a name by itself";

fn advice(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "-C" => "kcat's -C is `redial consume`, with the other flags after it",
        "-P" => "kcat's -P is `redial produce`, with the other flags after it",
        "-L" => {
            "kcat's -L is `redial topics list` or `redial topics describe TOPIC`; `redial probe` lists the brokers"
        }
        "-Q" => {
            "for kcat's -Q, use `redial topics describe TOPIC` or `redial consume -o s@TIME -c 1 -f '%o\\n'`"
        }
        "-J" => "kcat's -J is --json, which has `value` for `payload` and `timestamp` for `ts`",
        "-O" => "for kcat's -O, put %o in -f",
        "-T" => "for kcat's -T, use --report, or `tee`",
        "-d" => "kcat's -d is -v, -vv or -vvv",
        "-m" => "for kcat's -m, set -X request.timeout.ms",
        "-E" => "leave out kcat's -E: redial goes on through errors that may pass",
        "-s" => "redial has nothing like kcat's -s; --json keeps every byte for another program",
        _ => return None,
    })
}

/// Adds a tip to the complaint about an unknown flag.
pub fn advise(mut error: clap::Error) -> clap::Error {
    let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg) else {
        return error;
    };
    // kcat's mode may stand anywhere, or be left out.
    let mut later = std::env::args_os().skip_while(|word| *word != **flag);
    let mode = later.find_map(|word| MODES.into_iter().find(|mode| word == **mode));
    let misplaced = ["-t", "-G"].contains(&flag.as_str()).then_some(MISPLACED);
    if let Some(tip) = advice(flag).or(mode.and_then(advice)).or(misplaced) {
        let tips = ContextValue::StyledStrs(vec![StyledStr::from(tip)]);
        error.insert(ContextKind::Suggested, tips);
    }
    error
}
