use super::*;

/// [`NET`] with these shares of 328 GB/s, out of place and in place, from 1 GiB up.
fn table(ranks: u32, shares: &[(f64, f64)]) -> String {
    let shape = Log {
        hosts: ranks / 4,
        ..NET
    };
    let mut log = shape.beginning();
    for (index, (first, second)) in shares.iter().enumerate() {
        let size = 1_u64 << (30 + index % 5);
        let half = |share: f64| {
            let algbw = 328.0 * share / Collective::AllReduce.bus_factor(ranks);
            format!("1234.5  {algbw:.2}  {:.2}  0", 328.0 * share)
        };
        let (first, second) = (half(*first), half(*second));
        writeln!(log, "{size} {} float sum -1  {first}  {second}", size / 4).unwrap();
    }
    log + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1\n"
}

fn both(shares: [f64; 5]) -> String {
    table(8, &shares.map(|share| (share, share)))
}

fn at_least(min_busbw: f64) -> Criteria {
    Criteria {
        min_busbw: Some(min_busbw),
        ..Criteria::default()
    }
}

#[test]
fn one_good_row_does_not_make_up_for_the_others() {
    for good in 0..5 {
        for (share, unasked) in [(0.1, true), (0.5, true), (0.7, false)] {
            let mut shares = [share; 5];
            shares[good] = 1.0;
            let log = both(shares);
            assert_eq!(verdict(&log, &net()), "fail below_expected", "{shares:?}");
            let alone = verdict(&log, &Criteria::default());
            assert_eq!(alone == "fail collapsed", unasked, "{shares:?}: {alone}");
        }
    }
}

#[test]
fn one_good_half_does_not_make_up_for_the_other() {
    for halves in [(0.72, 1.0), (1.0, 0.72)] {
        for rows in [1, 2, 5] {
            let log = table(8, &vec![halves; rows]);
            assert_eq!(verdict(&log, &net()), "fail below_expected");
            assert_eq!(verdict(&log, &at_least(300.0)), "fail below_minimum");
        }
    }
    let log = table(8, &[(0.1, 1.0); 5]);
    assert_eq!(verdict(&log, &Criteria::default()), "fail collapsed");
}

#[test]
fn a_minimum_must_be_held_but_may_be_reached_late() {
    let limits = at_least(300.0);
    assert_eq!(verdict(&both([0.8, 0.85, 0.9, 0.9, 1.0]), &limits), "pass");
    assert_eq!(
        verdict(&both([1.0, 0.85, 0.85, 0.85, 0.85]), &limits),
        "fail below_minimum"
    );
    assert_eq!(
        verdict(&table(8, &[(0.9, 0.92); 5]), &limits),
        "fail below_minimum"
    );
}

#[test]
fn a_curve_that_still_rises_and_a_few_slow_halves_are_healthy() {
    let limits = Criteria {
        expected_busbw: Some(328.0),
        ..Criteria::default()
    };
    let rising = [0.3, 0.47, 0.66, 0.84, 0.97].map(|share| (share, share));
    assert_eq!(verdict(&table(1024, &rising), &limits), "pass");
    let blips = [(0.6, 1.0), (1.0, 1.0), (1.0, 0.6), (1.0, 1.0), (1.0, 1.0)];
    assert_eq!(verdict(&table(8, &blips), &limits), "pass");
    let one_large_row = Log {
        last_size: 30,
        ..NET
    };
    let blip = one_large_row
        .text()
        .replacen("187.43  328.00", "34.29  60.00", 1);
    assert_eq!(verdict(&blip, &limits), "warn unsteady");
}

#[test]
fn slower_operations_of_one_table_are_no_collapse() {
    let log = table(
        8,
        &[[(1.0, 1.0); 5], [(0.75, 0.75); 5], [(0.75, 0.75); 5]].concat(),
    );
    assert_eq!(verdict(&log, &net()), "fail below_expected");
    let products = log.replace("sum -1  1234.5  140", "prod -1  1234.5  140");
    assert_eq!(verdict(&products, &net()), "pass");
}

#[test]
fn a_burn_in_fails_if_most_of_it_is_slow() {
    for (slow_rows, want) in [(1200, "warn unsteady"), (1800, "fail below_expected")] {
        let mut shares = vec![(1.0, 1.0); 3000];
        shares[3000 - slow_rows..].fill((0.6, 0.6));
        assert_eq!(verdict(&table(8, &shares), &net()), want);
    }
}
