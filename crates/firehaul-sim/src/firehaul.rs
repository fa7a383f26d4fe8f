//! Drives the shipped engine, as the library's writer does.

use std::time::{Duration, Instant};

use firehaul_qos::{BatchId, Engine, Outcome, Reply, Safety, Verdict, Verdicts, Write};

use crate::clock::Clock;
use crate::score::Sheet;
use crate::service::{Answer, EntryResult, Failure, Service};
use crate::source::{POLL_SECONDS, Source};
use crate::{Scenario, Score};

/// Timers fire on the next millisecond, as tokio's do.
const TICK: Duration = Duration::from_millis(1);

struct Record {
    key: u64,
    hot_key: Option<u16>,
    merges: bool,
}

impl Write for Record {
    fn key(&self) -> u64 {
        self.key
    }

    fn lane(&self) -> u64 {
        0
    }

    fn bytes(&self) -> usize {
        300
    }

    fn operations(&self) -> usize {
        1
    }

    fn safety(&self) -> Safety {
        Safety::Safe
    }

    fn merges_with(&self, _: &Self) -> bool {
        self.merges
    }
}

enum Event {
    Wake,
    Reply(BatchId, Answer),
}

struct Worker {
    engine: Engine<Record, ()>,
    wake_at: Option<Duration>,
}

struct Run<'a> {
    scenario: &'a Scenario,
    start: Instant,
    rng: fastrand::Rng,
    clock: Clock<(usize, Event)>,
    service: Service<'a>,
    sources: Vec<Source>,
    sheet: Sheet<'a>,
}

pub(crate) fn run(scenario: &Scenario, seed: u64) -> anyhow::Result<Score> {
    let (qos, start, mut rng) = (scenario.qos()?, Instant::now(), fastrand::Rng::with_seed(seed));
    let mut clock = Clock::new();
    let mut workers = Vec::new();
    for index in 0..scenario.workers {
        let offset = if index == 0 { 0.0 } else { rng.f64() };
        clock.after(index as f64 * scenario.stagger + offset, (index, Event::Wake));
        workers
            .push(Worker { engine: Engine::new(qos.clone(), rng.u64(..), start), wake_at: None });
    }
    let service = Service::new(scenario, rng.u64(..));
    let mut run = Run {
        scenario,
        start,
        rng,
        clock,
        service,
        sources: Source::for_each_worker(scenario),
        sheet: Sheet::new(scenario),
    };
    while !run.sheet.is_job_done()
        && let Some((index, event)) = run.clock.advance(scenario.seconds as f64)
    {
        if let Event::Reply(batch, answer) = event {
            run.reply(index, &mut workers[index].engine, batch, answer);
        }
        run.pump(index, &mut workers[index]);
    }
    Ok(run.sheet.score(run.clock.now(), run.service.live_refused()))
}

impl Run<'_> {
    fn now(&self) -> Instant {
        self.start + self.clock.elapsed()
    }

    fn reply(
        &mut self,
        index: usize,
        engine: &mut Engine<Record, ()>,
        batch: BatchId,
        answer: Answer,
    ) {
        let sent = engine.entries(batch).map(Iterator::count).sum();
        let verdict = |fate| match fate {
            EntryResult::Applied => Verdict::Applied,
            EntryResult::Refused => Verdict::Refused(()),
            EntryResult::Aborted => Verdict::Aborted(()),
        };
        let verdicts = match answer.fates {
            Ok(fates) => Verdicts::Each(fates.into_iter().map(verdict).collect()),
            Err(Failure::Refused) => Verdicts::All(Verdict::Refused(())),
            Err(Failure::Unavailable) => Verdicts::All(Verdict::Unanswered(())),
            Err(Failure::Deadline) => Verdicts::All(Verdict::TimedOut(())),
        };
        engine.handle_reply(
            self.now(),
            batch,
            Reply { verdicts, retry_after: None, rate_hint: answer.hint },
        );
        let mut applied = 0;
        while let Some((_, outcome)) = engine.poll_outcome() {
            match outcome {
                Outcome::Written => applied += 1,
                _ => self.sheet.on_given_up(1),
            }
        }
        self.sheet.on_reply(self.clock.now(), index, sent, applied);
    }

    fn pump(&mut self, index: usize, Worker { engine, wake_at }: &mut Worker) {
        let (now, seconds) = (self.now(), self.clock.now());
        while engine.has_room()
            && engine.halted().is_none()
            && self.sources[index].take(seconds, 1) == 1
        {
            engine.submit(now, self.record());
        }
        let is_spent = self.sources[index].is_spent();
        if is_spent {
            engine.flush();
        }
        while let Some(batch) = engine.poll_batch(now) {
            let hot_keys =
                engine.entries(batch).map(|mut entry| entry.next()?.hot_key.map(usize::from));
            let answer = self.service.call(seconds, &hot_keys.collect::<Vec<_>>());
            self.clock.after(answer.latency, (index, Event::Reply(batch, answer)));
        }

        let is_starved = engine.has_room() && !is_spent;
        let refill = is_starved.then(|| now + Duration::from_secs_f64(POLL_SECONDS));
        let Some(due) = engine.poll_timeout().into_iter().chain(refill).min() else { return };
        let due = TICK * ((due - self.start).as_millis() as u32 + 1);
        if wake_at.is_none_or(|set| set <= self.clock.elapsed() || due < set) {
            *wake_at = Some(due);
            self.clock.at(due, (index, Event::Wake));
        }
    }

    fn record(&mut self) -> Record {
        let hot = self.scenario.hot_keys.filter(|hot| self.rng.f64() < hot.share);
        let hot_key = hot.map(|hot| self.rng.u16(..hot.keys as u16));
        let key = hot_key
            .map_or_else(|| self.rng.u64(..), |key| fastrand::Rng::with_seed(key.into()).u64(..));
        Record { key, hot_key, merges: self.scenario.bigtable }
    }
}
