//! The buffers of large frames, kept for the next ones. The allocator would hand them back to the
//! kernel, and then every page of each reply would be faulted in anew.

use bytes::BytesMut;

/// One is being read by the application, and a few wait for it.
const MOST: usize = 4;
/// A frame is accounted for by its size, so its buffer may be only this fraction larger.
const SLACK: usize = 4;

/// Each shares its allocation, of the size beside it, with a frame that may still be in use.
#[derive(Default)]
pub(super) struct Spares(Vec<(BytesMut, usize)>);

impl Spares {
    pub fn keep(&mut self, mut buffer: BytesMut, allocated: usize) {
        buffer.clear();
        if self.0.len() == MOST {
            self.0.remove(0);
        }
        self.0.push((buffer, allocated));
    }

    /// An empty buffer for a frame of `size` bytes. A new one has little more than `allowed`.
    pub fn take(&mut self, size: usize, allowed: usize) -> BytesMut {
        let fits = size..=size.saturating_add(size / SLACK);
        // A buffer that is free but doesn't fit is of no use, so it goes too.
        while let Some(free) = (self.0.iter_mut()).position(|(it, whole)| it.try_reclaim(*whole)) {
            let (buffer, whole) = self.0.remove(free);
            if fits.contains(&whole) {
                return buffer;
            }
        }
        // The next frame may be a little larger.
        BytesMut::with_capacity(allowed + allowed / (2 * SLACK))
    }

    /// Small frames mean that the flow of large ones has ended.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
