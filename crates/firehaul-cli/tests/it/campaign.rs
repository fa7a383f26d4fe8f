//! Jobs that meet one fault after another, and are resumed until they finish.
//!
//! `FIREHAUL_CAMPAIGN=20` runs twenty seeds of each, and `FIREHAUL_CAMPAIGN_SEED` picks the first. A seed fixes
//! the input and the faults, though not the very instant at which each lands.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use firehaul::firestore::proto::value::ValueType;
use firehaul_sandbox::Action;
use serde_json::json;
use tonic::Status;

use crate::service::cloud::Cloud;
use crate::stopping::{DISK_FULL, signal, size, traffic, with_full_disk};
use crate::support::{Ended, STORES, Scene, TABLE, USERS, eventually, finish, records, run};

const RECORDS: usize = 5000;
/// After so many, a job is left to finish.
const FAULTS: usize = 12;
/// Four requests of twenty writes.
const IN_FLIGHT: usize = 80;

fn seeds() -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("FIREHAUL_CAMPAIGN_SEED", 0);
    first..first + number("FIREHAUL_CAMPAIGN", 1)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    KillAtStart,
    Terminate,
    Restart,
    FullDisk,
    ExpiredToken,
}

struct Campaign<'a> {
    scene: &'a Scene,
    /// Given the flags to add.
    command: &'a dyn Fn(&str) -> Command,
    /// The file that fills the disk.
    growing: &'a str,
    /// Absent where no token is used.
    expire_tokens: Option<&'a dyn Fn()>,
    is_done: &'a dyn Fn() -> bool,
}

impl Campaign<'_> {
    /// Gives the last run and the faults that were met. Each run but a killed one must end for a known reason.
    fn run(&self, rng: &mut Rng) -> (Ended, Vec<Fault>) {
        use Fault::*;
        let (scene, mut met) = (self.scene, Vec::new());
        let mut faults = vec![Kill, Kill, Kill, KillAtStart, Terminate, Restart, FullDisk];
        faults.extend(self.expire_tokens.map(|_| ExpiredToken));
        rng.shuffle(&mut faults);
        let mut faults = faults.into_iter().cycle().peekable();
        loop {
            let mut command = (self.command)(if met.is_empty() { "" } else { "--resume" });
            let is_full = !met.is_empty() && faults.next_if_eq(&FullDisk).is_some();
            if is_full {
                command = with_full_disk(&command, size(scene, self.growing));
            }
            // From here on, any traffic is this run's.
            eventually(|| scene.sandbox.stats().in_flight == 0);
            let mut child = command.spawn().unwrap();
            let mut last = FullDisk;
            while !is_full && met.len() < FAULTS && !matches!(last, Kill | KillAtStart | Terminate)
            {
                // A disk fills between two runs, so this run has to end first.
                let fault = faults.next_if(|&fault| fault != FullDisk).unwrap_or(Kill);
                let is_early = fault == KillAtStart && !met.is_empty();
                let moment = traffic(scene) + if is_early { 0 } else { rng.u64(100..500) };
                eventually(|| traffic(scene) >= moment || child.try_wait().unwrap().is_some());
                std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
                if child.try_wait().unwrap().is_some() {
                    break;
                }
                match fault {
                    Kill | KillAtStart => child.kill().unwrap(),
                    Terminate => signal(&child, "TERM"),
                    Restart => scene.sandbox.restart(),
                    ExpiredToken => self.expire_tokens.unwrap()(),
                    FullDisk => unreachable!(),
                }
                met.push(fault);
                last = fault;
            }
            let ended = finish(child);
            if (self.is_done)() {
                assert!(met.contains(&Kill) && met.contains(&FullDisk), "{met:?} {ended:#?}");
                return (ended, met);
            }
            match last {
                Kill | KillAtStart => {}
                Terminate => _ = ended.exits(130),
                _ => {
                    ended.exits(1).says(DISK_FULL);
                    met.push(FullDisk);
                }
            }
        }
    }
}

/// Every write holds its own line's number, so a value tells which writes made it.
enum Line {
    Set(String),
    Create(String),
    Increment(String),
    Delete(String),
    Keyless,
    Bad,
}

