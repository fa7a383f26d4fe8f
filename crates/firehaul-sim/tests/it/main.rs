//! The model of Beam against Beam's own figures, and firehaul against short scenarios.

use firehaul_sim::{Contender, Scenario, beam, plot};

fn quick() -> Vec<Scenario> {
    Scenario::parse_all(include_str!("../../scenarios/quick.toml")).unwrap()
}

#[test]
fn firehaul_meets_the_quick_scenarios() {
    let misses =
        |scenario: &Scenario| scenario.misses(&Contender::Firehaul.run(scenario, 1000).unwrap());
    assert_eq!(quick().iter().flat_map(misses).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn bad_luck_does_not_leave_a_job_crawling_under_random_refusals() {
    let text = "[[scenario]]\nrefused_requests = 0.1\nseconds = 60\ncapacity = 1000\n\
                options = { buffer_max_count = 3000 }";
    let scenario = &Scenario::parse_all(text).unwrap()[0];
    for seed in 1..=12 {
        let goodput = Contender::Firehaul.run(scenario, seed).unwrap().goodput;
        assert!(goodput > 40.0, "seed {seed}: {goodput}");
    }
}

#[test]
fn beams_model_misses_what_firehaul_meets() {
    let steady = &quick()[0];
    assert!(!steady.misses(&Contender::Beam.run(steady, 1000).unwrap()).is_empty());
}

#[test]
fn a_seed_replays_exactly() {
    let scenario = &Scenario::parse_all("[[scenario]]\nseconds = 10\ncapacity = 200").unwrap()[0];
    let picture = |seed| {
        let scores = [Contender::Firehaul, Contender::Beam]
            .map(|who| (who, who.run(scenario, seed).unwrap()));
        plot(&[(scenario.clone(), scores.into())]).unwrap()
    };
    assert_eq!(picture(1), picture(1));
    assert_ne!(picture(1), picture(2));
}

#[test]
fn the_reported_scenarios_parse() {
    for text in [
        include_str!("../../scenarios/report.toml"),
        include_str!("../../scenarios/neighbour.toml"),
    ] {
        assert!(Scenario::parse_all(text).unwrap().len() > 10);
    }
}

#[test]
fn beams_throttle_matches_its_vectors() {
    for (sent, succeeded, chance) in [
        (0, 0, 0.0),
        (1, 0, 0.5),
        (100, 96, 0.0),
        (100, 95, 0.0025),
        (100, 50, 0.4703),
        (100, 0, 0.9901),
    ] {
        assert!((beam::throttle_probability(sent, succeeded) - chance).abs() < 5e-5);
    }
    let sleeps: Vec<_> = (0..).map_while(beam::throttle_sleep).collect();
    assert_eq!(sleeps, [5.0, 7.5, 11.25, 16.875, 19.375]);
}

#[test]
fn beams_ramp_up_matches_its_vectors() {
    let budgets =
        |hint| [0, 9, 10, 15, 20, 30, 60, 90].map(|minute| beam::ramp_up_budget(hint, minute));
    assert_eq!(budgets(1), [500, 500, 750, 1125, 1687, 3796, 43248, 492_630]);
    assert_eq!(budgets(100), [5, 5, 7, 11, 16, 37, 432, 4926]);
    assert_eq!(budgets(500), [1, 1, 1, 2, 3, 7, 86, 985]);
}

#[test]
fn beams_batches_and_backoff_match_their_vectors() {
    let targets = [(1000, 20), (200, 500), (6000, 1)]
        .map(|(millis, writes)| beam::batch_target(millis / writes));
    assert_eq!(targets, [100, 5000, 0]);
    assert_eq!([1, 2, 3, 4].map(beam::backoff), [5.0, 7.5, 11.25, 16.875]);
}
