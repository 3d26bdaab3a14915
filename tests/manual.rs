//! The manual stays true to the source.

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

/// Each module of the table's first column, with its row.
fn layers() -> Vec<(&'static str, usize)> {
    let page = include_str!("../docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| `"));
    rows.take_while(|line| line.starts_with('|'))
        .enumerate()
        .flat_map(|(row, line)| {
            let names = line
                .split('|')
                .nth(1)
                .unwrap()
                .split('`')
                .skip(1)
                .step_by(2);
            names.map(move |name| (name, row))
        })
        .collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let layers = layers();
    assert!(layers.len() > 10);
    for &(module, row) in &layers {
        for file in sources(&Path::new("src").join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("\nmod tests {").next().unwrap();
            let mut lines = code.lines().filter(|it| !it.trim_start().starts_with("//"));
            let below = layers.iter().filter(|it| it.1 >= row && it.0 != module);
            let paths: Vec<_> = below.map(|it| format!("crate::{}::", it.0)).collect();
            let offence = lines.find(|line| paths.iter().any(|path| line.contains(path)));
            assert_eq!(offence, None, "in {}", file.display());
        }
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
