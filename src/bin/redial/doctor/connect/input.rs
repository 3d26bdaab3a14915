//! Reads files, and keeps count, since one file can name others.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use redial::Printable;
use redial::config::syntax::read_text;

/// The most text that one run reads and expands.
const MAX_TOTAL_BYTES: usize = 32_000_000;
/// What even a tiny file counts for, so that files which name each other run out soon.
const LEAST_FILE_BYTES: usize = 4000;

/// Why the input can't be checked.
#[derive(Debug)]
pub struct BadInput(pub String);

impl Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0).fmt(f)
    }
}

impl std::error::Error for BadInput {}

/// Where something is written.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Line(Rc<Path>, usize),
    Environment,
}

impl Place {
    pub fn error(&self, problem: impl Display) -> BadInput {
        BadInput(match self {
            Self::Line(file, line) => format!("{}, line {line}: {problem}", file.display()),
            Self::Environment => format!("the environment: {problem}"),
        })
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(f, "{}:{line}", file.display()),
            Self::Environment => f.write_str("environment"),
        }
    }
}

/// The state of reading, over all files.
#[derive(Default)]
pub struct Input {
    spent: Cell<usize>,
    /// The files that a Compose file named, which are therefore no workers of their own.
    named: RefCell<BTreeSet<PathBuf>>,
    /// Each project's `.env` file, with the lines whose variables the project uses.
    dotenvs: RefCell<BTreeMap<PathBuf, BTreeSet<usize>>>,
    notes: RefCell<Vec<String>>,
}

impl Input {
    /// Reads a file that the one at `place` names.
    pub fn read_named(&self, path: &Path, place: &Place) -> Result<String, BadInput> {
        let text = self.read(path, place)?;
        self.named.borrow_mut().insert(identity(path));
        Ok(text)
    }

    /// Reads the `.env` file beside the Compose file at `place`.
    pub fn read_dotenv(&self, path: &Path, place: &Place) -> Result<String, BadInput> {
        self.dotenvs.borrow_mut().entry(identity(path)).or_default();
        self.read(path, place)
    }

    fn read(&self, path: &Path, place: &Place) -> Result<String, BadInput> {
        let text = read_text(path).map_err(|cause| place.error(cause))?;
        self.spend(text.len().max(LEAST_FILE_BYTES), place)?;
        Ok(text)
    }

    /// Records the use of a line of the `.env` file that has this [`identity`].
    pub fn use_line(&self, dotenv: &Path, line: usize) {
        if let Some(lines) = self.dotenvs.borrow_mut().get_mut(dotenv) {
            lines.insert(line);
        }
    }

    /// `None` unless `path` is a project's `.env` file.
    pub fn used_lines(&self, path: &Path) -> Option<BTreeSet<usize>> {
        self.dotenvs.borrow().get(&identity(path)).cloned()
    }

    pub fn was_named(&self, path: &Path) -> bool {
        self.named.borrow().contains(&identity(path))
    }

    /// Counts `bytes` of text, plus a little for keeping track of it.
    pub fn spend(&self, bytes: usize, place: &Place) -> Result<(), BadInput> {
        self.spent.set(self.spent.get() + bytes + 32);
        if self.spent.get() > MAX_TOTAL_BYTES {
            return Err(place.error("files and variables expand past the limit of 32 MB"));
        }
        Ok(())
    }

    /// Records something that was left unchecked.
    pub fn note(&self, text: String) {
        self.notes.borrow_mut().push(text);
    }

    pub fn into_notes(self) -> Vec<String> {
        // An anchor, or a file that is named twice, would say the same again.
        let (mut notes, mut seen) = (self.notes.into_inner(), BTreeSet::new());
        notes.retain(|note| seen.insert(note.clone()));
        notes
    }
}

/// The same path for every way to name a file.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
