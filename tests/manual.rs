//! The manual stays true to the source.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                sources(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Each name in the first column of the table whose heading starts so, with its row.
fn table(heading: &str) -> Vec<(&'static str, usize)> {
    let page = include_str!("../docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with(heading));
    let rows = rows.skip(2).take_while(|line| line.starts_with('|'));
    let names = |(row, line): (usize, &'static str)| {
        let first_column = line.split('|').nth(1).unwrap();
        let names = first_column.split('`').skip(1).step_by(2);
        names.map(move |name| (name, row))
    };
    rows.enumerate().flat_map(names).collect()
}

fn layers() -> Vec<(&'static str, usize)> {
    table("| Module |")
}

/// The path below `src` and the code of each file of a module, which may be one file.
fn files(module: &str) -> Vec<(String, String)> {
    let folder = Path::new("src").join(module);
    let paths = match folder.with_extension("rs") {
        file if file.exists() => vec![file],
        _ => sources(&folder),
    };
    let read = |path: PathBuf| {
        let name = path.to_str().unwrap()["src/".len()..].replace('\\', "/");
        (name, fs::read_to_string(&path).unwrap())
    };
    paths.into_iter().map(read).collect()
}

/// Words, `::` and single marks, without comment lines and the tests at the end.
fn tokens(code: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let code = code.split("\nmod tests {").next().unwrap();
    let mut tokens = Vec::new();
    for line in code.lines() {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next()
            && !rest.starts_with("// ")
            && !line.trim_start().starts_with("//")
        {
            let length = match rest.find(|c| !is_word(c)).unwrap_or(rest.len()) {
                0 if rest.starts_with("::") => 2,
                0 => first.len_utf8(),
                length => length,
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// Takes one path from `tokens`, and gives each that it stands for, from the crate's root.
fn expand<'a>(tokens: &mut &[&'a str], mut path: Vec<&'a str>) -> Vec<Vec<&'a str>> {
    while let Some(&token) = tokens.split_off_first() {
        match token {
            "{" => return expand_group(tokens, &path),
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name),
        }
        match tokens {
            ["::", rest @ ..] => *tokens = rest,
            _ => break,
        }
    }
    vec![path]
}

fn expand_group<'a>(tokens: &mut &[&'a str], start: &[&'a str]) -> Vec<Vec<&'a str>> {
    let mut paths = Vec::new();
    loop {
        match *tokens {
            ["}", rest @ ..] => {
                *tokens = rest;
                return paths;
            }
            [",", rest @ ..] | ["as", _, rest @ ..] => *tokens = rest,
            [] => panic!("a group of imports has no end"),
            _ => paths.extend(expand(tokens, start.to_vec())),
        }
    }
}

/// The module that each name which `lib.rs` exports again comes from.
fn reexports() -> BTreeMap<&'static str, &'static str> {
    let tokens = tokens(include_str!("../src/lib.rs"));
    (0..tokens.len())
        .filter_map(|at| tokens[at..].strip_prefix(&["use"]))
        .flat_map(|mut rest| expand(&mut rest, Vec::new()))
        .map(|path| (path[path.len() - 1], path[0]))
        .collect()
}

/// Every path into the crate that `code` has, as the file `src/{file}`.
fn imports<'a>(file: &'a str, code: &'a str) -> Vec<Vec<&'a str>> {
    let parts = file.trim_end_matches(".rs").split('/');
    let here: Vec<_> = parts.filter(|part| *part != "mod").collect();
    let tokens = tokens(code);
    let (mut rest, mut paths) = (&tokens[..], Vec::new());
    while let Some(after) = rest.get(1..) {
        match rest {
            ["pub", "(", "in", ..] => rest = &rest[4..],
            ["crate" | "super" | "self", "::", ..] | ["crate" | "super", "as", ..] => {
                paths.extend(expand(&mut rest, here.clone()));
            }
            _ => rest = after,
        }
    }
    paths
}

/// What `code` takes from modules that are not above its own.
fn offences(file: &str, code: &str) -> Vec<String> {
    let (layers, reexports) = (layers(), reexports());
    let (module, row) = *layers.iter().find(|it| file.starts_with(it.0)).unwrap();
    let is_below = |path: &Vec<&str>| match path.first() {
        // The root itself has every module in it.
        None | Some(&"*") => true,
        Some(name) => {
            let source = reexports.get(name).unwrap_or(name);
            *source != module && layers.iter().any(|it| it.0 == *source && it.1 >= row)
        }
    };
    let below = imports(file, code).into_iter().filter(is_below);
    below.map(|path| path.join("::")).collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let layers = layers();
    assert!(layers.len() > 10);
    // The command is a crate of its own, and comes last.
    for (module, _) in &layers[..layers.len() - 1] {
        for (file, code) in files(module) {
            assert_eq!(offences(&file, &code), [""; 0], "{file}");
        }
    }
}

#[test]
fn a_part_of_the_cluster_imports_only_from_those_above_it() {
    let parts = table("| Part of `cluster` |");
    let mut covered = 1;
    for (part, row) in &parts {
        for (file, code) in files(&format!("cluster/{part}")) {
            covered += 1;
            // Going through what `cluster` exports again would hide where a name comes from.
            let is_above = |name| parts.iter().any(|it| it.0 == name && it.1 <= *row);
            for path in imports(&file, &code).iter().filter(|it| it[0] == "cluster") {
                assert!(
                    path.len() > 1 && is_above(path[1]),
                    "{file} imports {path:?}"
                );
            }
        }
    }
    assert_eq!(covered, files("cluster").len(), "the table lacks a part");
}

#[test]
fn the_failover_machine_has_no_socket_task_or_clock() {
    for (file, code) in files("cluster/failover") {
        for word in [
            "async", "await", "spawn", "elapsed", "Dialer", "Driver", "Mutex",
        ] {
            assert!(!tokens(&code).contains(&word), "{file} has {word}");
        }
        let asks_the_time = tokens(&code)
            .windows(3)
            .any(|it| it == ["Instant", "::", "now"]);
        assert!(!asks_the_time || file.ends_with("tests.rs"), "{file}");
    }
}

#[test]
fn the_producer_consumer_and_doctor_use_only_the_public_api_of_the_client() {
    // The compiler then keeps them from everything in `cluster` that a user can't reach.
    for (file, code) in files("cluster") {
        let code = code.replace("pub(crate) use client::proxied_connection;", "");
        assert!(!code.contains("pub(crate)"), "{file}");
    }
    for (file, code) in ["producer", "consumer", "doctor", "admin"]
        .into_iter()
        .flat_map(files)
    {
        for path in imports(&file, &code) {
            let is_private = matches!(
                path[..],
                ["connection" | "dial", ..]
                    | ["cluster", "proxied_connection"]
                    | ["diagnostics", "Problem" | "Observer", ..]
                    | ["wire", "api" | "handshake" | "Outgoing", ..]
            );
            assert!(!is_private, "{file} imports {path:?}");
        }
    }
}

#[test]
fn an_import_from_below_is_caught_however_it_is_written() {
    for (file, code, caught) in [
        ("dns/a.rs", "use crate::dial::Race;", "dial::Race"),
        ("dns/a.rs", "use crate::dial;", "dial"),
        ("dns/a.rs", "use crate::Client;", "Client"),
        ("dns/a.rs", "fn f() -> crate::Result<()> {}", "Result"),
        ("dns/a.rs", "use crate::{Config, Error as E};", "Error"),
        (
            "dns/a.rs",
            "use crate::{\n config::{A, B},\n net::{self},\n};",
            "net",
        ),
        ("dns/a.rs", "use crate::*;", "*"),
        ("dns/a.rs", "use crate as root;", ""),
        ("dns/a.rs", "use super::super::wire::Frame;", "wire::Frame"),
        ("dns/a.rs", "use super::{b, super::Target};", "Target"),
        ("dns/mod.rs", "use super::Client;", "Client"),
        ("dns/a/b.rs", "use super::super::super::Client;", "Client"),
        (
            "doctor/a.rs",
            "use crate::{consumer::Start};",
            "consumer::Start",
        ),
    ] {
        assert_eq!(offences(file, code), [caught], "{code}");
    }
}

#[test]
fn an_import_from_above_or_within_is_let_through() {
    for (file, code) in [
        (
            "dns/a.rs",
            "use crate::{BoxFuture, Config, Printable, dns::b};",
        ),
        (
            "dns/a.rs",
            "/// See [`crate::Client`].\npub(crate) struct A;",
        ),
        ("dns/a.rs", "use super::Client;"),
        ("dns/a/b.rs", "use super::super::net;"),
        (
            "producer/a.rs",
            "use crate::{Client, protocol::ResponseError};",
        ),
    ] {
        assert_eq!(offences(file, code), [""; 0], "{code}");
    }
}

#[test]
fn every_page_with_rust_in_it_is_compiled() {
    let pages = sources(Path::new("docs"));
    assert!(pages.len() > 5);
    for page in pages {
        let has_rust = fs::read_to_string(&page).unwrap().contains("```rust");
        let is_listed = include_str!("../src/lib.rs").contains(page.to_str().unwrap());
        assert!(is_listed || !has_rust, "src/lib.rs omits {page:?}");
    }
}

#[test]
fn the_messages_that_troubleshooting_quotes_are_in_the_source() {
    let code = String::from_iter(
        sources(Path::new("src"))
            .into_iter()
            .flat_map(fs::read_to_string),
    );
    let rows = include_str!("../docs/troubleshooting.md").lines();
    let first_cells = rows.filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let quoted = Vec::from_iter(first_cells.flat_map(|it| it.split('`').skip(1).step_by(2)));
    assert!(quoted.len() > 20);
    for words in quoted {
        assert!(code.contains(words), "{words}");
    }
}
