//! The search list of resolv.conf.

use hickory_resolver::proto::rr::Name;

/// The domains to append to a short name.
#[derive(Debug, Default)]
pub(super) struct SearchList {
    pub domains: Vec<Name>,
    /// A name with at least this many dots is first tried as it stands.
    pub ndots: usize,
}

impl SearchList {
    /// The full names that `name` may stand for, in the order to ask about them.
    pub fn expand(&self, name: &Name) -> Vec<Name> {
        let mut as_written = name.clone();
        as_written.set_fqdn(true);
        if name.is_fqdn() {
            return vec![as_written];
        }
        let mut names: Vec<Name> = self
            .domains
            .iter()
            .filter_map(|domain| name.clone().append_domain(domain).ok())
            .collect();
        let dots = name.iter().count().saturating_sub(1);
        names.insert(if dots >= self.ndots { 0 } else { names.len() }, as_written);
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(name: &str, ndots: usize) -> Vec<String> {
        let domains = ["ns.test", "test"]
            .map(|domain| Name::from_ascii(domain).unwrap())
            .into();
        let names = SearchList { domains, ndots }.expand(&Name::from_ascii(name).unwrap());
        names.iter().map(Name::to_ascii).collect()
    }

    #[test]
    fn a_short_name_is_searched_first() {
        assert_eq!(
            expand("kafka", 1),
            ["kafka.ns.test.", "kafka.test.", "kafka."]
        );
        assert_eq!(expand("a.b", 5), ["a.b.ns.test.", "a.b.test.", "a.b."]);
    }

    #[test]
    fn a_dotted_name_is_tried_as_written_first() {
        assert_eq!(expand("a.b", 1), ["a.b.", "a.b.ns.test.", "a.b.test."]);
    }

    #[test]
    fn a_final_dot_skips_the_search() {
        assert_eq!(expand("kafka.", 5), ["kafka."]);
    }
}
