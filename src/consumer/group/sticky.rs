//! `cooperative-sticky` (KIP-429): even shares, with as few partitions moved as that allows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::TopicName;

use super::assignor::{Candidate, Counts};
use crate::consumer::TopicPartition;

type Subscribers<'a> = BTreeMap<&'a TopicName, Vec<usize>>;

/// Each member's share. A partition that moves is in none, until its holder has let go and joined again.
pub(super) fn assign(
    members: &[Candidate],
    subscribers: &Subscribers<'_>,
    counts: &Counts,
) -> Vec<Vec<TopicPartition>> {
    let (mut shares, mut placed) = (vec![Vec::new(); members.len()], BTreeSet::new());
    // Of two that claim a partition, one has missed a rebalance.
    let mut newest_first = Vec::from_iter(members.iter().enumerate());
    newest_first.sort_by_key(|(_, member)| Reverse(member.generation));
    for (place, member) in newest_first {
        let may_keep = |it: &&TopicPartition| {
            let count = counts.get(&it.topic).copied().unwrap_or(0);
            member.topics.contains(&it.topic)
                && usize::try_from(it.index).is_ok_and(|it| it < count)
        };
        let kept = member
            .held
            .iter()
            .filter(may_keep)
            .filter(|it| placed.insert(*it));
        shares[place].extend(kept.cloned());
    }
    // Topics that few can take go first, while there is most room to make up for them.
    let mut topics = Vec::from_iter(subscribers);
    topics.sort_by_key(|(_, takers)| takers.len());
    for (topic, takers) in topics {
        let all = (0..counts.get(*topic).copied().unwrap_or(0))
            .map(|it| TopicPartition::of(topic, it as i32));
        for partition in all.filter(|it| !placed.contains(it)) {
            let taker = least_loaded(takers, &shares);
            shares[taker].push(partition);
        }
    }
    while even_out(&mut shares, subscribers) {}

    let held = BTreeSet::from_iter(members.iter().flat_map(|it| &it.held));
    for (share, member) in shares.iter_mut().zip(members) {
        share.retain(|it| member.held.contains(it) || !held.contains(it));
        share.sort();
    }
    shares
}

fn least_loaded(takers: &[usize], shares: &[Vec<TopicPartition>]) -> usize {
    let least = takers.iter().min_by_key(|it| shares[**it].len());
    *least.expect("a topic is listed only for its subscribers")
}

/// Always takes from the largest share, so that no partition moves twice. True if any moved.
fn even_out(shares: &mut [Vec<TopicPartition>], subscribers: &Subscribers<'_>) -> bool {
    let (mut givers, mut has_moved) = (BTreeSet::from_iter(0..shares.len()), false);
    while let Some(&giver) = givers.iter().max_by_key(|it| shares[**it].len()) {
        let mut tried = BTreeSet::new();
        // Those at the end are the ones that it did not hold before.
        let share = shares[giver].iter().enumerate().rev();
        let found = share
            .filter(|(_, it)| tried.insert(&it.topic))
            .find_map(|(at, it)| {
                let taker = least_loaded(&subscribers[&it.topic], shares);
                (shares[taker].len() + 1 < shares[giver].len()).then_some((at, taker))
            });
        match found {
            Some((at, taker)) => {
                let partition = shares[giver].remove(at);
                shares[taker].push(partition);
                has_moved = true;
            }
            None => _ = givers.remove(&giver),
        }
    }
    has_moved
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Assignor::CooperativeSticky;
    use crate::consumer::group::assignor;
    use crate::consumer::partition::topic_name;

    /// Has each member take its share, and gives how many partitions were given up.
    fn rebalance(members: &mut [Candidate], counts: &Counts) -> usize {
        let mut given_up = 0;
        for (id, share) in assignor::assign(CooperativeSticky, members.to_vec(), counts) {
            let member = members.iter_mut().find(|it| it.member_id == id).unwrap();
            assert!(share.iter().all(|it| member.topics.contains(&it.topic)));
            given_up += member.held.iter().filter(|it| !share.contains(it)).count();
            member.held = share.into_iter().collect();
        }
        given_up
    }

    #[test]
    fn members_come_and_go_and_only_what_must_move_does() {
        let mut rng = fastrand::Rng::with_seed(2);
        for round in 0..100 {
            let (are_alike, mut members) = (round % 2 == 0, Vec::<Candidate>::new());
            let counts =
                Counts::from_iter(["a", "b", "c"].map(|it| (topic_name(it), rng.usize(..12))));
            for id in 0..8 {
                members.retain(|_| rng.u8(..5) > 0);
                members.push(Candidate {
                    member_id: id.to_string().into(),
                    topics: counts
                        .keys()
                        .filter(|_| are_alike || rng.bool())
                        .cloned()
                        .collect(),
                    ..Candidate::default()
                });
                let wanted = counts
                    .iter()
                    .filter(|it| members.iter().any(|m| m.topics.contains(it.0)));
                let total: usize = wanted.map(|it| it.1).sum();
                let mut sizes = Vec::from_iter(members.iter().map(|it| it.held.len()));
                sizes.sort_by_key(|it| Reverse(*it));
                let fair = |place| total / sizes.len() + usize::from(place < total % sizes.len());
                let surplus = sizes
                    .iter()
                    .enumerate()
                    .map(|(at, it)| it.saturating_sub(fair(at)));
                let (surplus, before) = (surplus.sum::<usize>(), members.clone());

                let given_up = rebalance(&mut members, &counts);
                for (old, new) in before
                    .iter()
                    .flat_map(|a| members.iter().map(move |b| (a, b)))
                {
                    assert!(old.member_id == new.member_id || old.held.is_disjoint(&new.held));
                }
                let again = (0..5)
                    .take_while(|_| rebalance(&mut members, &counts) > 0)
                    .count();
                let sizes = Vec::from_iter(members.iter().map(|it| it.held.len()));
                assert_eq!(sizes.iter().sum::<usize>(), total);
                if are_alike {
                    assert_eq!((given_up, again), (surplus, 0));
                    assert!(sizes.iter().all(|it| it.abs_diff(sizes[0]) <= 1));
                }
            }
        }
    }
}
