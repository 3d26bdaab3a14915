//! A record as a line of JSON: what `consume --json` writes, and `produce --input json` reads.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use redial::Printable;
use redial::consumer::{RecordRef, TopicPartition};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How much longer than its record a line can be. An empty header takes 2 bytes, and 24 as JSON.
pub const MAX_GROWTH: usize = 12;
/// A parser's complaint may quote a whole value.
const MAX_COMPLAINT_CHARS: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Line<'a> {
    #[serde(skip_deserializing)]
    topic: &'a str,
    pub partition: Option<i32>,
    #[serde(skip_deserializing)]
    offset: i64,
    pub timestamp: Option<i64>,
    #[serde(borrow)]
    pub key: Option<Data<'a>>,
    /// Required, or any other JSON would pass for a tombstone.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    pub value: Option<Data<'a>>,
    #[serde(borrow)]
    pub headers: Option<Vec<Header<'a>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Header<'a> {
    #[serde(borrow)]
    pub key: Data<'a>,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    pub value: Option<Data<'a>>,
}

/// A string if the bytes are UTF-8, and otherwise `{"base64": "..."}`.
pub struct Data<'a>(Cow<'a, [u8]>);

impl<'a> Line<'a> {
    pub fn new(partition: &'a TopicPartition, record: &RecordRef<'a>) -> Self {
        let data = |bytes| Data(Cow::Borrowed(bytes));
        let headers = record.headers().map(|(key, value)| Header {
            key: data(key),
            value: value.map(data),
        });
        Self {
            topic: partition.topic(),
            partition: Some(partition.partition()),
            offset: record.offset,
            timestamp: Some(record.timestamp),
            key: record.key.map(data),
            value: record.value.map(data),
            headers: Some(headers.collect()),
        }
    }

    /// The error is fit to print.
    pub fn parse(text: &'a [u8]) -> Result<Self, String> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err("expected a JSON object in UTF-8, as `consume --json` writes".into());
        }
        let mut line: Self = serde_json::from_slice(text).map_err(|error| {
            let text = error.to_string();
            let complaint = text.rsplit_once(" at line ").map_or(&*text, |it| it.0);
            let complaint = String::from_iter(complaint.chars().take(MAX_COMPLAINT_CHARS));
            format!("{}, at column {}", Printable(complaint), error.column())
        })?;
        // That is how Kafka says that a record has none.
        line.timestamp.take_if(|it| *it == -1);
        match line.timestamp {
            Some(time @ ..0) => Err(format!("timestamp {time} is negative")),
            _ => Ok(line),
        }
    }
}

/// Whether `text` starts as every [`Line`] that is written does.
pub fn looks_like_a_line(text: &[u8]) -> bool {
    text.starts_with(br#"{"topic":"#) && Line::parse(text).is_ok_and(|it| it.headers.is_some())
}

impl AsRef<[u8]> for Data<'_> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", BASE64_STANDARD.encode(&self.0))]),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Data<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DataVisitor)
    }
}

struct DataVisitor;

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Data<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string or {"base64": "..."}"#)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Data(text.as_bytes().into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Data(Vec::from(text).into()))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let other = || de::Error::invalid_type(de::Unexpected::Other("another object"), &self);
        if map.next_key::<String>()?.as_deref() != Some("base64") {
            return Err(other());
        }
        let bytes = BASE64_STANDARD.decode(map.next_value::<String>()?);
        let bytes = bytes.map_err(|error| de::Error::custom(format!("bad base64: {error}")))?;
        match map.next_key::<de::IgnoredAny>()? {
            Some(_) => Err(other()),
            None => Ok(Data(bytes.into())),
        }
    }
}
