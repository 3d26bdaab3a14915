//! The variables that a Compose file can use, and the `.env` files that set them.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use redial::config::syntax::parse_dotenv;

use super::super::input::{BadInput, Input, Place, identity};
use super::super::settings::{Value, Values};
use super::interpolate::{Variable, interpolate};

/// The environment, over a project's `.env` file.
pub struct Variables<'a> {
    pub input: &'a Input,
    environment: &'a Values,
    dotenv: Values,
    dotenv_identity: PathBuf,
}

impl<'a> Variables<'a> {
    pub fn new(input: &'a Input, environment: &'a Values) -> Self {
        Self {
            input,
            environment,
            dotenv: Values::new(),
            dotenv_identity: PathBuf::new(),
        }
    }

    /// Adds the `.env` file in `folder`, if there is one.
    pub fn with_dotenv_in(mut self, folder: &Path, place: &Place) -> Result<Self, BadInput> {
        let path = folder.join(".env");
        if path.is_file() {
            let text = self.input.read_dotenv(&path, place)?;
            self.dotenv_identity = identity(&path);
            self.dotenv = self.parse_env_file(&path, &text)?;
        }
        Ok(self)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        let from_dotenv = self.dotenv.get(name);
        if let Some(&Place::Line(_, line)) = from_dotenv.map(|it| &it.place) {
            self.input.use_line(&self.dotenv_identity, line);
        }
        self.environment.get(name).or(from_dotenv)
    }

    pub fn expand(&self, text: &str, place: Place) -> Result<Value, BadInput> {
        self.expand_after(&Values::new(), text, place)
    }

    /// The values of a `.env` file, in which each line can use those before it.
    pub fn parse_env_file(&self, path: &Path, text: &str) -> Result<Values, BadInput> {
        let path = Rc::<Path>::from(path);
        let place = |line| Place::Line(Rc::clone(&path), line);
        let mut values = Values::new();
        for entry in parse_dotenv(text).map_err(|bad| place(bad.line).error(bad.problem))? {
            let value = if entry.single_quoted {
                Value::new(entry.value, place(entry.line))
            } else {
                self.expand_after(&values, &entry.value, place(entry.line))?
            };
            values.insert(entry.key, value);
        }
        Ok(values)
    }

    fn expand_after(&self, earlier: &Values, text: &str, place: Place) -> Result<Value, BadInput> {
        let copied = std::cell::Cell::new(text.len());
        let expanded = interpolate(text, &|name| {
            let Some(value) = self.get(name).or_else(|| earlier.get(name)) else {
                return Variable::Unset;
            };
            copied.set(copied.get() + value.text.len());
            value.known().map_or(Variable::Unknown, Variable::Set)
        });
        self.input.spend(copied.get(), &place)?;
        Ok(match expanded {
            Some(expanded) => Value::new(expanded, place),
            None => Value::unknown(text, place),
        })
    }
}
