//! Runs uniform traffic on a fat tree, for benchmarks and profiles that need no `flow` binary.
//!
//! Usage: `run THREADS ARRIVAL_NS END_NS KEY=VALUE...`, where the pairs are a config's settings.
#![expect(clippy::print_stdout, reason = "it is a command")]

use std::error::Error;
use std::ops::ControlFlow;

use flow_sim::{Config, Entry, Fabric, Method, Simulation, Traffic};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [threads, arrival_ns, end_ns, settings @ ..] = &arguments[..] else {
        return Err("usage: run THREADS ARRIVAL_NS END_NS KEY=VALUE...".into());
    };
    let settings = settings.iter().map(|pair| {
        pair.split_once('=')
            .map(|(key, value)| Entry::text(key, value))
    });
    let settings: Vec<_> = settings
        .collect::<Option<_>>()
        .ok_or("a setting is KEY=VALUE")?;
    let fabric = Fabric::new(Config::new(&settings, &[])?, &[])?;
    let traffic = Traffic {
        arrival_ns: Some(arrival_ns.parse()?),
        end_ns: Some(end_ns.parse()?),
        ..Traffic::default()
    };
    let report = Simulation::new(&fabric, &traffic, Method::default())?
        .run(Some(threads.parse()?), &|_| ControlFlow::Continue(()))
        .ok_or("stopped")?;
    println!(
        "{} {} {}",
        report.terminals,
        report.packets,
        report.mean_latency_ns.ok_or("nothing arrived")?
    );
    Ok(())
}
