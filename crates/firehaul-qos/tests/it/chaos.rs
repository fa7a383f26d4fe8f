//! Random jobs against a store that does everything that a real one may.
//!
//! `CHAOS_SEEDS=100000 cargo test --release -p firehaul-qos chaos` runs a long campaign.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use firehaul_qos::{
    OrderingMode, Outcome, Profile, Qos, RateHint, Reply, Safety, Verdict, Verdicts,
};

use crate::rig::{Cause, Put, Request, Rig, ms, options, put, secs};

const OPERATIONS_LIMIT: usize = 40;

enum Event {
    Submit,
    Stop,
    Land(Vec<Put>),
    Reply(Request, Reply<Cause>),
}

struct Chaos {
    rng: Rng,
    qos: Qos,
    rig: Rig,
    puts: Vec<Put>,
    submitted: usize,
    events: BTreeMap<(Duration, u64), Event>,
    fault_share: f64,
    outage: std::ops::Range<Duration>,
    /// The writes that the store refuses for their content.
    bad: HashSet<usize>,
    /// What the store has applied, in order.
    applied: Vec<usize>,
    in_flight: usize,
}

impl Chaos {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let qos = options()
            .ordering(if rng.u8(..4) == 0 { OrderingMode::None } else { OrderingMode::PerKey })
            .ramp_up(rng.u8(..4) == 0)
            .rate(rng.choice([0.0, 0.0, 30.0, 2000.0]).unwrap())
            .max_parallelism(rng.usize(1..9))
            .max_attempts(rng.u8(1..=5))
            .initial_backoff(ms(rng.u64(1..500)))
            .request_timeout(ms(rng.u64(100..3000)))
            .give_up_after(secs(rng.choice([3, 600, 600, 600]).unwrap()))
            .batch_initial_count(rng.usize(1..30))
            .batch_max_count(rng.usize(1..30))
            .batch_max_bytes(rng.usize(50..2000))
            .buffer_max_count(rng.usize(1..200))
            .buffer_max_bytes(rng.usize(1..40_000))
            .build(&Profile { batch_operations_limit: OPERATIONS_LIMIT, ..Profile::default() })
            .unwrap();
        let (keys, lanes, risky) =
            (rng.choice([1, 5, 40, 1000]).unwrap(), rng.u64(1..4), rng.u8(..3));
        let puts: Vec<_> = (0..rng.usize(..250))
            .map(|id| {
                let key = rng.u64(..keys);
                let safety = match rng.u8(..8) {
                    roll if roll < risky => Safety::Unsafe,
                    roll if roll < 2 * risky => Safety::Guarded,
                    _ => Safety::Safe,
                };
                let (bytes, operations, merges) =
                    (rng.usize(1..100), rng.usize(1..5), rng.u8(..5) > 0);
                Put { key, lane: key % lanes, bytes, operations, safety, merges, ..put(id) }
            })
            .collect();
        let outage = ms(rng.u64(..3000));
        Self {
            rig: Rig::with(qos.clone(), seed),
            submitted: 0,
            events: BTreeMap::new(),
            fault_share: rng.choice([0.0, 0.03, 0.3]).unwrap(),
            outage: outage..outage + secs(rng.choice([0, 0, 20]).unwrap()),
            bad: (0..puts.len()).filter(|_| rng.u8(..40) == 0).collect(),
            applied: Vec::new(),
            in_flight: 0,
            rng,
            qos,
            puts,
        }
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.events.insert((self.rig.elapsed + delay, self.rng.u64(..)), event);
    }

    fn run(&mut self) {
        self.after(ms(0), Event::Submit);
        if self.rng.u8(..6) == 0 {
            let delay = ms(self.rng.u64(..2000));
            self.after(delay, Event::Stop);
        }
        for _ in 0..200_000 {
            while let Some(request) = self.rig.poll() {
                self.check_bounds(&request);
                self.serve(request);
            }
            let timeout = self.rig.timeout();
            assert!(timeout.is_none_or(|at| at > self.rig.elapsed), "the engine spins");
            let next = self.events.keys().next().map(|(at, _)| *at);
            let Some(at) = next.into_iter().chain(timeout).min() else { return };
            self.rig.elapsed = at;
            if next == Some(at) {
                let event = self.events.pop_first().unwrap().1;
                self.handle(event);
            }
        }
        panic!("the job does not end");
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Submit => {
                let end = self.puts.len().min(self.submitted + self.rng.usize(..60));
                while self.submitted < end && self.rig.engine.has_room() {
                    self.submit();
                }
                if self.rng.u8(..4) == 0 {
                    self.rig.engine.flush();
                }
                if self.submitted < self.puts.len() {
                    let delay = ms(self.rng.u64(..100)) + self.rig.elapsed / 50;
                    self.after(delay, Event::Submit);
                }
            }
            Event::Stop => self.rig.engine.stop(),
            Event::Land(entry) => drop(self.apply(&entry)),
            Event::Reply(request, reply) => {
                self.in_flight -= 1;
                self.rig.reply(&request, reply);
            }
        }
    }

    fn submit(&mut self) {
        let put = self.puts[self.submitted];
        self.submitted += 1;
        if self.rng.u8(..50) == 0 {
            // A run that crashed may have applied it, if its key had nothing earlier outstanding.
            let is_first = self.puts[..put.id].iter().all(|earlier| earlier.key != put.key);
            let deadline = self.rig.now() + ms(200);
            self.rig.engine.submit_unanswered(self.rig.now(), put, "crash", deadline);
            if is_first && self.rng.bool() {
                self.after(ms(199), Event::Land(vec![put]));
            }
        } else {
            self.rig.submit([put]);
        }
    }

    fn check_bounds(&mut self, request: &Request) {
        self.in_flight += 1;
        assert!(self.rig.engine.halted().is_none());
        assert!(self.in_flight <= self.qos.max_parallelism());
        assert!(self.rig.status().buffered_count <= self.qos.buffer_max_count());
        assert!(request.entries.len() <= self.qos.batch_max_count());
        let sum = |size: fn(&Put) -> usize| request.writes().map(size).sum::<usize>();
        assert!(sum(|_| 1) == 1 || sum(|put| put.bytes) <= self.qos.batch_max_bytes());
        assert!(sum(|put| put.operations) <= OPERATIONS_LIMIT);
        assert!(request.writes().map(|put| put.lane).collect::<HashSet<_>>().len() <= 1);
        let keys: HashSet<_> = request.entries.iter().map(|entry| entry[0].key).collect();
        assert_eq!(keys.len(), request.entries.len(), "a key is named twice");
        for pair in request.entries.iter().flat_map(|entry| entry.windows(2)) {
            assert!(self.qos.ordering() == OrderingMode::PerKey && pair[0].key == pair[1].key);
            assert!(pair[0].merges && pair[1].merges);
        }
    }

    fn serve(&mut self, request: Request) {
        let verdicts = if self.outage.contains(&self.rig.elapsed) {
            Verdicts::All(if self.rng.bool() {
                Verdict::Unreachable("down")
            } else {
                Verdict::Unanswered("down")
            })
        } else if self.rng.u16(..2000) == 0 {
            Verdicts::All(Verdict::Stopped("denied"))
        } else if request.writes().any(|put| self.bad.contains(&put.id)) && self.rng.bool() {
            Verdicts::All(Verdict::Suspect("bad"))
        } else {
            Verdicts::Each(request.entries.iter().map(|entry| self.serve_entry(entry)).collect())
        };
        let retry_after = (self.rng.u8(..20) == 0).then(|| ms(self.rng.u64(..900)));
        let rate_hint = (self.rng.u8(..20) == 0)
            .then(|| RateHint { period: secs(1), factor: 2.0 * self.rng.f64() });
        let latency = ms(self.rng.u64(..80));
        self.after(latency, Event::Reply(request, Reply { verdicts, retry_after, rate_hint }));
    }

    fn serve_entry(&mut self, entry: &[Put]) -> Verdict<Cause> {
        if self.rng.f64() >= self.fault_share {
            return self.apply(entry);
        }
        let fault = self.rng.u8(..5);
        if fault == 2 && self.rng.bool() {
            self.apply(entry);
        } else if fault > 2 && self.rng.bool() {
            let lateness = self.qos.request_timeout().mul_f64(0.999 * self.rng.f64());
            self.after(lateness, Event::Land(entry.to_vec()));
        }
        let faults = [
            Verdict::Refused,
            Verdict::Aborted,
            Verdict::Errored,
            Verdict::Unanswered,
            Verdict::TimedOut,
        ];
        faults[usize::from(fault)]("fault")
    }

    fn apply(&mut self, entry: &[Put]) -> Verdict<Cause> {
        if entry.iter().any(|put| self.bad.contains(&put.id)) {
            return Verdict::Rejected("bad");
        }
        if entry.iter().any(|put| put.safety == Safety::Guarded && self.applied.contains(&put.id)) {
            return Verdict::Conflict("exists");
        }
        self.applied.extend(entry.iter().map(|put| put.id));
        Verdict::Applied
    }

    fn check_promises(&self) {
        let status = self.rig.status();
        assert!(self.rig.engine.is_idle(), "the engine hangs");
        assert_eq!((status.buffered_bytes, status.requests_in_flight), (0, 0));
        let outcomes: HashMap<_, _> = self.rig.outcomes.iter().cloned().collect();
        assert_eq!((outcomes.len(), self.rig.outcomes.len()), (self.puts.len(), self.puts.len()));
        for put in &self.puts {
            let times = self.applied.iter().filter(|&&id| id == put.id).count();
            assert!(put.safety == Safety::Safe || times <= 1, "{put:?} was applied twice");
            match &outcomes[&put.id] {
                Outcome::Written => assert!(times > 0),
                Outcome::Failed { cause, attempts } => {
                    assert_eq!(times, 0, "{put:?} failed, yet was applied");
                    assert!(*attempts <= self.qos.max_attempts());
                    assert!(
                        self.bad.contains(&put.id)
                            || (*cause, *attempts) == ("fault", self.qos.max_attempts())
                    );
                }
                Outcome::InDoubt(_) => {}
                Outcome::Unsent => {
                    assert!(self.rig.engine.halted().is_some());
                    assert!(put.safety == Safety::Safe || times == 0);
                }
            }
        }
        if self.qos.ordering() == OrderingMode::PerKey {
            self.check_order(&outcomes);
        }
    }

    fn check_order(&self, outcomes: &HashMap<usize, Outcome<Cause>>) {
        for key in self.puts.iter().map(|put| put.key).collect::<HashSet<_>>() {
            let is_of_key = |id: &usize| self.puts[*id].key == key;
            assert!(self.rig.outcomes.iter().map(|(id, _)| *id).filter(is_of_key).is_sorted());
            let landed: Vec<_> = self.applied.iter().copied().filter(is_of_key).collect();
            assert_eq!(landed.last(), landed.iter().max(), "key {key} is not in its last state");
            let mut seen = HashSet::new();
            let first_landings =
                landed.iter().filter(|id| outcomes[id] == Outcome::Written && seen.insert(**id));
            assert!(first_landings.is_sorted());
        }
    }
}

#[test]
fn every_promise_holds_under_random_faults() {
    let seeds = std::env::var("CHAOS_SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let mut kinds = HashSet::new();
    for seed in 0..seeds {
        let outcomes = std::panic::catch_unwind(|| {
            let mut chaos = Chaos::new(seed);
            chaos.run();
            chaos.check_promises();
            chaos.rig.outcomes
        });
        let outcomes = outcomes.unwrap_or_else(|_| panic!("seed {seed} broke a promise"));
        kinds.extend(outcomes.iter().map(|(_, outcome)| std::mem::discriminant(outcome)));
    }
    assert_eq!(kinds.len(), 4, "the faults did not bring about every kind of outcome");
}
