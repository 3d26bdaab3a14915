//! Which versions of which APIs the brokers offer.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::api_versions_response::ApiVersion;

use crate::wire::supported_versions;

/// A release of Apache Kafka, whose API versions a [`Cluster`](super::Cluster) can offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// No leader epochs, topic ids or flexible versions.
    V1_0,
    /// No leader hints, and fetches name their topics. Nothing stops a late write to a transaction.
    V2_8,
    /// No error 129, no `group.protocol=consumer`, and only the classic protocol of transactions.
    V3_9,
    /// The default. ApiVersions checks the cluster and node id.
    V4_4,
}

/// The highest version by [`Release`], as far as `kafka-protocol` goes. -1 is none.
const HIGHEST: &[(ApiKey, [i16; 4])] = &[
    (ApiKey::Produce, [5, 9, 11, 13]),
    (ApiKey::Fetch, [6, 12, 17, 18]),
    (ApiKey::ListOffsets, [2, 6, 9, 10]),
    (ApiKey::Metadata, [5, 11, 12, 13]),
    (ApiKey::OffsetCommit, [3, 8, 9, 9]),
    (ApiKey::OffsetFetch, [3, 7, 9, 9]),
    (ApiKey::FindCoordinator, [1, 3, 6, 6]),
    (ApiKey::JoinGroup, [2, 7, 9, 9]),
    (ApiKey::Heartbeat, [1, 4, 4, 4]),
    (ApiKey::LeaveGroup, [1, 4, 5, 5]),
    (ApiKey::SyncGroup, [1, 5, 5, 5]),
    (ApiKey::DescribeGroups, [1, 5, 5, 6]),
    (ApiKey::ListGroups, [1, 4, 5, 5]),
    (ApiKey::SaslHandshake, [1, 1, 1, 1]),
    (ApiKey::ApiVersions, [1, 3, 4, 5]),
    (ApiKey::CreateTopics, [2, 7, 7, 7]),
    (ApiKey::DeleteTopics, [1, 6, 6, 6]),
    (ApiKey::DeleteRecords, [0, 2, 2, 2]),
    (ApiKey::InitProducerId, [0, 4, 5, 5]),
    (ApiKey::AddPartitionsToTxn, [0, 3, 5, 5]),
    (ApiKey::AddOffsetsToTxn, [0, 3, 4, 4]),
    (ApiKey::EndTxn, [0, 3, 4, 5]),
    (ApiKey::TxnOffsetCommit, [0, 3, 4, 5]),
    (ApiKey::OffsetForLeaderEpoch, [0, 4, 4, 4]),
    (ApiKey::SaslAuthenticate, [0, 2, 2, 2]),
    (ApiKey::CreatePartitions, [0, 3, 3, 3]),
    (ApiKey::DeleteGroups, [-1, 2, 2, 2]),
    (ApiKey::ConsumerGroupHeartbeat, [-1, -1, -1, 1]),
    (ApiKey::ConsumerGroupDescribe, [-1, -1, -1, 1]),
];

pub(super) struct Versions {
    apis: BTreeMap<i16, RangeInclusive<i16>>,
    pub transaction_version: i16,
    /// Whether a broker asks the coordinator before it takes a transaction's first write.
    pub verifies_transactions: bool,
}

impl Versions {
    pub fn of(release: Release) -> Self {
        let offered = HIGHEST.iter().filter_map(|(api, highest)| {
            let lowest = *supported_versions(*api as i16)?.start();
            let versions = lowest..=highest[release as usize];
            (!versions.is_empty()).then_some((*api as i16, versions))
        });
        Self {
            apis: offered.collect(),
            transaction_version: if release == Release::V4_4 { 2 } else { 0 },
            verifies_transactions: matches!(release, Release::V3_9 | Release::V4_4),
        }
    }

    pub fn set(&mut self, key: i16, versions: RangeInclusive<i16>) {
        self.apis.insert(key, versions);
    }

    pub fn remove(&mut self, key: i16) {
        self.apis.remove(&key);
    }

    /// Offers an API that only an interceptor can answer. Others stay as they are.
    pub fn extend_to(&mut self, key: i16) {
        let built_in = HIGHEST.iter().any(|(api, _)| *api as i16 == key);
        if !built_in && let Some(versions) = supported_versions(key) {
            self.apis.entry(key).or_insert(versions);
        }
    }

    pub fn offers(&self, key: i16, version: i16) -> bool {
        self.apis
            .get(&key)
            .is_some_and(|versions| versions.contains(&version))
    }

    pub fn list(&self) -> impl Iterator<Item = ApiVersion> {
        self.apis.iter().map(|(key, versions)| {
            ApiVersion::default()
                .with_api_key(*key)
                .with_min_version(*versions.start())
                .with_max_version(*versions.end())
        })
    }
}
