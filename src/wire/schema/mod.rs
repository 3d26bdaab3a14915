//! The layout of every message, in just enough detail to step over its fields.

use std::ops::RangeInclusive;

#[rustfmt::skip]
mod table;

pub(crate) use table::{
    APIS, CONSUMER_PROTOCOL_ASSIGNMENT, CONSUMER_PROTOCOL_SUBSCRIPTION, REQUEST_HEADER,
    RESPONSE_HEADER, with_requests,
};

/// A request and its response.
pub struct Api {
    pub key: i16,
    pub request: Layout,
    pub response: Layout,
}

impl Api {
    pub fn find(key: i16) -> Option<&'static Api> {
        let index = APIS.binary_search_by_key(&key, |api| api.key).ok()?;
        Some(&APIS[index])
    }
}

/// A whole message, in all its versions.
pub struct Layout {
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
    flexible_since: Option<i16>,
    pub shape: &'static Shape,
}

impl Layout {
    /// Whether lengths are varints and each struct ends in tagged fields (KIP-482).
    pub fn is_flexible(&self, version: i16) -> bool {
        self.flexible_since.is_some_and(|since| version >= since)
    }
}

/// One struct of a message.
pub struct Shape {
    /// The size of the Rust struct that it decodes into.
    pub decoded_size: usize,
    pub fields: &'static [Field],
    pub tagged: &'static [(u32, Field)],
}

impl Shape {
    pub fn tagged_field(&self, tag: u32, version: i16) -> Option<&Field> {
        let (_, field) = self.tagged.iter().find(|(known, _)| *known == tag)?;
        field.is_in(version).then_some(field)
    }
}

pub struct Field {
    /// Bit `n` is set if version `n` has the field.
    versions: u32,
    pub kind: Kind,
}

impl Field {
    pub fn is_in(&self, version: i16) -> bool {
        self.versions & (1 << version) != 0
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// A run of numbers, booleans and UUIDs of this many bytes in all.
    Fixed(u8),
    Text,
    /// A string that keeps its two-byte length in flexible versions.
    ClassicText,
    Blob,
    /// An array of elements of this many bytes each.
    Numbers(u8),
    Texts,
    Structs(&'static Shape),
    Struct(&'static Shape),
    /// A struct behind a byte that says whether it is there.
    Optional(&'static Shape),
}

const fn api(key: i16, request: Layout, response: Layout) -> Api {
    Api {
        key,
        request,
        response,
    }
}

const fn layout(
    name: &'static str,
    versions: RangeInclusive<i16>,
    flexible_since: Option<i16>,
    shape: &'static Shape,
) -> Layout {
    Layout {
        name,
        versions,
        flexible_since,
        shape,
    }
}

const fn shape<T>(fields: &'static [Field], tagged: &'static [(u32, Field)]) -> Shape {
    Shape {
        decoded_size: size_of::<T>(),
        fields,
        tagged,
    }
}

const fn at(versions: RangeInclusive<i16>, kind: Kind) -> Field {
    Field {
        versions: (2 << *versions.end()) - (1 << *versions.start()),
        kind,
    }
}
