//! What a caller hands to the producer.

use crate::wire::records::{self, BatchBuilder};

/// A record to send. It borrows its bytes, which [`send`](super::Producer::send) copies once.
///
/// ```
/// use redial::producer::{Header, Record};
///
/// let headers = [Header::new("source", "checkout")];
/// let order = Record::to("orders").key("order-17").value("paid").headers(&headers);
/// let tombstone = Record::to("orders").key("order-16");
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Record<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: &'a [Header<'a>],
    /// Those of a consumed record, which go ahead of the others.
    pub(super) copied_headers: records::Headers<'a>,
}

impl<'a> Record<'a> {
    /// A record for `topic`, with a null key and a null value.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            timestamp: None,
            key: None,
            value: None,
            headers: &[],
            copied_headers: records::Headers::default(),
        }
    }

    /// Sets the key. Records with the same key go to the same partition.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            key: Some(key.as_ref()),
            ..self
        }
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            value: Some(value.as_ref()),
            ..self
        }
    }

    /// Sets the key, or makes it null.
    #[inline]
    pub fn maybe_key(self, key: Option<&'a (impl AsRef<[u8]> + ?Sized)>) -> Self {
        let key = key.map(AsRef::as_ref);
        Self { key, ..self }
    }

    /// Sets the value, or makes it null.
    #[inline]
    pub fn maybe_value(self, value: Option<&'a (impl AsRef<[u8]> + ?Sized)>) -> Self {
        let value = value.map(AsRef::as_ref);
        Self { value, ..self }
    }

    /// Takes the key, value, timestamp and headers of a record that was consumed. Any
    /// [`headers`](Self::headers) of your own come after those.
    pub fn copy_of(self, consumed: impl Into<records::Record<'a>>) -> Self {
        let original = consumed.into();
        Self {
            // Kafka's oldest format has none.
            timestamp: Some(original.timestamp).filter(|it| *it >= 0),
            key: original.key,
            value: original.value,
            copied_headers: original.headers(),
            ..self
        }
    }

    /// Copies it, to be kept or moved to another task.
    pub fn into_owned(self) -> OwnedRecord {
        let mut batch = BatchBuilder::with_capacity(self.size_alone());
        batch.push(0, self.key, self.value, self.wire_headers());
        OwnedRecord {
            topic: self.topic.to_owned(),
            partition: self.partition,
            timestamp: self.timestamp,
            alone: batch.into_records(),
        }
    }

    /// Sets the headers. They keep their order, and names may repeat.
    #[inline]
    pub fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers, ..self }
    }

    /// Chooses the partition, whatever the key.
    #[inline]
    pub fn partition(self, partition: i32) -> Self {
        Self {
            partition: Some(partition),
            ..self
        }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. The default is the time of sending.
    #[inline]
    pub fn timestamp(self, milliseconds: i64) -> Self {
        Self {
            timestamp: Some(milliseconds),
            ..self
        }
    }

    #[inline]
    pub(super) fn wire_headers(&self) -> impl Iterator<Item = records::Header<'a>> + Clone {
        let own = self
            .headers
            .iter()
            .map(|header| (header.name, header.value));
        self.copied_headers.chain(own)
    }

    /// No more than it adds to a batch, and cheap to tell.
    #[inline]
    pub(super) fn least_size(&self) -> usize {
        const FIELDS: usize = 7;
        FIELDS + self.value.map_or(0, <[u8]>::len)
    }

    /// The size of a batch that holds nothing else.
    #[inline(always)]
    pub(super) fn size_alone(&self) -> usize {
        BatchBuilder::size_alone(self.key, self.value, self.wire_headers())
    }
}

/// A [`Record`] that owns its bytes, from [`Record::into_owned`].
#[derive(Clone, Debug)]
pub struct OwnedRecord {
    topic: String,
    partition: Option<i32>,
    timestamp: Option<i64>,
    alone: records::Records,
}

impl OwnedRecord {
    /// The record, to be sent.
    pub fn as_record(&self) -> Record<'_> {
        let alone = self.alone.iter().next().expect("it was made from one");
        Record {
            partition: self.partition,
            timestamp: self.timestamp,
            ..Record::to(&self.topic).copy_of(alone)
        }
    }
}

/// A name and a value that travel with a [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with a value. Other clients expect the name to be UTF-8.
    pub fn new(
        name: &'a (impl AsRef<[u8]> + ?Sized),
        value: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Self {
        Self {
            name: name.as_ref(),
            value: Some(value.as_ref()),
        }
    }

    /// A header whose value is null.
    pub fn null(name: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            name: name.as_ref(),
            value: None,
        }
    }
}
