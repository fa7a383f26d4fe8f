use firehaul_qos::{Halt, Limit, Outcome, Reply, Safety, Verdict};

use crate::rig::{Cause, Rig, apply, ms, options, put, puts, secs, unwatched};

/// How one write ends when its attempts meet `verdicts`, which must be just enough.
fn outcome(safety: Safety, verdicts: &[Verdict<Cause>]) -> Outcome<Cause> {
    let mut rig = Rig::new(options().max_attempts(2));
    rig.submit([put(0).that_is(safety)]);
    for verdict in verdicts {
        let mut request = rig.next();
        while request.entries.is_empty() {
            rig.reply(&request, Verdict::Applied);
            request = rig.next();
        }
        rig.reply(&request, verdict.clone());
    }
    rig.outcomes.pop().expect("the write has not ended").1
}

#[test]
fn the_outcome_follows_from_safety_and_verdicts() {
    use Outcome::{InDoubt, Unsent, Written};
    use Safety::{Guarded, Safe, Unsafe};
    use Verdict::*;
    let failed = |cause, attempts| Outcome::Failed { cause, attempts };
    for (safety, verdicts, expected) in [
        (
            Unsafe,
            vec![Refused("a"), Unreachable("b"), Refused("c"), Aborted("d"), Applied],
            Written,
        ),
        (
            Safe,
            vec![Unanswered("a"), TimedOut("b"), Unanswered("c"), Errored("d"), Applied],
            Written,
        ),
        (Unsafe, vec![Unanswered("a")], InDoubt("a")),
        (Unsafe, vec![TimedOut("a")], InDoubt("a")),
        (Unsafe, vec![Errored("a")], InDoubt("a")),
        (Guarded, vec![Unanswered("a"), Applied], Written),
        (Guarded, vec![Unanswered("a"), Conflict("b")], InDoubt("b")),
        (Guarded, vec![Refused("a"), Conflict("b")], failed("b", 1)),
        (Safe, vec![Unanswered("a"), Conflict("b")], failed("b", 1)),
        (Safe, vec![Aborted("a"), Aborted("b")], failed("b", 2)),
        (Safe, vec![Aborted("a"), Rejected("b")], failed("b", 2)),
        (Safe, vec![Errored("a"), Aborted("b")], InDoubt("b")),
        (Safe, vec![Suspect("a")], failed("a", 1)),
        (Safe, vec![Unanswered("a"), Stopped("b")], Unsent),
        (Guarded, vec![Unanswered("a"), Stopped("b")], InDoubt("a")),
        (Unsafe, vec![Stopped("a")], Unsent),
    ] {
        assert_eq!(outcome(safety, &verdicts), expected, "{safety:?} {verdicts:?}");
    }
}

#[test]
fn a_write_is_tried_max_attempts_times() {
    for attempts in 1..=5 {
        let mut rig = Rig::new(options().max_attempts(attempts));
        rig.submit([put(0)]);
        rig.run(ms(1), |_| Verdict::Aborted("busy").into());
        assert_eq!(rig.sent.len(), usize::from(attempts));
        assert_eq!(rig.outcomes, [(0, Outcome::Failed { cause: "busy", attempts })]);
    }
}

#[test]
fn backoff_starts_at_the_initial_one_and_grows_by_half_with_jitter() {
    for initial in [ms(100), secs(5)] {
        let mut rig = Rig::new(options().initial_backoff(initial));
        rig.submit([put(0)]);
        rig.run(ms(0), |_| Verdict::Aborted("busy").into());
        let jitter = |n: usize| {
            (rig.sent[n + 1].at - rig.sent[n].at).div_duration_f64(initial) / 1.5f64.powi(n as i32)
        };
        assert!((0..4).all(|n| (0.5..1.5).contains(&jitter(n))));
        assert!((jitter(0) - jitter(1)).abs() > 0.001);
    }
}

#[test]
fn retry_info_is_honoured() {
    for verdict in [Verdict::Refused("full"), Verdict::Aborted("busy")] {
        let mut rig = Rig::new(options());
        rig.submit([put(0)]);
        rig.answer(Reply { retry_after: Some(secs(42)), ..verdict.into() });
        assert_eq!(rig.status().limit, Limit::Backoff);
        assert_eq!(rig.next().at, secs(42));
    }
}

