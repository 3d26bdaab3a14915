//! The first tests follow the tables of `docs/failover.md`, row by row.

use std::sync::Arc;

use super::Input::{Answered, Checked, Close, Drained, Replace, Timeout, Wanted};
use super::*;
use crate::config::{Config, Endpoint};
use crate::diagnostics::{Origin, Problem};
use crate::wire::api::Purpose;

const HEALTHY: Input = Input::Condition(Condition::Healthy);
const QUIET: Input = Input::Condition(Condition::Quiet);
const STUCK: Input = Input::Condition(Condition::Stuck);
const COMPARES: &str = "Suspect LookUpOthers DialOnSide Check";

fn peer(octet: u8) -> Peer {
    let (endpoint, address) = (
        Endpoint::new("kafka.test", 9092),
        ([127, 0, 0, octet], 9092).into(),
    );
    Peer {
        endpoint,
        origin: Origin::Broker(1),
        address,
    }
}

fn ready(octet: u8) -> Input {
    Input::Ready(peer(octet), None)
}

fn other() -> Input {
    Input::Others(vec![Candidate {
        peer: peer(2),
        position: 0,
        lingering: false,
    }])
}

struct Slot {
    machine: Machine,
    limiter: Limiter,
    now: Instant,
}

impl Slot {
    fn new() -> Self {
        let machine = Machine::new(Arc::new(Config::default()), Purpose::General, 0);
        Self {
            machine,
            limiter: Limiter::default(),
            now: Instant::now(),
        }
    }

    /// With a connection to address 1.
    fn connected() -> Self {
        let mut slot = Self::new();
        assert_eq!(slot.tell([Wanted, ready(1)]), "Dial Publish");
        slot
    }

    fn step(&mut self, input: Input) -> Vec<Action> {
        let readings = Readings {
            was_used: true,
            stagger: Duration::from_millis(100),
            ..Readings::default()
        };
        (self.machine).handle(self.now, input, readings, &mut self.limiter);
        std::iter::from_fn(|| self.machine.poll_action()).collect()
    }

    /// Lets `millis` pass after `input`, and gives every action.
    fn run(&mut self, input: Input, millis: u64) -> Vec<Action> {
        let (mut actions, end) = (self.step(input), self.now + Duration::from_millis(millis));
        for _ in 0..1000 {
            let Some(at) = self.machine.poll_timeout().filter(|at| *at <= end) else {
                self.now = end;
                return actions;
            };
            self.now = self.now.max(at);
            actions.extend(self.step(Timeout));
        }
        panic!("a timer rings for ever");
    }

    fn tell(&mut self, inputs: impl IntoIterator<Item = Input>) -> String {
        names(inputs.into_iter().flat_map(|input| self.run(input, 0)))
    }

    fn wait(&mut self, millis: u64) -> String {
        names(self.run(Timeout, millis))
    }

    fn failure(&self, problem: Problem) -> Input {
        Input::DialFailed(
            FailedRound {
                error: problem.into(),
                last_start: self.now,
            },
            true,
        )
    }

    fn no_answer(&self) -> Input {
        self.failure(Problem::Unreachable(Vec::new(), None))
    }
}

/// The names of the actions, of the events and of the reasons for a move.
fn names(actions: impl IntoIterator<Item = Action>) -> String {
    let name = |action| match action {
        Action::Cancel => None,
        Action::Emit(Event::FailedOver { reason, .. }) => Some(format!("{reason:?}")),
        Action::Emit(event) => Some(format!("{event:?}")),
        action => Some(format!("{action:?}")),
    };
    let word = |text: String| text.split(['(', ' ']).next().map(str::to_owned);
    Vec::from_iter(actions.into_iter().filter_map(name).filter_map(word)).join(" ")
}

#[test]
fn stuck_and_any_address_answers_so_it_switches() {
    let mut slot = Slot::connected();
    assert_eq!(slot.tell([STUCK]), "Suspect Dial");
    assert_eq!(slot.tell([ready(1)]), "PathDead Abandon Publish");
    assert_eq!(
        slot.tell([STUCK, ready(2)]),
        "Suspect Dial PathDead Demote ReplaceAll Abandon Publish"
    );
}

#[test]
fn quiet_and_only_another_address_answers_so_it_switches() {
    let mut slot = Slot::connected();
    assert_eq!(slot.tell([QUIET, other(), Answered]), COMPARES);
    assert_eq!([slot.wait(99), slot.wait(1)], ["", "Finish"]);
    assert_eq!(
        slot.tell([ready(2)]),
        "AddressHung Demote ReplaceAll Abandon Publish"
    );
    assert_eq!(
        slot.tell([QUIET, other(), Checked(false), Answered]),
        format!("{COMPARES} Finish")
    );
}

