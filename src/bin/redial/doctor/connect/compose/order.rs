//! Which of a project's files the others amend.

use std::path::Path;

use super::yaml::{self, Node};

const USUAL_STEMS: [&str; 2] = ["compose", "docker-compose"];

/// Moves the base file to the front, since a shell sorts `compose.prod.yaml` before `compose.yaml`.
pub fn put_base_first(files: &mut [(&Path, &str)]) {
    let is_named_after_another = |path| files.iter().any(|(other, _)| is_named_after(path, other));
    let base = files.iter().position(|&(path, text)| {
        !stem(path).contains("override")
            && !is_named_after_another(path)
            && (USUAL_STEMS.contains(&stem(path)) || can_stand_alone(text))
    });
    if let Some(base) = base {
        files[..=base].rotate_right(1);
    }
}

/// Whether a service's definition needs no other.
pub fn is_whole(definition: &Node) -> bool {
    ["image", "build", "extends"]
        .iter()
        .any(|key| definition.get(key).is_some())
}

fn can_stand_alone(text: &str) -> bool {
    // A malformed file is reported when its turn comes.
    yaml::parse(text).unwrap_or_default().iter().any(|root| {
        let services = root.get("services").map(Node::entries).unwrap_or_default();
        root.get("include").is_some() || services.iter().any(|(_, it)| is_whole(it))
    })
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
