//! Which files make one project, and which of them the others amend.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::folder_of;
use super::yaml::{self, Node};

const USUAL_STEMS: [&str; 2] = ["compose", "docker-compose"];

/// A file, and as much of its content as decides where it belongs.
struct Outline<'a> {
    path: &'a Path,
    text: &'a str,
    folder: PathBuf,
    has_include: bool,
    /// The services that it could start by itself, and the others.
    whole: BTreeSet<String>,
    partial: BTreeSet<String>,
}

/// The files of each project, base first. A file is its path and its text.
pub fn group<'a>(
    files: impl Iterator<Item = (&'a Path, &'a str)>,
) -> Vec<Vec<(&'a Path, &'a str)>> {
    let files: Vec<_> = files.map(|(path, text)| Outline::new(path, text)).collect();
    let mut homes: Vec<_> = files.iter().map(|file| &file.folder).collect();
    for index in 0..files.len() {
        if let Some(base) = amended_elsewhere(&files, index) {
            homes[index] = homes[base];
        }
    }
    let mut seen = BTreeSet::new();
    let projects = homes.iter().filter(|home| seen.insert(**home)).map(|home| {
        let members = files.iter().zip(&homes).filter(|(_, its)| *its == home);
        let mut members: Vec<_> = members.map(|(file, _)| file).collect();
        put_base_first(&mut members, home);
        members.iter().map(|file| (file.path, file.text)).collect()
    });
    projects.collect()
}

/// The file of another folder that has the image for a service which this one's folder leaves
/// without: the nearest before it, or else the first after it.
fn amended_elsewhere(files: &[Outline<'_>], index: usize) -> Option<usize> {
    let file = &files[index];
    let neighbours = || files.iter().filter(|it| it.folder == file.folder);
    let is_supplied = |name| neighbours().any(|it| it.has_include || it.whole.contains(name));
    let lacking: Vec<_> = file.partial.iter().filter(|it| !is_supplied(*it)).collect();
    let mut others = (0..index).rev().chain(index + 1..files.len());
    others.find(|other| lacking.iter().any(|it| files[*other].whole.contains(*it)))
}

/// Moves the base file to the front, since a shell sorts `compose.prod.yaml` before `compose.yaml`.
fn put_base_first(files: &mut [&Outline<'_>], folder: &Path) {
    let at_home = || files.iter().enumerate().filter(|it| it.1.folder == folder);
    let base = at_home().find(|(_, file)| {
        let can_stand_alone = file.has_include || !file.whole.is_empty();
        !stem(file.path).contains("override")
            && !at_home().any(|(_, other)| is_named_after(file.path, other.path))
            && (USUAL_STEMS.contains(&stem(file.path)) || can_stand_alone)
    });
    if let Some((base, _)) = base.or_else(|| at_home().next()) {
        files[..=base].rotate_right(1);
    }
}

impl<'a> Outline<'a> {
    fn new(path: &'a Path, text: &'a str) -> Self {
        // A malformed file is reported when its turn comes.
        let roots = yaml::parse(text).unwrap_or_default();
        let names = |whole: bool| {
            let sections = roots.iter().filter_map(|root| root.get("services"));
            let services = sections.flat_map(Node::entries);
            let chosen = services.filter(|(_, it)| is_whole(it) == whole);
            chosen.map(|(name, _)| name.to_owned()).collect()
        };
        Self {
            path,
            text,
            folder: folder_of(path),
            has_include: roots.iter().any(|root| root.get("include").is_some()),
            whole: names(true),
            partial: names(false),
        }
    }
}

/// Whether a service's definition needs no other.
pub fn is_whole(definition: &Node) -> bool {
    ["image", "build", "extends"]
        .iter()
        .any(|key| definition.get(key).is_some())
}

fn is_named_after(path: &Path, other: &Path) -> bool {
    let rest = stem(path).strip_prefix(stem(other));
    rest.is_some_and(|rest| rest.starts_with(['.', '-', '_']))
}

fn stem(path: &Path) -> &str {
    path.file_stem()
        .and_then(|it| it.to_str())
        .unwrap_or_default()
}
