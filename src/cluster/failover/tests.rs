//! Each line of a script gives inputs or milliseconds that pass, and then the actions that follow.
//! A script starts with a connection to address 1. The first six are the manual's verdicts.

use super::*;
use crate::config::{Config, Endpoint};
use crate::diagnostics::{Origin, Problem};
use crate::dial::Destination;
use crate::wire::api::Purpose;

#[test]
fn stuck_and_any_address_answers_so_it_switches() {
    play("stuck: Suspect Dial");
    play("stuck ready-1: Suspect Dial PathDead Abandon Publish");
    play("stuck ready-2: Suspect Dial PathDead Demote ReplaceAll Abandon Publish");
}

#[test]
fn late_and_the_copy_is_answered_well_ahead_so_it_switches() {
    let copy = "repeatable late ready-1: Suspect Hedge Copy\n";
    play(&format!(
        "{copy} ready-1 19: \n 1: FlowHung ReplaceIdle AbandonLate Publish"
    ));
    play(&format!(
        "{copy} 100 ready-2 49: \n 1: AddressHung Demote ReplaceIdle AbandonLate Publish"
    ));
    play(&format!("{copy} ready-1 19 healthy 1000: "));
    play(&format!("{copy} copy-fails 1249: AskWhoLeads\n 1: Hedge"));
}

#[test]
fn late_with_nothing_to_copy_and_a_new_connection_answers_so_it_switches() {
    play("late ready-1 249: Suspect Hedge\n 1: FlowHung ReplaceIdle AbandonLate Publish");
}

#[test]
fn acknowledged_and_only_another_address_answers_so_it_switches() {
    play("quiet others same-fails other-answers: Suspect LookUpOthers DialOnSide Check Finish");
    play(
        "quiet others other-answers 99: Suspect LookUpOthers DialOnSide Check
         1: Finish
         ready-2: AddressHung Demote ReplaceAll Abandon Publish",
    );
}

#[test]
fn acknowledged_and_the_same_address_answers_or_is_the_only_one_so_it_waits() {
    play("quiet no-others 1000: Suspect LookUpOthers LookUpOthers AskWhoLeads");
    play(
        "quiet others other-answers: Suspect LookUpOthers DialOnSide Check
         same-answers others 1249: LookUpOthers AskWhoLeads
         1 others: LookUpOthers DialOnSide Check",
    );
}

#[test]
fn none_answers_so_it_waits_and_asks_who_leads() {
    play("quiet others same-fails unreachable: Suspect LookUpOthers DialOnSide Check LookUpOthers");
    play("stuck unreachable 1000: Suspect Dial Report Dial AskWhoLeads");
}

#[test]
fn one_dial_alone_gives_no_verdict_against_the_address() {
    let start = "quiet others: Suspect LookUpOthers DialOnSide Check\n";
    play(&format!("{start} same-answers other-answers: LookUpOthers"));
    play(&format!("{start} unreachable same-answers: LookUpOthers"));
    play(&format!("{start} unreachable 1000: AskWhoLeads"));
}

#[test]
fn the_pause_grows_for_connections_that_turn_quiet_before_they_are_lost() {
    let short_life = "quiet lost 39 wanted: Suspect LookUpOthers Disconnected Abandon";
    play(&format!(
        "{short_life}
         11 wanted ready-1: Dial Publish
         quiet lost 79 wanted: Suspect LookUpOthers Disconnected Abandon
         21 wanted: Dial"
    ));
}

#[test]
fn a_hedge_that_reaches_nobody_is_repeated_ever_later_but_not_after_a_refused_login() {
    play(
        "late unreachable 1249: Suspect Hedge LookUpOthers AskWhoLeads
         1 unreachable 2499: Hedge AskWhoLeads LookUpOthers AskWhoLeads
         1: Hedge",
    );
    play("late rejected 2000: Suspect Hedge AskWhoLeads AskWhoLeads");
}

#[test]
fn a_hedge_does_not_wait_for_its_next_round_to_try_a_new_address() {
    play(
        "late unreachable 1250 unreachable 1000: Suspect Hedge LookUpOthers AskWhoLeads Hedge AskWhoLeads LookUpOthers
         no-others 1000: AskWhoLeads LookUpOthers
         others: Hedge",
    );
}

