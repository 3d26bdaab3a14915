use super::*;

fn led_in(leader_epoch: i32) -> Option<Route> {
    Some(Route {
        leader: 1,
        leader_epoch,
        topic_id: Uuid::nil(),
    })
}

fn reading(offset: i64, epoch: i32) -> Slot {
    let mut slot = Slot::new(0, Start::Stored);
    slot.set_route(led_in(epoch));
    slot.move_to(Position { offset, epoch });
    slot
}

#[test]
fn each_start_asks_the_right_question() {
    for (start, need) in [
        (Start::Stored, Need::StoredOffset),
        (Start::Beginning, Need::Lookup(-2)),
        (Start::End, Need::Lookup(-1)),
        (Start::Timestamp(77), Need::Lookup(-1)),
        (Start::Offset(5), Need::Records(Position::at(5))),
    ] {
        let mut slot = Slot::new(0, start);
        slot.set_route(led_in(3));
        assert_eq!(slot.due(), Some(need), "{start:?}");
    }
}

#[test]
fn a_timestamp_is_looked_up_after_the_end_that_stands_in_for_it() {
    for (time, asked, found, position) in [(77, 77, 4, 4), (77, 77, -1, 9), (-1, 0, 0, 0)] {
        let mut slot = Slot::new(0, Start::Timestamp(time));
        assert!(slot.take_lookup(Position::at(9)));
        assert_eq!(slot.due(), Some(Need::Lookup(asked)));
        assert!(slot.take_lookup(Position::at(found)));
        assert_eq!(slot.position(), Some(Position::at(position)));
    }
}

#[test]
fn each_new_leader_is_checked_once() {
    let mut slot = reading(10, 3);
    let position = slot.position().unwrap();
    assert_eq!(slot.due(), Some(Need::Records(position)));
    for epoch in [4, 5] {
        slot.set_route(led_in(epoch));
        assert_eq!(slot.due(), Some(Need::Check(position)));
        slot.mark_checked();
        assert_eq!(slot.due(), Some(Need::Records(position)));
    }
}

#[test]
fn pausing_voids_what_was_fetched_ahead() {
    let mut slot = reading(10, 0);
    let before = slot.serial();
    slot.fetched_to(Position::at(50));
    slot.delivered_to(Position::at(20));
    slot.pause();
    assert_eq!(slot.due(), None);
    assert_ne!(slot.serial(), before);
    slot.resume(true);
    assert_eq!(slot.due(), Some(Need::Records(Position::at(20))));
}

#[test]
fn a_new_leader_ends_the_backoff() {
    let (mut slot, now) = (reading(10, -1), Instant::now());
    let pause = Duration::from_secs(1);
    slot.rest(now, pause);
    assert_eq!(slot.need(now), Next::Later(Some(now + pause)));
    slot.set_route(led_in(1));
    assert_eq!(slot.need(now), Next::Now(Need::Records(Position::at(10))));
}

#[test]
fn each_end_is_announced_once() {
    let mut slot = reading(10, 0);
    assert!(slot.owes_news());
    slot.end = Some(12);
    assert_eq!(slot.newly_caught_up(), None);
    slot.fetched_to(Position::at(12));
    assert_eq!(slot.newly_caught_up(), Some(12));
    assert_eq!(slot.newly_caught_up(), None);
    assert!(!slot.owes_news());
}
