//! Which versions of each API a broker takes, and which features its cluster has.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use crate::wire;

/// Kafka 4 advertises older versions of Produce, and then rejects them (KIP-896).
const OLDEST_PRODUCE: i16 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Versions {
    apis: BTreeMap<i16, (i16, i16)>,
    features: BTreeMap<String, i16>,
}

impl Versions {
    /// The newest version that the broker offers, whether or not the codec has it.
    pub fn newest_offered(&self, api: ApiKey) -> Option<i16> {
        self.apis.get(&(api as i16)).map(|&(_, newest)| newest)
    }

    pub fn feature_level(&self, feature: &str) -> i16 {
        self.features.get(feature).copied().unwrap_or(0)
    }

    /// The versions that both sides speak, if there are any.
    pub fn common(&self, api_key: i16) -> Option<RangeInclusive<i16>> {
        let (&(oldest, newest), ours) =
            (self.apis.get(&api_key)?, wire::supported_versions(api_key)?);
        let floor = if api_key == ApiKey::Produce as i16 {
            OLDEST_PRODUCE
        } else {
            0
        };
        let common = oldest.max(*ours.start()).max(floor)..=newest.min(*ours.end());
        (!common.is_empty()).then_some(common)
    }
}

impl From<&ApiVersionsResponse> for Versions {
    fn from(response: &ApiVersionsResponse) -> Self {
        let apis = response.api_keys.iter();
        let features = response.finalized_features.iter();
        Self {
            apis: (apis.map(|api| (api.api_key, (api.min_version, api.max_version)))).collect(),
            features: (features.map(|it| (it.name.to_string(), it.max_version_level))).collect(),
        }
    }
}