#[test]
fn a_slowdown_has_the_addresses_timed_but_seldom() {
    play("slowed 29999 slowed: TimeAddresses\n 1 slowed: CheckDns TimeAddresses");
}

#[test]
fn any_reply_cancels_the_verdict() {
    play("quiet others other-answers healthy ready-2 29999: Suspect LookUpOthers DialOnSide Check");
    play("stuck healthy ready-2 30000: Suspect Dial CheckDns");
}

#[test]
fn a_connection_drains_before_it_makes_way_unless_it_is_stuck() {
    play("replace ready-2 drained: Dial Drain BrokerMoved Retire Publish");
    play("replace ready-1 stuck: Dial Drain Suspect BrokerMoved Abandon Publish");
    play("replace ready-1 late: Dial Drain Suspect Hedge");
    play("close drained wanted: Drain Retire");
}

#[test]
fn a_connection_that_hangs_while_it_drains_still_follows_its_broker() {
    play(
        "drained 50 wanted login 7500 ready-1: Retire Dial Publish Dial Drain
         late replace ready-2: Suspect Hedge Dial Drain BrokerMoved Demote ReplaceAll Abandon Publish",
    );
}

#[test]
fn a_login_under_way_goes_on_when_the_connection_that_it_replaces_ends() {
    let mut slot = Slot::new();
    for word in ["wanted", "login", "7500"] {
        slot.tell(word);
    }
    assert!(matches!(slot.tell("drained")[..], [Action::Retire]));
    assert!(matches!(slot.tell("login")[0], Action::Publish));
}

#[test]
fn a_renewal_is_hurried_for_a_suspect_connection_unless_its_login_was_rejected() {
    let renewal = "drained 50 wanted login 6499: Retire Dial Publish\n 1001: Dial\n";
    play(&format!("{renewal} unreachable 100 quiet: Suspect Dial"));
    play(&format!("{renewal} rejected 100 quiet: Suspect"));
    let hurried = "quiet unreachable 50 unreachable 100 unreachable 200: Suspect Dial Dial Dial";
    play(&format!(
        "{renewal} {hurried}\n healthy unreachable 250: Dial"
    ));
}

#[test]
fn no_order_of_inputs_leaks_a_connection_drops_one_on_time_alone_or_strands_the_slot() {
    let words = "wanted moved healthy quiet late stuck slowed copy-fails repeatable replace abort lost drained others no-others \
        same-answers same-fails other-answers ready-1 ready-2 login unreachable rejected 100 40000";
    for seed in 0..2000 {
        let (mut slot, mut random) = (Slot::new(), fastrand::Rng::with_seed(seed));
        let (mut is_connected, mut is_ready, mut is_dialling) = (false, false, false);
        for step in 0..60 {
            let words = words.split(' ').chain((step > 40).then_some("close"));
            let word = random.choice(Vec::from_iter(words)).unwrap();
            let readings = &mut slot.readings;
            (readings.was_used, readings.has_requests) = (random.u8(..4) > 0, random.bool());
            readings.has_unacknowledged_bytes = random.bool();
            // A connection that nobody has used is not worth a new login.
            let may_end = !word.ends_with('0') || !readings.was_used || is_ready;
            is_ready |= word.starts_with("ready") || word == "login";
            is_dialling &= !matches!(word, "unreachable" | "rejected");
            for action in slot.tell(word) {
                match action {
                    Action::Publish => {
                        assert!(is_ready && !is_connected, "seed {seed}");
                        (is_connected, is_ready) = (true, false);
                    }
                    Action::Copy => is_ready = false,
                    Action::Abandon(_) | Action::AbandonLate(_) | Action::Retire => {
                        assert!(is_connected && may_end, "seed {seed}");
                        is_connected = false;
                    }
                    Action::Cancel => (is_ready, is_dialling) = (false, false),
                    action => is_dialling |= matches!(action, Action::Dial(..)),
                }
            }
            let dials_in_time = is_dialling || word != "40000";
            let is_sound = match slot.machine.phase() {
                Phase::Idle | Phase::Closed => !is_connected && !is_dialling,
                Phase::Dialling => !is_connected && dials_in_time,
                Phase::Escaping | Phase::Replacing => is_connected && dials_in_time,
                phase => is_connected && (is_ready || phase != Phase::Draining),
            };
            assert!(is_sound, "seed {seed}: {:?}", slot.machine.phase());
        }
    }
}