impl Line {
    fn random(rng: &mut Rng, number: i64, address: &str) -> Self {
        let (hot, counter) = (format!("hot{}", rng.u8(..8)), format!("counter{}", rng.u8(..40)));
        match rng.u8(..100) {
            0..10 => Self::Set(hot),
            10..12 => Self::Delete(hot),
            12..22 => Self::Increment(counter),
            22..24 if address == USERS => Self::Set(counter),
            22..25 => Self::Delete(counter),
            25..35 => Self::Increment(format!("once{number}")),
            35..45 if address == USERS => Self::Create(format!("new{number}")),
            45..60 => Self::Keyless,
            60..64 => Self::Bad,
            _ => Self::Set(format!("plain{number}")),
        }
    }

    fn text(&self, n: i64, address: &str) -> String {
        let (name, sums) = if address == TABLE { ("__key__", "sums") } else { ("__name__", "cf") };
        let record = match self {
            Self::Set(key) => json!({name: key, "cf": {"n": n}}),
            Self::Create(key) => json!({name: key, "__op__": "create", "cf": {"n": n}}),
            Self::Increment(key) => {
                json!({name: key, "__op__": "merge", sums: {"n": {"__increment__": n}}})
            }
            Self::Delete(key) => json!({name: key, "__op__": "delete"}),
            Self::Keyless => json!({"cf": {"n": n}}),
            Self::Bad => return format!("bad {n}\n"),
        };
        format!("{record}\n")
    }
}

/// Each key's number, straight from the sandbox.
fn stored(scene: &Scene) -> BTreeMap<String, i64> {
    let documents = scene.sandbox.documents().into_iter().map(|document| {
        let Some(ValueType::MapValue(map)) = &document.fields["cf"].value_type else { panic!() };
        let Some(ValueType::IntegerValue(n)) = map.fields["n"].value_type else { panic!() };
        n
    });
    let rows = scene.sandbox.rows("projects/p/instances/i/tables/t");
    let times: BTreeSet<_> = rows.values().flatten().map(|cell| cell.timestamp).collect();
    assert!(times.len() <= 1, "every run gives cells the first run's time: {times:?}");
    let cells = rows.values().map(|cells| match &*cells[0].family {
        "sums" => i64::from_be_bytes(cells[0].value[..].try_into().unwrap()),
        _ => str::from_utf8(&cells[0].value).unwrap().parse().unwrap(),
    });
    scene.keys().into_iter().zip(documents.chain(cells)).collect()
}

fn check_store(scene: &Scene, lines: &[Line], doubts: &BTreeSet<i64>) {
    let mut possible = BTreeMap::<&str, BTreeSet<Option<i64>>>::new();
    let (mut stored, mut keyless) = (stored(scene), Vec::new());
    for (n, line) in (1..).zip(lines) {
        match line {
            Line::Create(key) if doubts.contains(&n) => {
                println!("{key} is in doubt, and is {:?}", stored.get(key));
                possible.insert(key, [Some(n), None].into());
            }
            Line::Set(key) | Line::Create(key) => _ = possible.insert(key, [Some(n)].into()),
            Line::Delete(key) => _ = possible.insert(key, [None].into()),
            Line::Increment(key) => {
                let states = possible.entry(key).or_insert([None].into());
                let added = states.iter().map(|state| Some(state.unwrap_or(0) + n));
                let skipped = states.iter().copied().filter(|_| doubts.contains(&n));
                *states = added.chain(skipped).collect();
            }
            Line::Keyless => keyless.push(n),
            Line::Bad => {}
        }
        assert!(matches!(line, Line::Increment(_) | Line::Create(_)) || !doubts.contains(&n));
    }
    for (key, states) in possible {
        let found = stored.remove(key);
        assert!(states.contains(&found), "{key} is {found:?}, and not one of {states:?}");
    }
    let mut generated: Vec<_> = stored.into_values().collect();
    generated.sort_unstable();
    assert_eq!(generated, keyless, "each keyless record has one id");
}

