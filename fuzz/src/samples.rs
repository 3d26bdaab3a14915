//! Random messages, written from the guard's table without any help from `kafka-protocol`.

use bytes::BufMut;
use fastrand::Rng;

use super::schema::{Kind, Layout, Shape};

/// Past every tag that Kafka defines, so each is tried wherever the table doesn't know it.
const TAGS: u32 = 12;

/// A message in the one form that an encoder would give it.
pub fn message(layout: &Layout, version: i16, random: &mut Rng) -> Vec<u8> {
    let mut writer = Writer {
        output: Vec::new(),
        version,
        flexible: layout.is_flexible(version),
        avoid_defaults: false,
        random,
    };
    writer.shape(layout.shape);
    writer.output
}

struct Writer<'a> {
    output: Vec<u8>,
    version: i16,
    flexible: bool,
    /// An encoder leaves out a tagged field that holds its default.
    avoid_defaults: bool,
    random: &'a mut Rng,
}

impl Writer<'_> {
    fn shape(&mut self, shape: &Shape) {
        for field in shape.fields {
            if field.is_in(self.version) {
                self.field(field.kind);
            }
        }
        if self.flexible {
            self.tagged_fields(shape);
        }
    }

    fn field(&mut self, kind: Kind) {
        match kind {
            Kind::Fixed(width) => self.numbers(width.into()),
            Kind::Text if self.flexible => self.field(Kind::Blob),
            Kind::Text | Kind::ClassicText => {
                let length = self.count(9);
                self.output.put_i16(length as i16);
                self.letters(length);
            }
            Kind::Blob => {
                let length = self.length(9);
                self.letters(length);
            }
            Kind::Numbers(width) => {
                let count = self.length(3);
                self.numbers(count * usize::from(width));
            }
            Kind::Texts => (0..self.length(3)).for_each(|_| self.field(Kind::Text)),
            Kind::Structs(shape) => (0..self.length(2)).for_each(|_| self.shape(shape)),
            Kind::Struct(shape) => self.shape(shape),
            Kind::Optional(shape) => match self.count(1) {
                0 => self.output.put_i8(-1),
                _ => {
                    self.output.put_i8(1);
                    self.shape(shape);
                }
            },
        }
    }

    fn tagged_fields(&mut self, shape: &Shape) {
        let with_unknown = self.random.u8(..4) == 0;
        let fields: Vec<_> = (0..TAGS)
            .filter_map(|tag| Some((tag, self.tagged_value(shape, tag, with_unknown)?)))
            .collect();
        self.varint(fields.len());
        for (tag, value) in fields {
            self.varint(tag as usize);
            self.varint(value.len());
            self.output.extend(value);
        }
    }

    fn tagged_value(&mut self, shape: &Shape, tag: u32, with_unknown: bool) -> Option<Vec<u8>> {
        if shape.tagged.iter().all(|(known, _)| *known != tag) {
            // No known field is empty, so this fails to decode if the table has missed the tag.
            return with_unknown.then(|| vec![0xff; self.random.usize(..2) * 3]);
        }
        let field = shape.tagged_field(tag, self.version)?;
        let mut value = Writer {
            output: Vec::new(),
            avoid_defaults: true,
            random: self.random,
            ..*self
        };
        value.field(field.kind);
        let value = value.output;
        self.random.bool().then_some(value)
    }

    /// Any of these bytes may be a boolean.
    fn numbers(&mut self, size: usize) {
        for _ in 0..size {
            let byte = self.count(1);
            self.output.push(byte as u8);
        }
    }

    fn letters(&mut self, length: usize) {
        let letters = (0..length).map(|_| self.random.lowercase() as u8);
        self.output.extend(letters);
    }

    fn count(&mut self, most: usize) -> usize {
        self.random.usize(usize::from(self.avoid_defaults)..=most)
    }

    /// Chooses and writes the length of an array or a blob.
    fn length(&mut self, most: usize) -> usize {
        let length = self.count(most);
        if self.flexible {
            self.varint(length + 1)
        } else {
            self.output.put_i32(length as i32)
        }
        length
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.output.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.output.push(value as u8);
    }
}
