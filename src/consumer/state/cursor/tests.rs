use super::*;

fn led_in(leader_epoch: i32) -> Option<Route> {
    Some(Route {
        leader: 1,
        leader_epoch,
        topic_id: Uuid::nil(),
    })
}

fn reading(offset: i64, epoch: i32) -> Cursor {
    let mut cursor = Cursor::new(0, Start::Stored);
    cursor.set_route(led_in(epoch));
    cursor.move_to(Position { offset, epoch });
    cursor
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
        let mut cursor = Cursor::new(0, start);
        cursor.set_route(led_in(3));
        assert_eq!(cursor.due(), Some(need), "{start:?}");
    }
}

#[test]
fn a_timestamp_is_looked_up_after_the_end_that_stands_in_for_it() {
    for (time, asked, found, position) in [(77, 77, 4, 4), (77, 77, -1, 9), (-1, 0, 0, 0)] {
        let mut cursor = Cursor::new(0, Start::Timestamp(time));
        assert!(cursor.take_lookup(Position::at(9)));
        assert_eq!(cursor.due(), Some(Need::Lookup(asked)));
        assert!(cursor.take_lookup(Position::at(found)));
        assert_eq!(cursor.position(), Some(Position::at(position)));
    }
}

#[test]
fn a_place_before_the_end_is_not_before_the_beginning() {
    for (count, position) in [(0, 9), (2, 7), (5, 4), (6, 4), (u64::MAX, 4)] {
        let mut cursor = Cursor::new(0, Start::BeforeEnd(count));
        assert_eq!(cursor.due(), Some(Need::Lookup(LATEST)));
        assert!(cursor.take_lookup(Position::at(9)));
        assert_eq!(cursor.due(), Some(Need::Lookup(EARLIEST)));
        assert!(cursor.take_lookup(Position::at(4)));
        assert_eq!(cursor.position(), Some(Position::at(position)));
    }
}

#[test]
fn each_new_leader_is_checked_once() {
    let mut cursor = reading(10, 3);
    let position = cursor.position().unwrap();
    assert_eq!(cursor.due(), Some(Need::Records(position)));
    for epoch in [4, 5] {
        cursor.set_route(led_in(epoch));
        assert_eq!(cursor.due(), Some(Need::Check(position)));
        cursor.mark_checked();
        assert_eq!(cursor.due(), Some(Need::Records(position)));
    }
}

#[test]
fn a_new_leader_ends_the_backoff() {
    let (mut cursor, now) = (reading(10, -1), Instant::now());
    let pause = Duration::from_secs(1);
    cursor.rest(now, pause);
    assert_eq!(cursor.need(now), Next::Later(Some(now + pause)));
    cursor.set_route(led_in(1));
    assert_eq!(cursor.need(now), Next::Now(Need::Records(Position::at(10))));
}

#[test]
fn each_end_is_announced_once() {
    let mut cursor = reading(10, 0);
    assert!(cursor.owes_news());
    cursor.end = Some(12);
    assert_eq!(cursor.newly_caught_up(), None);
    cursor.fetched_to(Position::at(12));
    assert_eq!(cursor.newly_caught_up(), Some(12));
    assert_eq!(cursor.newly_caught_up(), None);
    assert!(!cursor.owes_news());
}
