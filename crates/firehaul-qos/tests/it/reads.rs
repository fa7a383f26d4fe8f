use std::time::{Duration, Instant};

use firehaul_qos::{QosBuilder, ReadFailure, ReadThrottle, Retry};

use crate::rig::{build, ms, options, secs};

struct Reader {
    throttle: ReadThrottle,
    start: Instant,
    now: Instant,
}

impl Reader {
    fn new(options: QosBuilder) -> Self {
        let start = Instant::now();
        Self { throttle: ReadThrottle::new(build(options), 7, start), start, now: start }
    }

    fn elapsed(&self) -> Duration {
        self.now - self.start
    }

    fn begin(&mut self, retry: &mut Retry) {
        while let Err(wait) = self.throttle.try_start(self.now, retry, None) {
            self.now = wait.until;
        }
    }

    /// Starts a request that fails, and waits. Returns whether to go on.
    fn fail(&mut self, retry: &mut Retry, failure: ReadFailure) -> bool {
        self.begin(retry);
        self.throttle.on_failure(self.now, retry, failure, None).map(|due| self.now = due).is_some()
    }

    fn succeed(&mut self, retry: &mut Retry) {
        self.begin(retry);
        self.throttle.on_progress(self.now, retry, 1);
    }
}

#[test]
fn a_stream_cut_after_progress_resumes_at_once_for_ever() {
    let (mut reader, mut retry) = (Reader::new(options()), Retry::default());
    for failure in [ReadFailure::Unanswered, ReadFailure::Errored].repeat(50) {
        reader.succeed(&mut retry);
        assert_eq!(
            reader.throttle.on_failure(reader.now, &mut retry, failure, None),
            Some(reader.start)
        );
    }
}

#[test]
fn errors_spend_attempts_and_progress_returns_them() {
    let (mut reader, mut retry) = (Reader::new(options().max_attempts(3)), Retry::default());
    assert_eq!([(); 2].map(|()| reader.fail(&mut retry, ReadFailure::Errored)), [true; 2]);
    reader.succeed(&mut retry);
    assert_eq!(
        [(); 3].map(|()| reader.fail(&mut retry, ReadFailure::Errored)),
        [true, true, false]
    );
}

#[test]
fn refusals_and_silence_are_waited_out_until_give_up_after() {
    for failure in [ReadFailure::Refused, ReadFailure::Unanswered] {
        let (mut reader, mut retry) = (Reader::new(options().max_attempts(1)), Retry::default());
        let tries = (0..1000).take_while(|_| reader.fail(&mut retry, failure)).count();
        assert!((secs(600)..secs(606)).contains(&reader.elapsed()) && tries < 200);
    }
}

#[test]
fn retry_info_is_honoured() {
    let (mut reader, mut retry) = (Reader::new(options()), Retry::default());
    reader.begin(&mut retry);
    let due =
        reader.throttle.on_failure(reader.now, &mut retry, ReadFailure::Refused, Some(secs(42)));
    assert_eq!(due, Some(reader.start + secs(42)));
}

#[test]
fn in_an_outage_one_stream_probes_for_all() {
    let (mut reader, mut probe) = (Reader::new(options()), Retry::default());
    for _ in 0..5 {
        reader.fail(&mut Retry::default(), ReadFailure::Unanswered);
    }
    reader.begin(&mut probe);
    assert!(reader.throttle.try_start(reader.now, &mut Retry::default(), None).is_err());
    reader.throttle.on_progress(reader.now, &mut probe, 1);
    assert!(
        (0..9).all(|_| reader.throttle.try_start(reader.now, &mut Retry::default(), None).is_ok())
    );
}

#[test]
fn refusals_pace_all_streams_near_the_capacity() {
    let mut reader = Reader::new(options());
    let (mut busy_until, mut served, mut refused) = (reader.start, 0, 0);
    while reader.elapsed() < secs(120) {
        let mut retry = Retry::default();
        reader.begin(&mut retry);
        reader.now += ms(1);
        if busy_until > reader.now + secs(1) {
            reader.throttle.on_failure(reader.now, &mut retry, ReadFailure::Refused, None);
            refused += 1;
        } else {
            reader.throttle.on_progress(reader.now, &mut retry, 1);
            busy_until = busy_until.max(reader.now) + ms(10);
            served += 1;
        }
    }
    assert!(served > 11_000 && refused < 1000, "{served} {refused}");
}

#[test]
fn delivered_records_follow_the_rate() {
    let mut reader = Reader::new(options().rate(100.0));
    let due =
        [50, 50, 1].map(|records| reader.throttle.deliver(reader.now, records) - reader.start);
    assert_eq!(due, [0, 500, 1000].map(ms));
}
