//! The metadata of a commit, which says what topic the offset is in.
//!
//! A commit names its topic, so one that is under way while the topic is created again lands on
//! the new one. The stamp lets the next reader tell.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use uuid::Uuid;

use crate::cluster::Metadata;

const FORMAT: &str = "redial:1:";

pub(crate) fn is_stamp(metadata: &str) -> bool {
    metadata.starts_with(FORMAT)
}

/// Writes and reads `redial:1:CLUSTER:TOPIC_ID` for one cluster.
pub(crate) struct Stamps {
    prefix: String,
}

impl Stamps {
    /// Mirroring copies commits to a cluster where the topic rightly has another id. A checksum
    /// tells the clusters apart, and unlike their ids it has a fixed length.
    pub fn new(metadata: &Metadata) -> Self {
        let cluster = metadata.cluster_id.as_deref().unwrap_or_default();
        let prefix = format!("{FORMAT}{:08x}:", crc32c::crc32c(cluster.as_bytes()));
        Self { prefix }
    }

    pub fn write(&self, topic_id: Uuid) -> String {
        self.prefix.clone() + &BASE64_URL_SAFE_NO_PAD.encode(topic_id)
    }

    /// None for what another client wrote, or this one in another cluster.
    pub fn read(&self, stamp: &str) -> Option<Uuid> {
        let id = BASE64_URL_SAFE_NO_PAD.decode(stamp.strip_prefix(&self.prefix)?);
        Uuid::from_slice(&id.ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_stamp_of_this_cluster_is_read() {
        let mut metadata = Metadata::default();
        metadata.cluster_id = Some("123456789".to_owned());
        let (stamps, id) = (Stamps::new(&metadata), Uuid::from_u128(1));
        let stamp = "redial:1:e3069283:AAAAAAAAAAAAAAAAAAAAAQ";
        assert_eq!((&*stamps.write(id), stamps.read(stamp)), (stamp, Some(id)));
        for other in ["", "note", &stamp[..38], &stamp.replace("e306", "f306")] {
            assert_eq!(stamps.read(other), None, "{other}");
        }
    }
}
