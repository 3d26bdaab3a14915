//! The types of value: how each is read, shown and bounded.

use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::config::choices::{Choice, choose};
use crate::config::error::quote;
use crate::config::text::{list_items, unquote};

/// The protocol's largest size, count and number of milliseconds.
pub const INT_MAX: u64 = i32::MAX as u64;
/// Just under 25 days, which no clock overflows on.
const MAX_DURATION: Duration = Duration::from_millis(INT_MAX);
/// The protocol's longest string.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;
const DNS_PORT: u16 = 53;

/// A type of value.
pub trait Kind: Sync {
    type Value;

    /// Whether messages must leave the text out.
    const SECRET: bool = false;

    /// What may be written, to follow the word "expected".
    fn accepts(&self) -> String;

    fn parse(&self, text: &str) -> Option<Self::Value>;

    fn show(&self, value: &Self::Value) -> String;

    /// Whether `value` is within bounds. Fields are public, so this is apart from parsing.
    fn allows(&self, _value: &Self::Value) -> bool {
        true
    }

    fn store(&self, value: Self::Value, field: &mut Self::Value) {
        *field = value;
    }

    fn complaint(&self, text: &str) -> String {
        if Self::SECRET {
            format!("expected {}", self.accepts())
        } else {
            format!("expected {}, not {}", self.accepts(), quote(text.trim()))
        }
    }
}

/// A duration of at least this many milliseconds.
pub struct Millis(pub u64);

impl Kind for Millis {
    type Value = Duration;

    fn accepts(&self) -> String {
        format!("milliseconds from {} to {INT_MAX}", self.0)
    }

    fn parse(&self, text: &str) -> Option<Duration> {
        // librdkafka allows a fraction.
        let (whole, fraction) = unquote(text)
            .split_once('.')
            .unwrap_or((unquote(text), "0"));
        // `1.000` is a thousand in much of the world.
        let is_ambiguous = fraction.len() == 3 && whole != "0";
        if whole.starts_with('-') || is_ambiguous || !fraction.bytes().all(|b| b.is_ascii_digit()) {
            return None;
        }
        let millis = Duration::from_millis(whole.parse::<i64>().ok()?.unsigned_abs());
        let nanos: u64 = format!("0{fraction:0<6.6}").parse().ok()?;
        // Java's users write Long.MAX_VALUE for "for ever".
        Some((millis + Duration::from_nanos(nanos)).min(MAX_DURATION))
    }

    fn show(&self, value: &Duration) -> String {
        match value.subsec_nanos() % 1_000_000 {
            0 => value.as_millis().to_string(),
            nanos => format!("{}.{nanos:06}", value.as_millis())
                .trim_end_matches('0')
                .into(),
        }
    }

    fn allows(&self, value: &Duration) -> bool {
        (Duration::from_millis(self.0)..=MAX_DURATION).contains(value)
    }
}

