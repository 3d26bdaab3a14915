//! Keeps the tables in `docs/settings.md` the same as the table in the code.

use std::{env, fs};

use redial::Config;
use redial::config::{DnsResolver, Setting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
const MARKER: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --test config reference -->\n";
const HEADER: &str = "| Setting | Default | Meaning | Accepts |\n|---|---|---|---|\n";

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (introduction, _) = page.split_once(MARKER).unwrap();
    let current = format!("{introduction}{MARKER}{}", tables());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is out of date. {MARKER}");
    }
}

fn tables() -> String {
    let mut defaults = Config::default();
    // The page is the same on every system.
    defaults.dns_resolver = DnsResolver::Builtin;
    let settings: Vec<_> = defaults.settings().collect();
    let table = |section: &[Setting]| {
        let rows: String = section.iter().map(row).collect();
        format!("\n## {}\n\n{HEADER}{rows}", section[0].section)
    };
    settings
        .chunk_by(|a, b| a.section == b.section)
        .map(table)
        .collect()
}

fn row(setting: &Setting) -> String {
    let Setting {
        name,
        help,
        accepts,
        ..
    } = setting;
    let aliases: String = setting
        .aliases
        .iter()
        .map(|alias| format!("<br>or `{alias}`"))
        .collect();
    let default = match setting.value.as_str() {
        "" => String::new(),
        value => format!("`{value}`"),
    };
    format!("| `{name}`{aliases} | {default} | {help} | {accepts} |\n")
}
