//! A request's frame that shares its large record batches instead of copying them.

use std::any::Any;
use std::io::IoSlice;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};

use super::{EncodeError, encode_request, varint};

/// A smaller batch costs less to copy than to write as a piece of its own.
const SMALLEST_SHARED: usize = 4096;
/// From this version on, lengths are varints and each structure ends in its tagged fields.
const FIRST_FLEXIBLE: i16 = 9;
const ID_BYTES: std::ops::Range<usize> = 8..12;

#[derive(Clone, Default)]
pub(crate) struct Outgoing {
    /// Everything but the shared batches.
    rest: BytesMut,
    /// Each batch, and the place in `rest` that it comes before.
    shared: Vec<(usize, Bytes)>,
    size: usize,
}

impl Outgoing {
    /// The bytes of [`encode_request`], with a correlation id of 0.
    pub fn new<R: Request + 'static>(
        request: &R,
        version: i16,
        client_id: &StrBytes,
    ) -> Result<Self, EncodeError> {
        let produce = (request as &dyn Any).downcast_ref();
        match produce.and_then(|produce| Self::sharing(produce, version, client_id)) {
            Some(frame) => Ok(frame),
            None => encode_request(request, version, 0, client_id).map(Self::from),
        }
    }

    /// Shares a frame that was read, and so has no length prefix.
    #[cfg(feature = "proxy")]
    pub fn of_frame(frame: &Bytes) -> Self {
        let mut rest = BytesMut::with_capacity(ID_BYTES.end);
        rest.put_u32(frame.len() as u32);
        let (size, start) = (rest.len() + frame.len(), ID_BYTES.end - rest.len());
        rest.put_slice(&frame[..start]);
        let shared = vec![(rest.len(), frame.slice(start..))];
        Self { rest, shared, size }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn set_correlation_id(&mut self, id: i32) {
        self.rest[ID_BYTES].copy_from_slice(&id.to_be_bytes());
    }

    pub fn length_prefix(&self) -> &[u8] {
        &self.rest[..size_of::<i32>()]
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> + Send {
        let mut start = 0;
        let pairs = self.shared.iter().flat_map(move |(place, batch)| {
            [
                &self.rest[std::mem::replace(&mut start, *place)..*place],
                batch,
            ]
        });
        let last = self.shared.last().map_or(0, |(place, _)| *place);
        pairs.chain([&self.rest[last..]])
    }

    /// Puts what follows the first `skip` bytes in `slices`, and gives those that it used.
    pub fn slices<'a, 'b>(
        &'a self,
        mut skip: usize,
        slices: &'b mut [IoSlice<'a>],
    ) -> &'b [IoSlice<'a>] {
        let pieces = self.pieces().filter_map(|piece| {
            let skipped = skip.min(piece.len());
            skip -= skipped;
            Some(&piece[skipped..]).filter(|rest| !rest.is_empty())
        });
        let mut count = 0;
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            (*slice, count) = (IoSlice::new(piece), count + 1);
        }
        &slices[..count]
    }

    /// Encodes the request with its large batches emptied, and then corrects their lengths.
    fn sharing(request: &ProduceRequest, version: i16, client_id: &StrBytes) -> Option<Self> {
        let is_large = |batch: &Bytes| batch.len() >= SMALLEST_SHARED;
        let mut partitions = request.topic_data.iter().flat_map(|it| &it.partition_data);
        partitions.find(|it| it.records.as_ref().is_some_and(is_large))?;

        // Places are counted from the end, where only empty tagged fields follow each array.
        let is_flexible = version >= FIRST_FLEXIBLE;
        let tags = |count: usize| (count == 0).then_some(usize::from(is_flexible));
        let (mut hollow, mut holes) = (request.clone(), Vec::new());
        let mut after_topic = tags(hollow.unknown_tagged_fields.len())?;
        for topic in hollow.topic_data.iter_mut().rev() {
            let mut after = after_topic + tags(topic.unknown_tagged_fields.len())?;
            for partition in topic.partition_data.iter_mut().rev() {
                if let Some(batch) = partition.records.as_mut().filter(|it| is_large(it)) {
                    let after = after + tags(partition.unknown_tagged_fields.len())?;
                    holes.push((after, std::mem::take(batch)));
                }
                after += partition.compute_size(version).ok()?;
            }
            after_topic += topic.compute_size(version).ok()?;
        }
        let hollow = encode_request(&hollow, version, 0, client_id).ok()?;

        let (mut rest, mut shared, mut copied) = (Vec::new(), Vec::new(), 0);
        for (after, batch) in holes.into_iter().rev() {
            let (place, length) = (hollow.len() - after, i32::try_from(batch.len()).ok()?);
            if is_flexible {
                rest.put_slice(&hollow[copied..place - 1]);
                varint::write_unsigned(&mut rest, length as u64 + 1);
            } else {
                rest.put_slice(&hollow[copied..place - size_of_val(&length)]);
                rest.put_i32(length);
            }
            shared.push((rest.len(), batch));
            copied = place;
        }
        rest.put_slice(&hollow[copied..]);
        let size = rest.len() + shared.iter().map(|(_, it)| it.len()).sum::<usize>();
        (&mut rest[..]).put_i32((size - size_of::<i32>()).try_into().ok()?);
        let rest = Bytes::from(rest).into();
        Some(Self { rest, shared, size })
    }
}

impl From<BytesMut> for Outgoing {
    fn from(rest: BytesMut) -> Self {
        let (size, shared) = (rest.len(), Vec::new());
        Self { rest, shared, size }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};

    use super::*;

    fn random_request(rng: &mut fastrand::Rng, version: i16) -> ProduceRequest {
        let mut request = ProduceRequest::default();
        for _ in 0..rng.usize(..4) {
            let mut topic = TopicProduceData::default();
            if version <= 12 {
                topic.name.0 = "t".repeat(rng.usize(..200)).into();
            }
            for index in 0..rng.i32(0..4) {
                let sizes = [None, Some(0), Some(200), Some(4096), Some(16_383)];
                let size = rng.choice(sizes).unwrap();
                let records = size.map(|size| vec![rng.u8(..); size].into());
                let partition = PartitionProduceData::default().with_index(index);
                topic.partition_data.push(partition.with_records(records));
            }
            if version >= FIRST_FLEXIBLE && rng.u8(..10) == 0 {
                topic.unknown_tagged_fields.insert(5, "tag".into());
            }
            request.topic_data.push(topic);
        }
        request
    }

    #[test]
    fn the_pieces_add_up_to_the_plain_encoding_however_they_are_written() {
        let (mut rng, client_id) = (fastrand::Rng::with_seed(1), "id".into());
        for version in crate::wire::supported_versions(ProduceRequest::KEY).unwrap() {
            let mut shared = 0;
            for _ in 0..100 {
                let request = random_request(&mut rng, version);
                let mut frame = Outgoing::new(&request, version, &client_id).unwrap();
                frame.set_correlation_id(7);
                shared += frame.shared.len();
                let mut written = Vec::new();
                while written.len() < frame.size() {
                    let mut room = [IoSlice::new(&[]); 3];
                    let slices = frame.slices(written.len(), &mut room);
                    let bytes = slices.iter().map(|it| &**it).collect::<Vec<_>>().concat();
                    written.extend_from_slice(&bytes[..rng.usize(1..=bytes.len())]);
                }
                assert!(written == encode_request(&request, version, 7, &client_id).unwrap());
            }
            assert!(shared > 0, "version {version}");
        }
    }
}
