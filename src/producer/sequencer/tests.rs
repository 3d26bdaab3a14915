use std::ops::Range;

use super::*;

/// A batch is the numbers of its records.
pub(super) type Batch = Range<u32>;

impl Counted for Batch {
    fn records(&self) -> u32 {
        self.end - self.start
    }
}

const PRODUCER_ID: ProducerId = ProducerId {
    id: 7,
    epoch: 0,
    is_transactional: false,
};

/// A sequencer with an endless supply of ten-record batches. Requests count from 1.
struct Rig {
    sequencer: Sequencer<Batch>,
    producer_id: ProducerId,
    now: Instant,
    records: u32,
    requests: RequestId,
}

impl Rig {
    fn new() -> Self {
        Self {
            sequencer: Sequencer::new(true, 100),
            producer_id: PRODUCER_ID,
            now: Instant::now(),
            records: 0,
            requests: 0,
        }
    }

    /// Records 0 to 9 are acknowledged, and requests 2 to 6 carry records 10 to 59.
    fn with_five_in_flight() -> Self {
        let mut rig = Self::new();
        rig.send();
        rig.acknowledge(1);
        assert_eq!(rig.send().len(), 5);
        rig
    }

    /// Sends all that is allowed, and gives the first record, epoch and sequence of each batch.
    fn send(&mut self) -> Vec<(u32, i16, i32)> {
        let mut sent = Vec::new();
        loop {
            match self.sequencer.next(self.now) {
                Next::Wait => return sent,
                Next::Send(_) => {}
                Next::Admit => {
                    self.sequencer.admit(self.records..self.records + 10);
                    self.records += 10;
                }
            }
            self.requests += 1;
            let (batch, stamp) = self
                .sequencer
                .launch(self.requests, Some(self.producer_id))
                .unwrap();
            let stamp = stamp.unwrap();
            sent.push((batch.start, stamp.producer_id.epoch, stamp.sequence));
        }
    }

    fn acknowledge(&mut self, request: RequestId) {
        self.sequencer.acknowledge(request, self.now).unwrap();
    }

    fn refuse_followers(&mut self, requests: Range<RequestId>) {
        for request in requests {
            assert_eq!(self.send(), [], "nothing is sent until every reply is in");
            assert_eq!(self.sequencer.out_of_sequence(request), None);
        }
    }
}

fn abandoned(batch: Batch, maybe_written: bool) -> Option<Abandoned<Batch>> {
    Some(Abandoned {
        batch,
        maybe_written,
    })
}

#[test]
fn one_batch_goes_alone_and_then_five_at_a_time() {
    let mut rig = Rig::new();
    assert_eq!(rig.send(), [(0, 0, 0)]);
    rig.acknowledge(1);
    assert_eq!(
        rig.send(),
        [
            (10, 0, 10),
            (20, 0, 20),
            (30, 0, 30),
            (40, 0, 40),
            (50, 0, 50)
        ]
    );
    rig.acknowledge(2);
    assert_eq!(rig.send(), [(60, 0, 60)]);
}

#[test]
fn after_a_long_pause_one_batch_goes_alone_again() {
    let mut rig = Rig::new();
    rig.send();
    rig.acknowledge(1);
    rig.now += PROOF_LIFETIME;
    assert_eq!(rig.send(), [(10, 0, 10)]);
}

#[test]
fn lost_replies_lead_to_identical_resends() {
    let mut rig = Rig::with_five_in_flight();
    (2..7).for_each(|request| rig.sequencer.retry(request, true));
    assert_eq!(rig.send(), [(10, 0, 10)]);
    rig.acknowledge(7);
    assert_eq!(
        rig.send(),
        [
            (20, 0, 20),
            (30, 0, 30),
            (40, 0, 40),
            (50, 0, 50),
            (60, 0, 60)
        ]
    );
}

#[test]
fn refusals_behind_a_failed_batch_keep_the_epoch() {
    let mut rig = Rig::with_five_in_flight();
    rig.sequencer.retry(2, false);
    rig.refuse_followers(3..7);
    assert_eq!(rig.send(), [(10, 0, 10)]);
}

#[test]
fn a_refusal_of_the_oldest_batch_starts_a_new_epoch() {
    let mut rig = Rig::with_five_in_flight();
    rig.refuse_followers(2..7);
    assert_eq!(rig.send(), [(10, 1, 0)]);
    rig.acknowledge(7);
    assert_eq!(rig.send()[0], (20, 1, 10));
}

#[test]
fn a_batch_that_may_be_written_fails_rather_than_take_new_numbers() {
    let mut rig = Rig::new();
    rig.send();
    rig.sequencer.retry(1, true);
    rig.send();
    assert_eq!(rig.sequencer.out_of_sequence(2), abandoned(0..10, true));
    assert_eq!(rig.send(), [(10, 1, 0)]);
}

