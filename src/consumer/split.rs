//! Shares out the offsets of a commit among requests that Kafka can store.

/// A coordinator writes each request as one batch, which may have 1 MiB by default.
const MAX_BYTES: usize = 1_000_000;
/// The most that an offset takes there besides its texts.
const OFFSET_BYTES: usize = 80;

/// The offsets of each request. `text_bytes` counts an offset's topic name and metadata.
pub(crate) fn split<T>(
    group: &str,
    offsets: impl IntoIterator<Item = T>,
    text_bytes: impl Fn(&T) -> usize,
) -> Vec<Vec<T>> {
    let (mut parts, mut room) = (Vec::<Vec<T>>::new(), 0);
    for offset in offsets {
        let bytes = OFFSET_BYTES + group.len() + text_bytes(&offset);
        match parts.last_mut() {
            Some(part) if bytes <= room => part.push(offset),
            _ => {
                parts.push(vec![offset]);
                room = MAX_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    parts
}