#[test]
fn bisection_finds_a_bad_write_in_few_requests_and_apart_from_others() {
    let mut rig = Rig::new(unwatched().batch_initial_count(256));
    rig.submit(puts(0..256));
    rig.answer(Verdict::Suspect("bad"));
    rig.submit(puts(256..300));
    rig.run(ms(1), |request| match request.writes().any(|put| put.id == 77) {
        true => Verdict::Suspect("bad").into(),
        false => Verdict::Applied.into(),
    });
    assert!(rig.outcomes.contains(&(77, Outcome::Failed { cause: "bad", attempts: 1 })));
    assert_eq!((rig.written(), rig.sent.len()), (299, 1 + 2 * 8 + 1));
}

#[test]
fn stopping_ends_what_waits_and_lets_what_flies_finish() {
    let mut rig = Rig::new(options());
    rig.submit([put(0), put(1), put(2).to(0)]);
    let request = rig.next();
    rig.submit([put(3)]);
    rig.engine.stop();
    rig.submit([put(4)]);
    assert_eq!(rig.outcomes, [(3, Outcome::Unsent), (4, Outcome::Unsent)]);
    rig.reply(
        &request,
        request.each(|put| if put.id == 0 { Verdict::Applied } else { Verdict::Refused("full") }),
    );
    assert_eq!(
        rig.outcomes[2..],
        [(0, Outcome::Written), (2, Outcome::Unsent), (1, Outcome::Unsent)]
    );
    assert_eq!((rig.engine.halted(), rig.timeout()), (Some(&Halt::Requested), None));
}

#[test]
fn a_fault_of_the_job_halts_it_and_fails_nothing() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..500));
    rig.run(ms(1), |_| Verdict::Stopped("no such table").into());
    assert_eq!(rig.engine.halted(), Some(&Halt::Fault("no such table")));
    assert!(
        rig.outcomes.len() == 500
            && rig.outcomes.iter().all(|(_, outcome)| *outcome == Outcome::Unsent)
    );
}

#[test]
fn endless_refusal_or_silence_gives_up_on_time() {
    for verdict in
        [Verdict::Refused("why"), Verdict::Unreachable("why"), Verdict::Unanswered("why")]
    {
        for limit in [secs(2), secs(600)] {
            let mut rig = Rig::new(options().give_up_after(limit));
            rig.submit(puts(0..5000));
            rig.run(ms(10), |_| verdict.clone().into());
            assert_eq!(rig.engine.halted(), Some(&Halt::GaveUp("why")));
            assert!(
                (limit..limit.mul_f64(1.6).min(limit + secs(6))).contains(&rig.elapsed),
                "{verdict:?} {:?}",
                rig.elapsed
            );
            assert!(rig.outcomes.iter().all(|(_, outcome)| *outcome == Outcome::Unsent));
        }
    }
}

#[test]
fn one_write_refused_for_ever_ends_the_job_while_others_succeed() {
    let mut rig = Rig::new(options().give_up_after(secs(60)).rate(10.0));
    rig.submit(puts(0..5000));
    rig.run(ms(10), |request| {
        request.each(|put| if put.id == 0 { Verdict::Refused("no") } else { Verdict::Applied })
    });
    assert_eq!(rig.engine.halted(), Some(&Halt::GaveUp("no")));
    assert!(rig.elapsed < secs(66) && rig.written() > 300, "{:?} {}", rig.elapsed, rig.written());
}

#[test]
fn idle_time_does_not_count_towards_giving_up() {
    let mut rig = Rig::new(options());
    rig.submit([put(0).that_is(Safety::Unsafe)]);
    rig.answer(Verdict::Unanswered("cut"));
    rig.elapsed = secs(3600);
    rig.submit([put(1)]);
    rig.answer(Verdict::Unanswered("cut"));
    rig.run(ms(1), apply);
    assert_eq!((rig.engine.halted(), rig.written()), (None, 1));
}