/// A duration, or librdkafka's word for one that never ends, which is read as the longest.
pub struct OrEndless(pub Millis, pub &'static str);

impl Kind for OrEndless {
    type Value = Duration;

    fn accepts(&self) -> String {
        format!("{}, or `{}` for the longest", self.0.accepts(), self.1)
    }

    fn parse(&self, text: &str) -> Option<Duration> {
        if unquote(text) == self.1 {
            return Some(MAX_DURATION);
        }
        self.0.parse(text)
    }

    fn show(&self, value: &Duration) -> String {
        self.0.show(value)
    }

    fn allows(&self, value: &Duration) -> bool {
        self.0.allows(value)
    }
}

/// A whole number within inclusive bounds.
pub struct Number<T>(u64, u64, PhantomData<T>);

impl<T> Number<T> {
    pub const fn between(min: u64, max: u64) -> Self {
        Self(min, max, PhantomData)
    }

    pub const fn at_least(min: u64) -> Self {
        Self::between(min, INT_MAX)
    }
}

impl<T: Copy + Sync + ToString + std::str::FromStr + TryInto<u64>> Kind for Number<T> {
    type Value = T;

    fn accepts(&self) -> String {
        format!("a whole number from {} to {}", self.0, self.1)
    }

    fn parse(&self, text: &str) -> Option<T> {
        unquote(text).parse().ok()
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn allows(&self, value: &T) -> bool {
        (*value)
            .try_into()
            .is_ok_and(|n| (self.0..=self.1).contains(&n))
    }
}

/// `true` or `false`.
pub struct Flag;

impl Kind for Flag {
    type Value = bool;

    fn accepts(&self) -> String {
        "`true` or `false`".into()
    }

    fn parse(&self, text: &str) -> Option<bool> {
        match unquote(text).to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }

    fn show(&self, value: &bool) -> String {
        value.to_string()
    }
}

/// Text that fits in a request.
pub struct Text;

impl Kind for Text {
    type Value = String;

    fn accepts(&self) -> String {
        format!("text of up to {MAX_TEXT_BYTES} bytes")
    }

    fn parse(&self, text: &str) -> Option<String> {
        Some(unquote(text).into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    fn allows(&self, value: &String) -> bool {
        value.len() <= MAX_TEXT_BYTES
    }
}

/// Another kind, or one of some words for none. The first word is the one shown.
pub struct Or<K>(pub K, pub &'static [&'static str]);

/// Another kind, or an empty value for none.
pub const fn optional<K>(kind: K) -> Or<K> {
    Or(kind, &[""])
}

impl<K: Kind> Kind for Or<K> {
    type Value = Option<K::Value>;

    const SECRET: bool = K::SECRET;

    fn accepts(&self) -> String {
        match self.1 {
            [""] => self.0.accepts(),
            words => format!("{}, or {}", self.0.accepts(), alternatives(words)),
        }
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        if self
            .1
            .iter()
            .any(|word| word.eq_ignore_ascii_case(unquote(text)))
        {
            return Some(None);
        }
        self.0.parse(text).map(Some)
    }

    fn show(&self, value: &Self::Value) -> String {
        value
            .as_ref()
            .map_or_else(|| self.1[0].into(), |value| self.0.show(value))
    }

    fn allows(&self, value: &Self::Value) -> bool {
        value.as_ref().is_none_or(|value| self.0.allows(value))
    }
}

/// One variant of an enum.
pub struct OneOf<C>(PhantomData<C>);

pub const fn one_of<C>() -> OneOf<C> {
    OneOf(PhantomData)
}

impl<C: Choice> Kind for OneOf<C> {
    type Value = C;

    fn accepts(&self) -> String {
        let names: Vec<_> = C::SPELLINGS.iter().map(|(_, names)| names[0]).collect();
        alternatives(&names)
    }

    fn parse(&self, text: &str) -> Option<C> {
        choose(unquote(text))
    }

    fn show(&self, value: &C) -> String {
        value.to_string()
    }
}

/// A list that offers at least one variant of an enum. Its other items are left out.
pub struct SomeOf<C>(PhantomData<C>);

pub const fn some_of<C>() -> SomeOf<C> {
    SomeOf(PhantomData)
}

impl<C: Choice> Kind for SomeOf<C> {
    type Value = Vec<C>;

    fn accepts(&self) -> String {
        format!("a list that includes {}", one_of::<C>().accepts())
    }

    fn parse(&self, text: &str) -> Option<Vec<C>> {
        let mut chosen = Vec::new();
        for choice in list_items(text).filter_map(choose) {
            if !chosen.contains(&choice) {
                chosen.push(choice);
            }
        }
        Some(chosen)
    }

    fn show(&self, value: &Vec<C>) -> String {
        commas(value)
    }

    fn allows(&self, value: &Vec<C>) -> bool {
        !value.is_empty()
    }
}

/// The addresses of name servers.
pub struct NameServers;

impl NameServers {
    const MAX: usize = 16;
}

impl Kind for NameServers {
    type Value = Vec<SocketAddr>;

    fn accepts(&self) -> String {
        format!("a list of up to {} `ip` or `ip:port`", Self::MAX)
    }

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let without_port = |item: &str| {
            let ip: IpAddr = item.trim_matches(['[', ']']).parse().ok()?;
            Some(SocketAddr::new(ip, DNS_PORT))
        };
        list_items(text)
            .map(|item| item.parse().ok().or_else(|| without_port(item)))
            .collect()
    }

    fn show(&self, value: &Self::Value) -> String {
        commas(value)
    }

    fn allows(&self, value: &Self::Value) -> bool {
        value.len() <= Self::MAX && value.iter().all(|server| server.port() != 0)
    }
}

pub fn commas(items: impl IntoIterator<Item: ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}

/// "`a`, `b` or `c`".
pub fn alternatives(words: &[&str]) -> String {
    match words {
        [] => String::new(),
        [only] => format!("`{only}`"),
        [others @ .., last] => format!("`{}` or `{last}`", others.join("`, `")),
    }
}
