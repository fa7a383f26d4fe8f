use std::ops::Range;
use std::time::Duration;

use firehaul_qos::{Limit, Outcome, Reply, Safety, Verdict};

use crate::rig::{Cause, Request, Rig, ms, options, puts, secs, unwatched};

fn down_during(span: Range<Duration>) -> impl Fn(&Request) -> Reply<Cause> {
    move |request| {
        if span.contains(&request.at) {
            Verdict::Unanswered("down").into()
        } else {
            Verdict::Applied.into()
        }
    }
}

fn in_doubt(rig: &Rig) -> usize {
    rig.outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::InDoubt(_))).count()
}

#[test]
fn an_outage_costs_no_safe_write_and_few_requests() {
    let mut rig = Rig::new(options().max_attempts(1));
    rig.submit(puts(0..5000));
    rig.run(ms(10), down_during(ms(20)..secs(90)));
    assert_eq!(rig.written(), 5000);
    assert!(rig.elapsed < secs(96));
    assert_eq!(rig.sent_in(ms(100)..secs(90)), 0);
    assert!(rig.sent.iter().filter(|request| request.entries.is_empty()).count() < 30);
}

#[test]
fn probes_are_at_most_throttle_duration_apart() {
    for longest in [secs(1), secs(20)] {
        let mut rig = Rig::new(options().throttle_duration(longest));
        rig.submit(puts(0..100));
        rig.run(ms(0), down_during(ms(0)..secs(100)));
        let gap = rig.sent.windows(2).map(|pair| pair[1].at - pair[0].at).max().unwrap();
        assert!((longest * 3 / 4..=longest).contains(&gap), "{gap:?}");
    }
}

#[test]
fn only_unsafe_writes_sent_before_the_first_sign_end_in_doubt() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..5000).map(|put| put.that_is(Safety::Unsafe)));
    rig.run(ms(10), down_during(ms(20)..secs(90)));
    assert_eq!(rig.sent_in(ms(30)..secs(90)), 0);
    assert_eq!(in_doubt(&rig), rig.sent_in(ms(20)..ms(30)));
    assert_eq!(rig.written() + in_doubt(&rig), 5000);
}

#[test]
fn an_answer_to_an_older_request_does_not_clear_the_sign() {
    let mut rig = Rig::new(unwatched());
    rig.submit(puts(0..500).map(|put| put.that_is(Safety::Unsafe)));
    let (first, second) = (rig.next(), rig.next());
    rig.reply(&first, Verdict::Unanswered("down"));
    rig.reply(&second, Verdict::Applied);
    assert!(rig.next().entries.is_empty());
    assert!(rig.poll().is_none());
    assert_eq!(rig.status().limit, Limit::Outage);
}

#[test]
fn probes_that_pass_where_writes_do_not_risk_one_write_at_a_time() {
    let mut rig = Rig::new(options().give_up_after(secs(60)));
    rig.submit(puts(0..5000).map(|put| put.that_is(Safety::Unsafe)));
    rig.run(ms(10), |request| match request.entries.len() {
        0 => Verdict::Applied.into(),
        _ => Verdict::Unanswered("down").into(),
    });
    assert!(rig.engine.halted().is_some());
    assert!(in_doubt(&rig) < 80 + 25, "{}", in_doubt(&rig));
}

#[test]
fn a_lost_reply_does_not_stall_safe_writes() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..500));
    rig.answer(Verdict::Unanswered("cut"));
    assert_eq!(rig.poll().unwrap().entries.len(), 20);
}
