//! Which records of a batch asked for their partition. The others move if the topic is replaced.

/// The records of one batch ask for its partition or for none, so a bit for each is enough.
#[derive(Default)]
pub(super) struct Requested {
    first: Option<i32>,
    other: Option<i32>,
    /// Set for each record that differs from the first. As a rule none does.
    differs: Vec<u8>,
}

impl Requested {
    #[inline]
    pub fn note(&mut self, index: u32, partition: Option<i32>) {
        if partition != self.first {
            self.note_difference(index as usize, partition);
        }
    }

    pub fn by(&self, index: u32) -> Option<i32> {
        match self.differs.get(index as usize / 8) {
            Some(bits) if bits & (1 << (index % 8)) != 0 => self.other,
            _ => self.first,
        }
    }

    #[cold]
    fn note_difference(&mut self, index: usize, partition: Option<i32>) {
        if index == 0 {
            self.first = partition;
        } else {
            self.other = partition;
            self.differs.resize(index / 8 + 1, 0);
            self.differs[index / 8] |= 1 << (index % 8);
        }
    }
}
