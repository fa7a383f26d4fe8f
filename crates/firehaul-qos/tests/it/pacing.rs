use std::time::Instant;

use firehaul_qos::{Limit, Pacer, QosBuilder, RateHint, Reply, Verdict};

use crate::rig::{Cause, Request, Rig, apply, assert_near, ms, options, puts, secs};

#[test]
fn the_rate_holds_in_every_second_with_no_burst_after_idling() {
    for rate in [40, 1000, 7777] {
        let mut rig = Rig::new(options().rate(rate as f64).batch_initial_count(500));
        for start in [0, 100] {
            rig.elapsed = secs(start);
            rig.submit(puts(0..3 * rate));
            rig.run(ms(20), apply);
            for second in start..start + 3 {
                assert_near(rig.sent_in(secs(second)..secs(second + 1)), rate);
            }
        }
        assert!(rig.status().throttled > secs(5));
    }
}

#[test]
fn ramp_up_adds_half_every_five_minutes() {
    let mut rig = Rig::new(options().ramp_up(true).hint_max_num_workers(50));
    rig.submit(puts(0..3000 + 4500 + 500));
    rig.run(ms(20), apply);
    for (from, per_second) in [(0, 10.0), (279, 10.0), (301, 15.0), (579, 15.0), (601, 22.5)] {
        assert_near(rig.sent_in(secs(from)..secs(from + 20)), (20.0 * per_second) as usize);
    }
}

#[test]
fn ramp_up_starts_at_500_and_does_not_grow_while_idle() {
    let mut rig = Rig::new(QosBuilder::default());
    for start in [0, 3600] {
        rig.elapsed = secs(start);
        rig.submit(puts(0..1000));
        rig.answer(Verdict::Applied);
        assert!(rig.poll().is_none());
        assert_eq!(rig.status().limit, Limit::RampUp);
        rig.run(ms(20), apply);
        assert_near(rig.sent_in(secs(start)..secs(start + 1)), 500);
    }
}

#[test]
fn the_share_of_ramp_up_is_never_zero() {
    let mut rig = Rig::new(QosBuilder::default().hint_max_num_workers(1000));
    rig.submit(puts(0..3));
    rig.run(ms(0), apply);
    assert_eq!(rig.elapsed, secs(4));
}

/// A service that takes `capacity` writes a second, and saves up a tenth of a second.
fn bucket(capacity: f64) -> impl FnMut(&Request) -> Reply<Cause> {
    let mut busy_until = 0f64;
    move |request| {
        let now = request.at.as_secs_f64();
        request.each(|_| {
            if busy_until > now + 0.1 {
                return Verdict::Refused("full");
            }
            busy_until = busy_until.max(now) + 1.0 / capacity;
            Verdict::Applied
        })
    }
}

#[test]
fn refusals_set_a_pace_near_the_capacity() {
    for parallelism in [1, 64] {
        let mut rig = Rig::new(options().max_parallelism(parallelism));
        rig.submit(puts(0..30_000));
        rig.run(ms(20), bucket(1000.0));
        assert_eq!(rig.written(), 30_000);
        assert!(rig.elapsed < secs(32), "{:?}", rig.elapsed);
        assert!(rig.status().refused < 1500, "{:?}", rig.status());
        assert_eq!(rig.status().retries, rig.status().refused);
    }
}

#[test]
fn the_overload_ratio_says_how_many_refusals_are_tolerated() {
    let is_paced = |ratio| {
        let mut rig = Rig::new(options().overload_ratio(ratio));
        let mut count = 0;
        rig.submit(puts(0..5000));
        rig.run(ms(50), |request| {
            request.each(|_| {
                count += 1;
                if count % 5 == 0 { Verdict::Refused("full") } else { Verdict::Applied }
            })
        });
        rig.status().rate.is_some()
    };
    assert_eq!((is_paced(1.05), is_paced(1.5)), (true, false));
}

#[test]
fn a_stray_refusal_costs_a_short_job_next_to_nothing() {
    let mut rig = Rig::new(options());
    rig.submit(puts(0..100));
    rig.answer(Verdict::Refused("full"));
    rig.run(ms(5), apply);
    assert!(rig.elapsed < ms(100) && rig.status().rate.is_none());
}

#[test]
fn aborted_and_rejected_writes_are_not_overload() {
    for verdict in [Verdict::Aborted("busy"), Verdict::Rejected("bad"), Verdict::Conflict("exists")]
    {
        let mut rig = Rig::new(options());
        rig.submit(puts(0..2000));
        rig.run(ms(50), |_| verdict.clone().into());
        assert_eq!(rig.status().rate, None);
    }
}

#[test]
fn hints_move_the_rate_once_a_period_until_they_stop() {
    let mut rig = Rig::new(options().rate(200.0));
    rig.submit(puts(0..8000));
    rig.run(ms(20), |request| {
        let factor = match request.at.as_secs() {
            0..5 => Some(2.0),
            5..25 => Some(0.1),
            _ => None,
        };
        Reply {
            rate_hint: factor.map(|factor| RateHint { period: secs(10), factor }),
            ..apply(request)
        }
    });
    for (from, per_second) in [(0, 200), (6, 140), (16, 98), (26, 200)] {
        assert_near(rig.sent_in(secs(from)..secs(from + 4)), 4 * per_second);
    }
}

#[test]
fn a_pacer_forgives_late_timers_but_saves_nothing_while_idle() {
    let (mut pacer, start) = (Pacer::new(10.0), Instant::now());
    let mut reserve = |at| pacer.reserve(start + ms(at), 1) - start;
    assert_eq!([0, 110, 110].map(&mut reserve), [0, 110, 200].map(ms));
    assert_eq!([9000, 9000].map(&mut reserve), [9000, 9100].map(ms));
}

#[test]
fn a_pacer_takes_any_rate() {
    let now = Instant::now();
    for (rate, waits) in
        [(0.0, false), (-1.0, false), (f64::NAN, false), (f64::INFINITY, false), (1e-300, true)]
    {
        let mut pacer = Pacer::new(rate);
        pacer.reserve(now, u64::MAX);
        assert_eq!(pacer.reserve(now, 1) > now, waits);
    }
}
