use firehaul_qos::{Limit, OrderingMode, Outcome, Safety, Verdict};

use crate::rig::{Put, Rig, apply, ms, options, put, puts, secs};

#[test]
fn a_retry_keeps_its_turn_and_other_keys_do_not_wait() {
    let mut rig = Rig::new(options());
    rig.submit([put(0).to(9), put(1).to(9)]);
    rig.answer(Verdict::Aborted("busy"));
    rig.submit([put(2)]);
    rig.run(ms(1), apply);
    let sent: Vec<_> = rig.sent.iter().map(|request| request.ids().concat()).collect();
    assert_eq!(sent, [[0], [2], [0], [1]]);
}

#[test]
fn the_next_write_waits_out_the_deadline_of_an_unanswered_attempt() {
    // Also when it is submitted only after the unanswered write has ended.
    for is_queued in [true, false] {
        let mut rig = Rig::new(options().request_timeout(secs(7)));
        rig.submit([put(0).to(9)]);
        rig.submit(is_queued.then_some(put(1).to(9)));
        rig.answer(Verdict::Unanswered("cut"));
        assert!(rig.answer(Verdict::Applied).at < ms(100));
        rig.submit((!is_queued).then_some(put(1).to(9)));
        assert!(rig.poll().is_none());
        assert_eq!(rig.status().limit, Limit::Ordering);
        assert_eq!(rig.next().at, secs(7));
    }
}

#[test]
fn a_request_that_left_late_holds_its_key_for_longer() {
    let mut rig = Rig::new(options());
    rig.submit([put(0).to(9), put(1).to(9)]);
    let request = rig.next();
    rig.elapsed = secs(3);
    rig.engine.postpone_deadline(request.batch, rig.start + secs(2));
    rig.reply(&request, Verdict::Unanswered("cut"));
    rig.answer(Verdict::Applied);
    assert_eq!(rig.next().at, secs(32));
}

#[test]
fn an_answered_error_holds_no_key() {
    let mut rig = Rig::new(options());
    rig.submit([put(0).to(9).that_is(Safety::Unsafe), put(1).to(9)]);
    rig.answer(Verdict::Errored("internal"));
    assert_eq!(rig.next().at, ms(0));
}

#[test]
fn very_many_held_keys_leave_room_for_one_write_at_a_time() {
    let mut rig = Rig::new(options());
    for put in puts(0..200_001) {
        rig.engine.submit_unanswered(
            rig.now(),
            put.that_is(Safety::Unsafe),
            "crash",
            rig.start + secs(9),
        );
    }
    rig.collect();
    assert!(rig.engine.has_room());
    rig.submit([put(0)]);
    assert!(!rig.engine.has_room());
    assert_eq!(rig.next().at, secs(9));
    assert!(rig.engine.has_room());
}

#[test]
fn a_write_resumed_after_a_crash_counts_as_unanswered() {
    let mut rig = Rig::new(options());
    for (id, safety) in [Safety::Safe, Safety::Guarded, Safety::Unsafe].into_iter().enumerate() {
        rig.engine.submit_unanswered(
            rig.now(),
            put(id).that_is(safety).merging(),
            "crash",
            rig.start + secs(9),
        );
    }
    rig.submit([put(3).to(0).merging()]);
    assert_eq!(rig.answer(Verdict::Conflict("exists")).ids(), [[0], [1]]);
    assert_eq!(rig.next().at, secs(9));
    let failed = Outcome::Failed { cause: "exists", attempts: 1 };
    assert_eq!(
        rig.outcomes,
        [(2, Outcome::InDoubt("crash")), (0, failed), (1, Outcome::InDoubt("exists"))]
    );
}

#[test]
fn two_thousand_writes_to_one_row_take_a_few_round_trips() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..2000).map(|put| put.to(9).merging()));
    rig.run(ms(50), apply);
    assert!(rig.elapsed <= ms(150));
    assert!(rig.sent.iter().flat_map(|request| request.writes()).map(|put| put.id).eq(0..2000));
}

#[test]
fn a_merged_entry_is_capped_in_bytes_and_operations() {
    for big in [Put { bytes: 400_000, ..put(0) }, Put { operations: 4000, ..put(0) }] {
        let mut rig = Rig::new(options());
        rig.submit((0..5).map(|id| Put { id, ..big }.merging()));
        assert_eq!(rig.next().ids(), [[0, 1]]);
    }
}

#[test]
fn a_rejected_merged_entry_is_split_and_costs_one_write() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..3).map(|put| put.to(9).merging()));
    rig.run(ms(1), |request| match request.writes().any(|put| put.id == 1) {
        true => Verdict::Rejected("bad").into(),
        false => Verdict::Applied.into(),
    });
    let failed = Outcome::Failed { cause: "bad", attempts: 1 };
    assert_eq!(rig.outcomes, [(0, Outcome::Written), (1, failed), (2, Outcome::Written)]);
}

#[test]
fn an_unanswered_merged_entry_is_retried_as_it_was() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..2).map(|put| put.to(9).merging()));
    rig.answer(Verdict::Unanswered("cut"));
    rig.submit([put(2).to(9).merging()]);
    assert_eq!(rig.answer(Verdict::Refused("full")).ids(), [[0, 1]]);
    assert_eq!(rig.next().ids(), [[0, 1]]);
}

#[test]
fn a_refused_merged_entry_shrinks_until_it_is_taken() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..100).map(|put| put.to(9).merging()));
    rig.run(ms(1), |request| match request.writes().count() > 30 {
        true => Verdict::Refused("too much").into(),
        false => Verdict::Applied.into(),
    });
    assert_eq!(rig.written(), 100);
}

#[test]
fn a_hot_key_does_not_queue_behind_younger_writes() {
    let mut rig = Rig::new(options().max_parallelism(1));
    rig.submit(puts(0..3).map(|put| put.to(0)).chain(puts(3..5000)));
    for id in 0..3 {
        assert_eq!(rig.answer(Verdict::Applied).ids()[0], [id]);
    }
}

#[test]
fn without_ordering_a_keys_writes_fly_together_but_in_different_requests() {
    let mut rig = Rig::new(options().ordering(OrderingMode::None));
    rig.submit(puts(0..50_000).map(|put| put.to(9).merging()));
    rig.engine.flush();
    rig.run(ms(10), apply);
    assert_eq!((rig.written(), rig.sent.len()), (50_000, 50_000));
    assert!(rig.elapsed < secs(8));
}