fn import_campaign(address: &str, seed: u64) {
    println!("{address}, seed {seed}");
    let (cloud, mut rng) = (Cloud::new(), Rng::with_seed(seed));
    let scene = &cloud.scene;
    let lines: Vec<_> = (1..=RECORDS as i64).map(|n| Line::random(&mut rng, n, address)).collect();
    scene.write("in", (1..).zip(&lines).map(|(n, line)| line.text(n, address)).collect::<String>());
    scene.sandbox.configure(|config| {
        (config.jitter, config.reorder) = (Duration::from_millis(8), true);
    });
    let expired = Arc::new(AtomicUsize::new(0));
    let last_expired = expired.clone();
    scene.sandbox.intercept(move |call| {
        let (_, token) = call.header("authorization").unwrap().rsplit_once('-').unwrap();
        match token.parse::<usize>().unwrap() > last_expired.load(Relaxed) {
            true => Action::Serve,
            false => Action::Fail(Status::unauthenticated("expired")),
        }
    });
    let flags = "--auto-id --checkpoint saved --ramp-up off --rate 2000 --request-timeout 1s \
                 --initial-backoff 10ms --max-parallelism 4 --batch-max-count 20";
    let campaign = Campaign {
        scene,
        command: &|more| cloud.import(&format!("in {address} {flags} {more}")),
        growing: "dead.jsonl",
        expire_tokens: Some(&|| {
            expired.store(cloud.issuer.lock().unwrap().requests.len(), Relaxed)
        }),
        is_done: &|| !scene.path("saved").exists(),
    };
    let (ended, met) = campaign.run(&mut rng);

    let (mut doubts, mut failed) = (BTreeSet::new(), BTreeSet::new());
    for letter in scene.dead_letters() {
        let error = &letter["__error__"];
        let kind = if error["code"] == "IN_DOUBT" { &mut doubts } else { &mut failed };
        assert!(kind.insert(error["line"].as_i64().unwrap()), "written twice: {letter}");
    }
    let bad = (1..).zip(&lines).filter(|(_, line)| matches!(line, Line::Bad));
    assert_eq!(failed, bad.map(|(n, _)| n).collect());
    check_store(scene, &lines, &doubts);
    let written = RECORDS - failed.len() - doubts.len();
    // The last kill can fall between the end of the job and its summary.
    if !ended.stdout.is_empty() {
        assert_eq!(ended.counts(), [written, failed.len(), doubts.len(), 0].map(|n| n as u64));
    }
    let applied = scene.sandbox.stats().applied;
    println!("{} faults, {} in doubt, {applied} applied for {written}", met.len(), doubts.len());
    // Under a third of the writes are of a kind that can end in doubt.
    assert!(doubts.len() <= met.len() * IN_FLIGHT / 3);
    assert!(applied as usize <= written + met.len() * IN_FLIGHT * 2);
}

#[test]
fn an_import_into_firestore_loses_and_repeats_nothing_through_faults() {
    seeds().for_each(|seed| import_campaign(USERS, seed));
}

#[test]
fn an_import_into_bigtable_loses_and_repeats_nothing_through_faults() {
    seeds().for_each(|seed| import_campaign(TABLE, seed));
}

fn export_campaign(name: &str) {
    for (seed, address) in seeds().flat_map(|seed| STORES.map(|address| (seed, address))) {
        println!("{address} to {name}, seed {seed}");
        let (scene, input) = (Scene::new(), records(address, RECORDS));
        scene.import(&input, address, "").exits(0);
        scene.sandbox.configure(|config| config.stream_rate = Some(200.0));
        // Slow streams let some runs outlast the time between two saves. The last runs need not wait.
        let runs = AtomicUsize::new(0);
        let command = |more: &str| {
            if runs.fetch_add(1, Relaxed) == 9 {
                scene.sandbox.configure(|config| config.stream_rate = None);
            }
            let flags = "--json --max-parallelism 3 --initial-backoff 10ms";
            scene.command(&format!("export {address} {name} {flags} {more}"))
        };
        let campaign = Campaign {
            scene: &scene,
            command: &command,
            growing: &format!("{name}.firehaul-partial"),
            expire_tokens: None,
            is_done: &|| scene.path(name).exists(),
        };
        let (ended, met) = campaign.run(&mut Rng::with_seed(seed));
        if !ended.stdout.is_empty() {
            assert_eq!(ended.counts(), [RECORDS as u64, 0, 0, 0]);
        }
        let streamed = scene.sandbox.stats().streamed;
        println!("{} faults, {streamed} read for {RECORDS}", met.len());
        let copy = Scene::new();
        let import = run(copy.command("import --json").arg(scene.path(name)).arg(address));
        assert_eq!(import.exits(0).counts(), [RECORDS as u64, 0, 0, 0]);
        assert_eq!(stored(&copy), stored(&scene));
    }
}

#[test]
fn a_plain_export_has_each_record_once_through_faults() {
    export_campaign("out.jsonl");
}

#[test]
fn a_gzip_export_has_each_record_once_through_faults() {
    export_campaign("out.jsonl.gz");
}

#[test]
fn a_zstd_export_has_each_record_once_through_faults() {
    export_campaign("out.jsonl.zst");
}
