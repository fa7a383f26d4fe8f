use firehaul_qos::{Limit, Profile, QosBuilder, Verdict};

use crate::rig::{Put, Request, Rig, apply, ms, options, put, puts, secs, unwatched};

fn largest(rig: &Rig) -> usize {
    rig.sent.iter().map(|request| request.entries.len()).max().unwrap()
}

#[test]
fn the_first_batches_have_the_initial_count() {
    for count in [3, 200] {
        let mut rig = Rig::new(options().batch_initial_count(count));
        rig.submit(puts(0..1000));
        assert_eq!(rig.next().entries.len(), count);
    }
}

#[test]
fn batches_grow_to_the_max_count_within_a_few_round_trips() {
    for count in [7, 500] {
        let mut rig = Rig::new(unwatched().batch_max_count(count));
        rig.submit(puts(0..count * 60));
        rig.run(ms(10), apply);
        assert_eq!(largest(&rig), count);
        assert!(rig.elapsed <= ms(120), "{:?}", rig.elapsed);
    }
}

#[test]
fn default_options_allow_half_a_million_writes_a_second() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..250_000));
    rig.run(ms(50), apply);
    let busiest = rig.sent.iter().map(|request| rig.sent_in(request.at..request.at + ms(50))).max();
    assert!(busiest >= Some(25_000), "{busiest:?}");
}

#[test]
fn a_batch_stays_within_its_bytes_and_an_oversized_write_goes_alone() {
    let mut rig = Rig::new(options().batch_max_bytes(25));
    rig.submit([put(0), put(1), put(2), Put { bytes: 99, ..put(3) }, put(4)]);
    rig.run(ms(1), apply);
    let sent: Vec<_> = rig.sent.iter().map(|request| request.ids().concat()).collect();
    assert_eq!(sent, [vec![0, 1], vec![2], vec![3], vec![4]]);
}

#[test]
fn a_batch_stays_within_the_operations_limit() {
    let profile = Profile { batch_operations_limit: 100, ..Profile::default() };
    let mut rig = Rig::with(options().build(&profile).unwrap(), 0);
    rig.submit(puts(0..10).map(|put| Put { operations: 30, ..put }));
    rig.run(ms(1), apply);
    assert_eq!(largest(&rig), 3);
}

#[test]
fn lanes_take_turns_and_never_share_a_batch() {
    let mut rig = Rig::new(options().batch_max_count(2));
    rig.submit(puts(0..6).map(|put| Put { lane: put.key / 4, ..put }));
    rig.run(ms(1), apply);
    let sent: Vec<_> = rig.sent.iter().map(|request| request.ids().concat()).collect();
    assert_eq!(sent, [[0, 1], [4, 5], [2, 3]]);
}

#[test]
fn a_partial_batch_lingers_only_behind_another_request() {
    let mut rig = Rig::new(options());
    rig.submit([put(0)]);
    assert_eq!(rig.next().at, ms(0));
    rig.submit([put(1)]);
    assert_eq!(rig.next().at, ms(4));
}

#[test]
fn a_flush_or_a_full_buffer_ends_the_linger() {
    let mut rig = Rig::new(options().buffer_max_count(3));
    rig.submit([put(0)]);
    rig.next();
    rig.submit([put(1)]);
    rig.engine.flush();
    assert!(rig.poll().is_some());
    rig.submit([put(2)]);
    assert!(rig.poll().is_some());
}

#[test]
fn room_is_bounded_by_count_and_bytes_and_freed_on_collection() {
    for (options, fits) in
        [(options().buffer_max_count(3), 3), (options().buffer_max_bytes(50_000), 5)]
    {
        let mut rig = Rig::new(options);
        let taken = puts(0..99).take_while(|&put| {
            let has_room = rig.engine.has_room();
            rig.submit(has_room.then_some(Put { bytes: 10_000, ..put }));
            has_room
        });
        assert_eq!(taken.count(), fits);
        let request = rig.next();
        rig.engine.handle_reply(rig.now(), request.batch, Verdict::Applied.into());
        assert!(!rig.engine.has_room());
        rig.collect();
        assert!(rig.engine.has_room() && rig.engine.is_idle());
        assert_eq!(rig.status().buffered_bytes, 0);
    }
}