fn play(script: &str) {
    let mut slot = Slot::new();
    for line in ["wanted ready-1: Dial Publish"]
        .into_iter()
        .chain(script.lines())
    {
        let (inputs, expected) = line.trim().split_once(':').unwrap();
        let actions = inputs.split(' ').flat_map(|word| slot.tell(word));
        let texts = actions.filter_map(|action| match action {
            Action::Cancel => None,
            Action::Emit(Event::FailedOver { reason, .. }) => Some(format!("{reason:?}")),
            Action::Emit(event) => Some(format!("{event:?}")),
            action => Some(format!("{action:?}")),
        });
        let names = texts.map(|text| text.split(['(', ' ']).next().unwrap().to_owned());
        assert_eq!(Vec::from_iter(names).join(" "), expected.trim(), "{inputs}");
    }
}

struct Slot {
    machine: Machine,
    limiter: Limiter,
    now: Instant,
    readings: Readings,
}

impl Slot {
    fn new() -> Self {
        Self {
            machine: Machine::new(Config::default().into(), Purpose::General, 0),
            limiter: Limiter::default(),
            now: Instant::now(),
            readings: Readings {
                was_used: true,
                stagger: Duration::from_millis(100),
                ..Readings::default()
            },
        }
    }

    fn tell(&mut self, word: &str) -> Vec<Action> {
        let end = self.now + Duration::from_millis(word.parse().unwrap_or(0));
        if word == "repeatable" {
            self.readings.repeat = Repeat::Freely;
        }
        let readings = self.readings;
        loop {
            (self.machine).handle(self.now, input(word, self.now), readings, &mut self.limiter);
            let next = self.machine.poll_timeout();
            assert!(next.is_none_or(|at| at > self.now), "a timer is overdue");
            self.now = next.map_or(end, |at| at.min(end));
            if next != Some(self.now) {
                return std::iter::from_fn(|| self.machine.poll_action()).collect();
            }
        }
    }
}

fn input(word: &str, now: Instant) -> Input {
    let name = Destination::new(&Endpoint::new("kafka.test", 9092), Origin::Broker(1));
    let peer = |octet| name.at(([127, 0, 0, octet], 9092).into());
    let (lost, last_start) = (Problem::Interrupted("lost").into(), now);
    let failed = |error| Input::DialFailed(FailedRound { error, last_start }, true);
    match word {
        "wanted" => Input::Wanted,
        "moved" => Input::Moved,
        "close" => Input::Close,
        "healthy" => Input::Condition(Condition::Healthy),
        "quiet" => Input::Condition(Condition::Quiet),
        "late" => Input::Condition(Condition::Late),
        "slowed" => Input::Slowed,
        "copy-fails" => Input::CopyFailed,
        "repeatable" => Input::Timeout,
        "stuck" => Input::Condition(Condition::Stuck),
        "replace" => Input::Replace(FailoverReason::BrokerMoved),
        "abort" => Input::Abort(lost),
        "lost" => Input::Lost(lost),
        "drained" => Input::Drained,
        "others" => Input::Others(vec![Candidate::listed(peer(2), 0)]),
        "no-others" => Input::Others(Vec::new()),
        "same-answers" | "same-fails" => Input::Checked(word == "same-answers"),
        "other-answers" => Input::Answered,
        "ready-1" | "ready-2" => Input::Ready(peer(word[6..].parse().unwrap()), None),
        "login" => Input::Ready(peer(1), Some((now, Duration::from_secs(10)))),
        "unreachable" => failed(Problem::Unreachable(Vec::new(), None).into()),
        "rejected" => failed(Problem::Rejected(Vec::new()).into()),
        millis => millis.parse::<u64>().map(|_| Input::Timeout).unwrap(),
    }
}
