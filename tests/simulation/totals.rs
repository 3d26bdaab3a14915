//! What happened in one run, or in many.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub seeds: usize,
    pub faults: usize,
    pub dials: usize,
    pub records_acknowledged: usize,
    pub records_failed: usize,
    pub seeds_that_met_the_stranger: usize,
    pub topics_deleted: usize,
    pub reads_under_a_quota: usize,
    pub logins: usize,
    pub seeds_without_tcp_counters: usize,
    /// This and the next four count only an address that was in use.
    pub mtu_holes: usize,
    pub jittery_paths: usize,
    pub slow_paths: usize,
    pub lossy_paths: usize,
    pub brief_freezes: usize,
    /// A record was acknowledged, and then the Produce that a frozen flow held came too.
    pub thaws_after_an_answered_copy: usize,
    pub brief_stalls: usize,
    pub replies_in_a_long_tail: usize,
    pub request_quotas: usize,
    pub writes_held_by_a_request_quota: usize,
    pub transactions_committed: usize,
    pub transactions_aborted: usize,
    pub commits_in_doubt: usize,
    pub producers_fenced: usize,
    /// Those of transactions, which were carried out later.
    pub requests_held: usize,
    /// From a working path to a record in every partition, unless a request may time out or a
    /// byte quota has muted a connection.
    pub slowest_recovery: Duration,
    pub seeds_slower_than_3_s: usize,
    /// At one address.
    pub most_dials_in_1_s: usize,
    pub most_dials_in_10_s: usize,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.seeds += other.seeds;
        self.faults += other.faults;
        self.dials += other.dials;
        self.records_acknowledged += other.records_acknowledged;
        self.records_failed += other.records_failed;
        self.seeds_that_met_the_stranger += other.seeds_that_met_the_stranger;
        self.topics_deleted += other.topics_deleted;
        self.reads_under_a_quota += other.reads_under_a_quota;
        self.logins += other.logins;
        self.seeds_without_tcp_counters += other.seeds_without_tcp_counters;
        self.mtu_holes += other.mtu_holes;
        self.jittery_paths += other.jittery_paths;
        self.slow_paths += other.slow_paths;
        self.lossy_paths += other.lossy_paths;
        self.brief_freezes += other.brief_freezes;
        self.thaws_after_an_answered_copy += other.thaws_after_an_answered_copy;
        self.brief_stalls += other.brief_stalls;
        self.replies_in_a_long_tail += other.replies_in_a_long_tail;
        self.request_quotas += other.request_quotas;
        self.writes_held_by_a_request_quota += other.writes_held_by_a_request_quota;
        self.transactions_committed += other.transactions_committed;
        self.transactions_aborted += other.transactions_aborted;
        self.commits_in_doubt += other.commits_in_doubt;
        self.producers_fenced += other.producers_fenced;
        self.requests_held += other.requests_held;
        self.slowest_recovery = self.slowest_recovery.max(other.slowest_recovery);
        self.seeds_slower_than_3_s += other.seeds_slower_than_3_s;
        self.most_dials_in_1_s = self.most_dials_in_1_s.max(other.most_dials_in_1_s);
        self.most_dials_in_10_s = self.most_dials_in_10_s.max(other.most_dials_in_10_s);
    }

    /// Checks pass easily if the faults miss.
    pub fn assert_eventful(&self) {
        assert!(self.records_acknowledged > 20 * self.seeds);
        assert!(self.records_failed > self.seeds / 10);
        assert!(self.seeds_that_met_the_stranger > self.seeds / 10);
        assert!(self.topics_deleted > self.seeds / 10);
        assert!(self.reads_under_a_quota > self.seeds / 20);
        assert!(self.logins > 3 * self.seeds);
        assert!(self.dials > 30 * self.seeds);
        assert!(self.seeds_without_tcp_counters > self.seeds / 20);
        assert!(self.mtu_holes > self.seeds / 20);
        assert!(self.jittery_paths > self.seeds / 20);
        assert!(self.slow_paths > self.seeds / 20);
        assert!(self.lossy_paths > self.seeds / 20);
        assert!(self.brief_freezes > self.seeds / 10);
        assert!(self.thaws_after_an_answered_copy > self.seeds / 50);
        assert!(self.brief_stalls > self.seeds / 20);
        assert!(self.replies_in_a_long_tail > self.seeds / 10);
        assert!(self.request_quotas > self.seeds / 20);
        assert!(self.writes_held_by_a_request_quota > self.seeds / 10);
    }
}