#[test]
fn batches_behind_an_expired_one_are_resent_unchanged_to_learn_their_fate() {
    let mut rig = Rig::with_five_in_flight();
    assert_eq!(rig.sequencer.give_up_oldest(), abandoned(10..20, true));
    rig.sequencer.recall();
    for first in [20, 30, 40, 50] {
        assert_eq!(rig.send(), [(first, 0, first as i32)]);
        rig.acknowledge(rig.requests);
    }
    assert_eq!(rig.send(), [(60, 1, 0)]);
}

#[test]
fn a_doubtful_batch_behind_a_renumbered_one_is_stranded() {
    let mut rig = Rig::with_five_in_flight();
    assert_eq!(rig.sequencer.give_up(2, false), abandoned(10..20, false));
    rig.refuse_followers(3..6);
    rig.sequencer.retry(6, true);
    assert_eq!(rig.send(), []);
    assert_eq!(rig.sequencer.take_stranded(), abandoned(50..60, true));
    assert_eq!(rig.send(), [(20, 1, 0)]);
}

#[test]
fn a_batch_stays_within_the_brokers_memory_when_later_ones_overtake_it() {
    let mut rig = Rig::with_five_in_flight();
    rig.sequencer.retry(2, true);
    rig.sequencer.retry(3, true);
    (4..7).for_each(|request| rig.acknowledge(request));
    assert_eq!(rig.send(), [(10, 0, 10)]);
    rig.acknowledge(7);
    assert_eq!(rig.send(), [(20, 0, 20), (60, 0, 60)]);
}

#[test]
fn the_pieces_of_a_split_batch_keep_their_sequence_numbers() {
    let mut rig = Rig::with_five_in_flight();
    rig.sequencer.replace(2, |_| vec![10..14, 14..20]);
    rig.refuse_followers(3..7);
    assert_eq!(rig.send(), [(10, 0, 10)]);
    rig.acknowledge(7);
    assert_eq!(rig.send()[..2], [(14, 0, 14), (20, 0, 20)]);
}

#[test]
fn leaving_records_out_of_a_batch_starts_a_new_epoch() {
    let mut rig = Rig::with_five_in_flight();
    rig.sequencer.replace(2, |_| vec![10..14, 15..20]);
    rig.refuse_followers(3..7);
    assert_eq!(rig.send(), [(10, 1, 0)]);
    rig.acknowledge(7);
    assert_eq!(rig.send()[..2], [(15, 1, 4), (20, 1, 9)]);
}

#[test]
fn a_reply_to_a_recalled_request_is_ignored() {
    let mut rig = Rig::with_five_in_flight();
    rig.sequencer.recall();
    assert_eq!(rig.send(), [(10, 0, 10)]);
    assert_eq!(rig.sequencer.acknowledge(2, rig.now), None);
    assert_eq!(rig.sequencer.give_up(3, false), None);
    assert_eq!(rig.send(), []);
}

#[test]
fn the_last_epoch_is_followed_by_a_new_id() {
    let mut rig = Rig::new();
    rig.producer_id.epoch = i16::MAX;
    rig.send();
    rig.sequencer.give_up(1, false);
    assert!(!rig.sequencer.can_number(Some(rig.producer_id)));
    rig.producer_id = ProducerId {
        id: 8,
        ..PRODUCER_ID
    };
    assert_eq!(rig.send(), [(10, 0, 0)]);
}

#[test]
fn another_cluster_gets_only_what_the_old_one_cannot_have() {
    let mut rig = Rig::with_five_in_flight();
    rig.sequencer.retry(2, true);
    rig.refuse_followers(3..6);
    assert_eq!(rig.sequencer.restart(), [10..20, 50..60]);
    assert!(!rig.sequencer.can_number(None));
    assert_eq!(rig.send(), [(20, 0, 0)]);
}

#[test]
fn sequences_wrap_to_zero() {
    let stamp = Stamp {
        producer_id: PRODUCER_ID,
        sequence: i32::MAX - 1,
    };
    assert_eq!(
        [1, 2, 5].map(|records| stamp.after(records).sequence),
        [i32::MAX, 0, 3]
    );
}

#[test]
fn without_idempotence_nothing_is_numbered() {
    let mut sequencer = Sequencer::new(false, 5);
    for request in 0..2 {
        assert!(sequencer.can_number(None));
        sequencer.admit(0..10);
        assert_eq!(sequencer.launch(request, None), Some((&mut (0..10), None)));
        assert_eq!(sequencer.give_up(request, true), abandoned(0..10, true));
    }
}
