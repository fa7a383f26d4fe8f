//! An engine on a virtual clock, with the test playing the server.

use std::ops::Range;
use std::time::{Duration, Instant};

use firehaul_qos::{
    BatchId, Engine, EngineStatus, Outcome, Profile, Qos, QosBuilder, Reply, Safety, Verdict,
    Verdicts, Write,
};

pub(crate) type Cause = &'static str;

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Options with ramp-up off.
pub(crate) fn options() -> QosBuilder {
    QosBuilder::default().ramp_up(false)
}

/// The same, for tests of what `max_added_latency` would hide by asking for less.
pub(crate) fn unwatched() -> QosBuilder {
    options().max_added_latency(None)
}

pub(crate) fn build(options: QosBuilder) -> Qos {
    options.build(&Profile::default()).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Put {
    pub(crate) id: usize,
    pub(crate) key: u64,
    pub(crate) lane: u64,
    pub(crate) bytes: usize,
    pub(crate) operations: usize,
    pub(crate) safety: Safety,
    pub(crate) merges: bool,
}

/// A small, safe write to a key of its own.
pub(crate) fn put(id: usize) -> Put {
    Put {
        id,
        key: id as u64,
        lane: 0,
        bytes: 10,
        operations: 1,
        safety: Safety::Safe,
        merges: false,
    }
}

pub(crate) fn puts(ids: Range<usize>) -> impl Iterator<Item = Put> {
    ids.map(put)
}

impl Put {
    pub(crate) fn to(self, key: u64) -> Self {
        Self { key, ..self }
    }

    pub(crate) fn that_is(self, safety: Safety) -> Self {
        Self { safety, ..self }
    }

    pub(crate) fn merging(self) -> Self {
        Self { merges: true, ..self }
    }
}

impl Write for Put {
    fn key(&self) -> u64 {
        self.key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    fn lane(&self) -> u64 {
        self.lane
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn operations(&self) -> usize {
        self.operations
    }

    fn safety(&self) -> Safety {
        self.safety
    }

    fn merges_with(&self, next: &Self) -> bool {
        self.merges && next.merges
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) batch: BatchId,
    pub(crate) at: Duration,
    pub(crate) entries: Vec<Vec<Put>>,
}

impl Request {
    pub(crate) fn ids(&self) -> Vec<Vec<usize>> {
        self.entries.iter().map(|entry| entry.iter().map(|put| put.id).collect()).collect()
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = &Put> {
        self.entries.iter().flatten()
    }

    /// A verdict for each entry, by its first write.
    pub(crate) fn each(&self, mut verdict: impl FnMut(&Put) -> Verdict<Cause>) -> Reply<Cause> {
        Verdicts::Each(self.entries.iter().map(|entry| verdict(&entry[0])).collect()).into()
    }
}

pub(crate) fn apply(_: &Request) -> Reply<Cause> {
    Verdict::Applied.into()
}

pub(crate) struct Rig {
    pub(crate) engine: Engine<Put, Cause>,
    pub(crate) start: Instant,
    pub(crate) elapsed: Duration,
    /// Every request so far.
    pub(crate) sent: Vec<Request>,
    pub(crate) outcomes: Vec<(usize, Outcome<Cause>)>,
}

impl Rig {
    pub(crate) fn new(options: QosBuilder) -> Self {
        Self::with(build(options), 7)
    }

    pub(crate) fn with(qos: Qos, seed: u64) -> Self {
        let start = Instant::now();
        Self {
            engine: Engine::new(qos, seed, start),
            start,
            elapsed: ms(0),
            sent: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.start + self.elapsed
    }

    pub(crate) fn status(&self) -> EngineStatus {
        self.engine.status(self.now())
    }

    pub(crate) fn submit(&mut self, puts: impl IntoIterator<Item = Put>) {
        for put in puts {
            self.engine.submit(self.now(), put);
        }
        self.collect();
    }

    pub(crate) fn collect(&mut self) {
        let outcomes = std::iter::from_fn(|| self.engine.poll_outcome());
        self.outcomes.extend(outcomes.map(|(put, outcome)| (put.id, outcome)));
    }

    /// The request that may go now.
    pub(crate) fn poll(&mut self) -> Option<Request> {
        let batch = self.engine.poll_batch(self.now());
        self.collect();
        let batch = batch?;
        let entries = self.engine.entries(batch).map(|entry| entry.copied().collect()).collect();
        self.sent.push(Request { batch, at: self.elapsed, entries });
        self.sent.last().cloned()
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.engine.poll_timeout().map(|at| at - self.start)
    }

    /// The next request, however long it takes.
    pub(crate) fn next(&mut self) -> Request {
        loop {
            match self.poll() {
                Some(request) => return request,
                None => self.elapsed = self.timeout().expect("nothing more will be sent"),
            }
        }
    }

    pub(crate) fn reply(&mut self, request: &Request, reply: impl Into<Reply<Cause>>) {
        self.engine.handle_reply(self.now(), request.batch, reply.into());
        self.collect();
    }

    /// Answers the next request at once.
    pub(crate) fn answer(&mut self, reply: impl Into<Reply<Cause>>) -> Request {
        let request = self.next();
        self.reply(&request, reply);
        request
    }

    /// Answers every request after `latency`, until every write has ended.
    pub(crate) fn run(
        &mut self,
        latency: Duration,
        mut server: impl FnMut(&Request) -> Reply<Cause>,
    ) {
        let mut flying = std::collections::VecDeque::new();
        while !self.engine.is_idle() || !flying.is_empty() {
            while let Some(request) = self.poll() {
                flying.push_back((self.elapsed + latency, server(&request), request));
            }
            let landing = flying.front().map(|(at, ..)| *at);
            self.elapsed =
                self.timeout().into_iter().chain(landing).min().expect("the engine hangs");
            if let Some((_, reply, request)) = flying.pop_front_if(|(at, ..)| *at <= self.elapsed) {
                self.reply(&request, reply);
            }
        }
    }

    pub(crate) fn written(&self) -> usize {
        self.outcomes.iter().filter(|(_, outcome)| *outcome == Outcome::Written).count()
    }

    /// The writes sent in a span of time.
    pub(crate) fn sent_in(&self, span: Range<Duration>) -> usize {
        self.sent
            .iter()
            .filter(|request| span.contains(&request.at))
            .flat_map(Request::writes)
            .count()
    }
}

#[track_caller]
pub(crate) fn assert_near(value: usize, wanted: usize) {
    assert!(value.abs_diff(wanted) * 20 <= wanted, "{value} is not within 5% of {wanted}");
}
