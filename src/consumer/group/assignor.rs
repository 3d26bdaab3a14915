//! How the leader of a classic group shares partitions out. `range` and `roundrobin` give the Java
//! client's results, so it makes no difference which of the two leads.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

use super::sticky;
use crate::config::Assignor;
use crate::consumer::TopicPartition;

#[derive(Clone, Debug, Default)]
pub(super) struct Candidate {
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub topics: BTreeSet<TopicName>,
    /// What it still reads, and the generation in which it last joined.
    pub held: BTreeSet<TopicPartition>,
    pub generation: i32,
}

/// How many partitions each topic has.
pub(super) type Counts = BTreeMap<TopicName, usize>;

/// Each member's id and its share, which is sorted.
pub(super) fn assign(
    assignor: Assignor,
    mut members: Vec<Candidate>,
    counts: &Counts,
) -> Vec<(StrBytes, Vec<TopicPartition>)> {
    // Static members go by their lasting names, so that a restart leaves them the same share.
    members.sort_by_cached_key(|member| {
        let instance_id = member.instance_id.clone();
        (instance_id.is_none(), instance_id, member.member_id.clone())
    });
    let (subscribers, mut turn) = (subscribers(&members), 0);
    let deal = |pick: &mut dyn FnMut(usize, usize, &[usize]) -> usize| {
        let mut shares = vec![Vec::new(); members.len()];
        for (topic, takers) in &subscribers {
            let count = counts.get(*topic).copied().unwrap_or(0);
            for index in 0..count {
                shares[pick(index, count, takers)].push(TopicPartition::of(topic, index as i32));
            }
        }
        shares
    };
    let shares = match assignor {
        Assignor::Range => {
            deal(&mut |index, count, takers| takers[range_of(index, count, takers.len())])
        }
        Assignor::RoundRobin => deal(&mut |_, _, takers| take_turn(&mut turn, takers)),
        Assignor::CooperativeSticky => sticky::assign(&members, &subscribers, counts),
    };
    let ids = members.into_iter().map(|member| member.member_id);
    ids.zip(shares).collect()
}

/// The places in `members` of those who want each topic, rising.
fn subscribers(members: &[Candidate]) -> BTreeMap<&TopicName, Vec<usize>> {
    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for (place, member) in members.iter().enumerate() {
        for topic in &member.topics {
            subscribers.entry(topic).or_default().push(place);
        }
    }
    subscribers
}

/// Which of `ranges` runs holds `index`, when the first runs take one more to make up `count`.
fn range_of(index: usize, count: usize, ranges: usize) -> usize {
    let (short, long_ranges) = (count / ranges, count % ranges);
    match index.checked_sub(long_ranges * (short + 1)) {
        None => index / (short + 1),
        Some(past_long) => long_ranges + past_long / short,
    }
}

/// The first subscriber at or after `turn`, going round. The turn carries over between topics.
fn take_turn(turn: &mut usize, subscribers: &[usize]) -> usize {
    let next = subscribers.partition_point(|place| place < turn);
    let member = subscribers[next % subscribers.len()];
    *turn = member + 1;
    member
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::partition::topic_name;

    fn member(id: &str, topics: &[usize]) -> Candidate {
        Candidate {
            member_id: id.to_owned().into(),
            topics: topics.iter().map(|t| topic(*t)).collect(),
            ..Candidate::default()
        }
    }

    fn topic(number: usize) -> TopicName {
        topic_name(&format!("t{number}"))
    }

    fn counts(counts: &[usize]) -> Counts {
        (0..).map(topic).zip(counts.iter().copied()).collect()
    }

    fn shares(assignor: Assignor, members: Vec<Candidate>, sizes: &[usize]) -> Vec<String> {
        let show = |(id, share): (StrBytes, Vec<TopicPartition>)| {
            let share = share.iter().map(|p| format!(" {}p{}", p.topic(), p.index));
            format!("{id}:{}", share.collect::<String>())
        };
        let shares = assign(assignor, members, &counts(sizes));
        shares.into_iter().map(show).collect()
    }

    fn three_alike() -> Vec<Candidate> {
        ["c", "a", "b"].map(|id| member(id, &[0, 1, 2])).into()
    }

    #[test]
    fn round_robin_goes_over_all_topics() {
        assert_eq!(
            shares(Assignor::RoundRobin, three_alike(), &[8, 2, 2]),
            [
                "a: t0p0 t0p3 t0p6 t1p1",
                "b: t0p1 t0p4 t0p7 t2p0",
                "c: t0p2 t0p5 t1p0 t2p1"
            ]
        );
    }

    #[test]
    fn round_robin_passes_over_members_that_do_not_subscribe() {
        let members = vec![
            member("a", &[0]),
            member("b", &[0, 1]),
            member("c", &[0, 1, 2]),
        ];
        assert_eq!(
            shares(Assignor::RoundRobin, members, &[1, 2, 3]),
            ["a: t0p0", "b: t1p0", "c: t1p1 t2p0 t2p1 t2p2"]
        );
    }

    #[test]
    fn range_gives_the_remainder_to_the_first_members() {
        assert_eq!(
            shares(Assignor::Range, three_alike(), &[8, 2]),
            [
                "a: t0p0 t0p1 t0p2 t1p0",
                "b: t0p3 t0p4 t0p5 t1p1",
                "c: t0p6 t0p7"
            ]
        );
    }

    #[test]
    fn static_members_come_first_by_instance_id() {
        let mut members = three_alike();
        members[0].instance_id = Some("one".into());
        members[2].instance_id = Some("two".into());
        assert_eq!(
            shares(Assignor::Range, members, &[3]),
            ["c: t0p0", "b: t0p1", "a: t0p2"]
        );
    }

    #[test]
    fn every_wanted_partition_goes_to_exactly_one_subscriber() {
        let mut rng = fastrand::Rng::with_seed(6);
        for round in 0..400 {
            let assignor = [Assignor::Range, Assignor::RoundRobin][round % 2];
            let sizes: Vec<_> = (0..4).map(|_| rng.usize(0..12)).collect();
            let wants: Vec<Vec<usize>> = (0..rng.usize(0..7))
                .map(|_| (0..4).filter(|_| rng.bool()).collect())
                .collect();
            let members = wants.iter().enumerate();
            let members = members.map(|(id, topics)| member(&id.to_string(), topics));
            let shares = assign(assignor, members.collect(), &counts(&sizes));

            let mut given = Vec::new();
            for ((_, share), wanted) in shares.into_iter().zip(&wants) {
                assert!(
                    share
                        .iter()
                        .all(|p| wanted.iter().any(|t| topic(*t) == p.topic))
                );
                given.extend(share);
            }
            given.sort();
            let expected: Vec<_> = (0..4)
                .filter(|t| wants.iter().any(|wanted| wanted.contains(t)))
                .flat_map(|t| (0..sizes[t] as i32).map(move |p| TopicPartition::of(&topic(t), p)))
                .collect();
            assert_eq!(given, expected, "round {round}");
        }
    }
}