#[test]
fn a_request_of_large_writes_stocks_the_engine() {
    for (count, is_stocked) in [(9, false), (10, true)] {
        let mut rig = Rig::new(options());
        rig.submit(puts(0..count).map(|put| Put { bytes: 1 << 20, ..put }));
        assert_eq!(rig.engine.is_stocked(), is_stocked);
    }
}

#[test]
fn the_engine_is_stocked_by_ready_writes_only() {
    for (keys, is_stocked) in [(4000, true), (10, false)] {
        let mut rig = Rig::new(options());
        rig.submit(puts(0..4000).map(|put| put.to(put.key % keys)));
        assert_eq!(rig.engine.is_stocked(), is_stocked);
    }
}

#[test]
fn no_more_requests_fly_than_max_parallelism() {
    let mut rig = Rig::new(unwatched().max_parallelism(2));
    rig.submit(puts(0..100));
    assert_eq!(std::iter::from_fn(|| rig.poll()).count(), 2);
    assert_eq!(rig.status().limit, Limit::Parallelism);
}

/// One request at a time, each taking `millis` for every write in it.
fn serve_slowly(rig: &mut Rig, millis: u64, seconds: u64) -> Request {
    let end = rig.elapsed + secs(seconds);
    loop {
        let first = rig.outcomes.len() + rig.status().buffered_count;
        rig.submit(puts(first..rig.outcomes.len() + 500));
        let request = rig.next();
        rig.elapsed += ms(millis * request.entries.len() as u64);
        rig.reply(&request, Verdict::Applied);
        if rig.elapsed >= end {
            return request;
        }
    }
}

#[test]
fn batches_are_sized_for_the_target_latency() {
    for (target, size) in [(secs(1), 20), (secs(5), 100)] {
        let mut rig = Rig::new(unwatched().batch_target_latency(target));
        assert_eq!(serve_slowly(&mut rig, 50, 100).entries.len(), size);
    }
}

/// The batch size that is aimed at, 145 s after a fast service has become slow for good.
fn target_after_slowing(options: QosBuilder) -> usize {
    let mut rig = Rig::new(options.report_diagnostic_metrics(true));
    serve_slowly(&mut rig, 10, 30);
    serve_slowly(&mut rig, 50, 145);
    rig.status().diagnostics.unwrap().batch_target_count
}

#[test]
fn latency_is_remembered_for_the_sample_period() {
    assert_eq!(target_after_slowing(options()), 100);
    assert!(target_after_slowing(options().sample_period(secs(600))) > 150);
}

#[test]
fn latency_is_forgotten_a_bucket_at_a_time() {
    let remembered = |bucket| {
        let mut rig =
            Rig::new(options().sample_period_bucket_size(bucket).report_diagnostic_metrics(true));
        for second in 0..=120 {
            rig.elapsed = secs(second);
            rig.submit([put(0)]);
            rig.answer(Verdict::Applied);
        }
        rig.status().diagnostics.unwrap().sampled_writes
    };
    assert_eq!((remembered(secs(10)), remembered(secs(60))), (111, 61));
}

#[test]
fn diagnostics_are_reported_only_on_request() {
    assert_eq!(Rig::new(options()).status().diagnostics, None);
    assert!(Rig::new(options().report_diagnostic_metrics(true)).status().diagnostics.is_some());
}

#[test]
fn timeouts_of_one_flight_halve_the_window_once() {
    let mut rig = Rig::new(unwatched());
    rig.submit(puts(0..40));
    let (first, second) = (rig.next(), rig.next());
    rig.elapsed = secs(30);
    rig.reply(&first, Verdict::TimedOut("late"));
    rig.reply(&second, Verdict::TimedOut("late"));
    assert_eq!(rig.status().window, 40);
}
