use std::fmt::Write;
use std::ops::ControlFlow;

use crate::kernel::audit;
use crate::testing::{fabric, run, try_fabric};
use crate::{Method, Pattern, Report, Simulation, Traffic};

/// Four leaves of two terminals, and the spines 4 and 5.
const SMALL: &str = "num_levels=2 switch_radix=4 switch_count=4";

/// The port, from 1, that d-mod-k takes in that fabric.
fn plain_port(id: u32, terminal: u32) -> u32 {
    match id {
        4.. => terminal / 2 + 1,
        _ if id == terminal / 2 => terminal % 2 + 1,
        _ => terminal % 2 + 3,
    }
}

/// Runs `work` on settings that load an OpenSM dump with these ports.
fn with_dump<T>(port: impl Fn(u32, u32) -> u32, work: impl FnOnce(&str) -> T) -> T {
    let graph = fabric(SMALL).config.graph;
    let mut text = String::new();
    for id in graph.ids() {
        writeln!(
            text,
            "Unicast lids [0-14] of switch Lid 1 guid {:#018x} ('{}'):",
            graph.guid(id),
            graph.name(id)
        )
        .unwrap();
        for terminal in 0..graph.terminals() {
            writeln!(
                text,
                "0x0009 {:03} # Channel Adapter portguid 0x0000004000000001: 'H_{terminal}'",
                port(id, terminal)
            )
            .unwrap();
        }
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("opensm-lfts.dump"), text).unwrap();
    work(&format!(
        "{SMALL} routing=static routing_folder={}",
        folder.path().display()
    ))
}

fn heavy(pattern: Pattern) -> Traffic {
    Traffic {
        pattern,
        load: Some(1.0),
        messages: Some(300),
        ..Traffic::default()
    }
}

#[test]
fn loaded_tables_give_the_result_of_the_same_built_in_ones() {
    let traffic = heavy(Pattern::Uniform);
    let loaded = with_dump(plain_port, |settings| run(settings, &traffic));
    assert_eq!(
        Report {
            routing: "dmodk".into(),
            ..loaded
        },
        run(&format!("{SMALL} routing=dmodk"), &traffic)
    );
}

#[test]
fn broken_tables_are_refused_with_the_route() {
    for (switch, port, extra, want) in [
        (
            4,
            1,
            "",
            "the route to H_6 is a loop: S_0_0 -> S_1_4 -> S_0_0",
        ),
        (
            4,
            255,
            "",
            "H_6 is unreachable from S_0_0: S_1_4 (0x0000000200000004) has no entry for it",
        ),
        (
            3,
            2,
            "",
            "H_6 is unreachable from S_0_0: S_0_3 sends it to H_7",
        ),
        (
            3,
            10,
            "",
            "opensm-lfts.dump:35: S_0_3 sends H_6 to port 10, but only its ports 1 to 4 have cables",
        ),
        (
            3,
            1,
            "failed=S_0_2-S_1_5",
            "H_1 is unreachable from S_0_2: the route uses the failed link S_0_2:4",
        ),
    ] {
        let changed = |id, terminal| {
            if (id, terminal) == (switch, 6) {
                port
            } else {
                plain_port(id, terminal)
            }
        };
        let error = with_dump(changed, |settings| {
            try_fabric(&format!("{settings} {extra}")).unwrap_err()
        });
        assert!(error.message.ends_with(want), "{error}");
    }
}

/// Sends terminal 6's traffic down to leaf 0 and up again.
fn detour(id: u32, terminal: u32) -> u32 {
    match (id, terminal) {
        (4, 6) => 1,
        (0, 6) => 4,
        _ => plain_port(id, terminal),
    }
}

#[test]
fn a_route_that_turns_up_again_is_followed() {
    let report = with_dump(detour, |settings| {
        audit(
            &format!("{settings} vc_size=1024"),
            &heavy(Pattern::Bisection),
        )
    });
    assert_eq!((report.messages, report.mean_hops), (2400, Some(3.25)));
}

#[test]
fn a_credit_loop_is_reported_as_a_deadlock() {
    // With the two detours, the links 4 -> 0 -> 5 -> 1 -> 4 each wait for the next.
    let circle = |id, terminal| match (id, terminal) {
        (5, 5) => 2,
        (1, 5) => 3,
        _ => detour(id, terminal),
    };
    let report = with_dump(circle, |settings| {
        let fabric = fabric(&format!("{settings} vc_size=512"));
        Simulation::new(&fabric, &heavy(Pattern::Uniform), Method::default())
            .unwrap()
            .run(None, &|_| ControlFlow::Continue(()))
            .unwrap()
    });
    assert_eq!(report.failure().unwrap().0, "deadlock");
    assert_eq!(report.messages + report.deadlocked_messages, 2400);

    // A run that ends at a time is still under way elsewhere in the fabric.
    let timed = Traffic {
        messages: None,
        ..heavy(Pattern::Uniform)
    };
    let failure = |settings: &str| run(&format!("{settings} vc_size=512"), &timed).failure();
    assert_eq!(with_dump(circle, failure).unwrap().0, "deadlock");
    assert_eq!(with_dump(detour, failure), None);
}

#[test]
fn d_mod_k_carries_a_shift_without_contention_and_up_down_does_not() {
    let delivered = |routing| {
        run(
            &format!("switch_count=32 routing={routing}"),
            &Traffic {
                pattern: Pattern::Bisection,
                load: Some(0.9),
                ..Traffic::default()
            },
        )
        .delivered_load
    };
    assert!(delivered("dmodk") > 0.88);
    // Every level takes the same remainder, so a middle switch uses one of its four uplinks.
    assert!((0.24..0.26).contains(&delivered("updown")));
}