#[test]
fn quiet_and_the_same_address_answers_or_is_the_only_one_so_it_waits() {
    let mut slot = Slot::connected();
    assert_eq!(slot.tell([QUIET, other(), Answered]), COMPARES);
    assert_eq!(slot.tell([Checked(true), other()]), "LookUpOthers");
    assert_eq!(
        [slot.wait(1249), slot.wait(1)],
        ["RefreshMetadata", "LookUpOthers"]
    );
    assert_eq!(slot.tell([Input::Others(Vec::new())]), "");
    assert_eq!(slot.wait(1000), "RefreshMetadata LookUpOthers");
}

#[test]
fn none_answers_so_it_waits_and_asks_who_leads() {
    let mut slot = Slot::connected();
    let inputs = [
        QUIET,
        other(),
        Checked(false),
        slot.no_answer(),
        STUCK,
        slot.no_answer(),
    ];
    assert_eq!(
        slot.tell(inputs),
        format!("{COMPARES} LookUpOthers Dial Report")
    );
    assert_eq!(slot.wait(1000), "Dial RefreshMetadata");
}

#[test]
fn any_reply_cancels_the_verdict() {
    let mut slot = Slot::connected();
    assert_eq!(
        slot.tell([QUIET, other(), Answered, HEALTHY, ready(2)]),
        COMPARES
    );
    assert_eq!([slot.wait(29_999), slot.wait(1)], ["", "CheckDns"]);
}

#[test]
fn a_connection_that_works_drains_before_it_makes_way_and_one_that_is_stuck_does_not() {
    let mut slot = Slot::connected();
    let moved = || Replace(FailoverReason::BrokerMoved);
    assert_eq!(
        slot.tell([moved(), ready(2), Drained]),
        "Dial Drain BrokerMoved Retire Publish"
    );
    assert_eq!(
        slot.tell([moved(), ready(2), STUCK]),
        "Dial Drain Suspect BrokerMoved Abandon Publish"
    );
    assert_eq!(slot.tell([Close, Drained, Wanted]), "Drain Retire");
}

#[test]
fn a_replacement_is_hurried_for_a_suspect_connection_unless_its_login_was_rejected() {
    for (problem, soon) in [
        (Problem::Interrupted("lost"), "Dial"),
        (Problem::Rejected(Vec::new()), ""),
    ] {
        let mut slot = Slot::new();
        let login = Some((slot.now, Duration::from_secs(10)));
        slot.tell([Wanted, Input::Ready(peer(1), login)]);
        assert_eq!([slot.wait(6499), slot.wait(1001)], ["", "Dial"]);
        slot.tell([slot.failure(problem)]);
        assert_eq!(slot.wait(100), "");
        assert_eq!(slot.tell([QUIET]), format!("Suspect {soon}").trim());
    }
}

#[test]
fn no_order_of_inputs_leaks_a_connection_drops_one_on_time_alone_or_leaves_the_slot_stranded() {
    for seed in 0..2000 {
        let (mut slot, mut random) = (Slot::new(), fastrand::Rng::with_seed(seed));
        let (mut is_connected, mut is_ready, mut is_dialling) = (false, false, false);
        for _ in 0..60 {
            let (lost, login) = (
                Error::from(Problem::Interrupted("lost")),
                (slot.now, Duration::from_secs(9)),
            );
            let inputs = [
                Wanted,
                Input::Moved,
                Timeout,
                HEALTHY,
                QUIET,
                STUCK,
                Replace(FailoverReason::WrongBroker),
                Input::Abort(lost.clone()),
                Input::Lost(lost),
                Drained,
                other(),
                Checked(random.bool()),
                Answered,
                ready(1),
                Input::Ready(peer(2), Some(login)),
                slot.no_answer(),
                slot.failure(Problem::Rejected(Vec::new())),
                if random.u8(..8) == 0 { Close } else { Timeout },
            ];
            let input = random.choice(inputs).unwrap();
            is_ready |= matches!(input, Input::Ready(..));
            is_dialling &= !matches!(input, Input::DialFailed(..));
            let answer = slot.step(input);
            let wait = random.choice([0, 100, 40_000]).unwrap();
            let later = slot.run(Timeout, wait);
            let drops = |it: &Action| matches!(it, Action::Abandon(_) | Action::Retire);
            assert!(!later.iter().any(drops), "seed {seed}");
            for action in answer.into_iter().chain(later) {
                match action {
                    Action::Publish => {
                        assert!(is_ready && !is_connected, "seed {seed}");
                        (is_connected, is_ready) = (true, false);
                    }
                    it if drops(&it) => assert!(std::mem::take(&mut is_connected), "seed {seed}"),
                    Action::Cancel => (is_ready, is_dialling) = (false, false),
                    Action::Dial(..) => is_dialling = true,
                    _ => {}
                }
            }
            let is_sound = match slot.machine.phase() {
                Phase::Idle | Phase::Closed => !is_connected && !is_dialling,
                phase @ (Phase::Dialling | Phase::Escaping | Phase::Replacing) => {
                    is_connected == (phase != Phase::Dialling) && (is_dialling || wait < 40_000)
                }
                Phase::Draining => is_connected && is_ready,
                _ => is_connected,
            };
            assert!(is_sound, "seed {seed}: {:?}", slot.machine.phase());
        }
    }
}
