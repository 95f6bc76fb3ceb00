//! The same traffic at several loads, and the curve of latency against load.

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use serde::Serialize;

use crate::error::Error;
use crate::fabric::Fabric;
use crate::report::Report;
use crate::simulation::{Method, Simulation, Watcher, on_threads};
use crate::traffic::Traffic;

/// One simulation for each load.
#[derive(Debug)]
pub struct Sweep<'a> {
    runs: Vec<(f64, Simulation<'a>)>,
}

/// The results of a sweep, by rising load.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Curve {
    /// One for each load.
    pub points: Vec<Point>,
}

/// The results at one load.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Point {
    /// The load that was asked for.
    pub load: f64,
    /// What was measured.
    #[serde(flatten)]
    pub report: Report,
}

impl<'a> Sweep<'a> {
    /// Checks the traffic at every load.
    pub fn new(
        fabric: &'a Fabric,
        traffic: &Traffic,
        method: Method,
        loads: &[f64],
    ) -> Result<Self, Error> {
        if !traffic.pattern.is_stream() {
            return Err(Error::new(format!(
                "`{}` traffic has no load to sweep",
                traffic.pattern.name()
            )));
        }
        if traffic.load.is_some() || traffic.arrival_ns.is_some() {
            return Err(Error::new(
                "a sweep sets the load itself, so it takes neither `load` nor `arrival_ns`",
            ));
        }
        let mut loads = loads.to_vec();
        loads.sort_by(f64::total_cmp);
        loads.dedup();
        let run = |load| {
            Ok((
                load,
                Simulation::new(
                    fabric,
                    &Traffic {
                        load: Some(load),
                        ..traffic.clone()
                    },
                    method,
                )?,
            ))
        };
        Ok(Self {
            runs: loads.into_iter().map(run).collect::<Result<_, Error>>()?,
        })
    }

    /// Runs the loads side by side. Returns `None` if the watcher stopped it.
    pub fn run(&self, threads: Option<NonZeroUsize>, watcher: Watcher) -> Option<Curve> {
        // A run's work is in proportion to its load.
        let total: f64 = self.runs.iter().map(|(load, _)| load).sum();
        let done: Vec<_> = self.runs.iter().map(|_| AtomicU64::new(0)).collect();
        let run = |((load, simulation), own): (&(f64, Simulation), &AtomicU64)| {
            let watch = |share: f64| {
                own.store((share * load / total).to_bits(), Ordering::Relaxed);
                watcher(
                    done.iter()
                        .map(|share| f64::from_bits(share.load(Ordering::Relaxed)))
                        .sum(),
                )
            };
            let report = simulation.report(&watch)?;
            watch(1.0).continue_value().map(|()| Point {
                load: *load,
                report,
            })
        };
        let points = on_threads(threads, || {
            self.runs
                .par_iter()
                .zip(&done)
                .with_max_len(1)
                .map(run)
                .collect::<Option<_>>()
        })?;
        Some(Curve { points })
    }
}

type Figure = fn(&Report) -> Option<f64>;

const COLUMNS: [(&str, Figure); 10] = [
    ("offered_load", |report| Some(report.offered_load)),
    ("delivered_load", |report| Some(report.delivered_load)),
    ("packets", |report| Some(report.packets as f64)),
    ("mean_hops", |report| report.mean_hops),
    ("mean_latency_ns", |report| report.mean_latency_ns),
    ("p99_latency_ns", |report| report.p99_latency_ns),
    ("max_latency_ns", |report| report.max_latency_ns),
    ("mean_message_latency_ns", |report| {
        report.mean_message_latency_ns
    }),
    ("p99_message_latency_ns", |report| {
        report.p99_message_latency_ns
    }),
    ("max_message_latency_ns", |report| {
        report.max_message_latency_ns
    }),
];

/// The lines of the chart, in colours that colour-blind readers can tell apart.
const LINES: [(&str, &str, Figure); 3] = [
    ("mean chunk latency", "#0072b2", |report| {
        report.mean_latency_ns
    }),
    ("p99 chunk latency", "#e69f00", |report| {
        report.p99_latency_ns
    }),
    ("mean message latency", "#009e73", |report| {
        report.mean_message_latency_ns
    }),
];

/// The edges of the plot inside a picture of 720 by 440.
const LEFT: f64 = 90.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 380.0;

impl Curve {
    /// A header, and a row for each load.
    pub fn csv(&self) -> impl Display {
        fmt::from_fn(|out| {
            writeln!(out, "load,{},seed", COLUMNS.map(|(name, _)| name).join(","))?;
            self.points.iter().try_for_each(|point| {
                let cells = COLUMNS.map(|(_, figure)| {
                    figure(&point.report)
                        .map(|value| value.to_string())
                        .unwrap_or_default()
                });
                writeln!(
                    out,
                    "{},{},{}",
                    point.load,
                    cells.join(","),
                    point.report.seed
                )
            })
        })
    }

    /// A chart of latency against load.
    pub fn svg(&self) -> impl Display {
        let line = |figure: Figure| {
            self.points
                .iter()
                .filter_map(move |point| Some((point.load, figure(&point.report)?)))
        };
        let loads = Axis::up_to(self.points.iter().map(|point| point.load));
        let latencies = Axis::up_to(
            LINES
                .iter()
                .flat_map(|&(_, _, figure)| line(figure))
                .map(|(_, latency)| latency),
        );
        let x = move |load| LEFT + (RIGHT - LEFT) * load / loads.end();
        let y = move |latency| BOTTOM - (BOTTOM - TOP) * latency / latencies.end();
        fmt::from_fn(move |out| {
            writeln!(
                out,
                r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 440" font-family="sans-serif" font-size="13">"#
            )?;
            writeln!(out, r#"<rect width="720" height="440" fill="white"/>"#)?;
            if let Some(Point { report, .. }) = self.points.first() {
                let (terminals, traffic) = (report.terminals, report.traffic.name());
                writeln!(
                    out,
                    r#"<text x="{LEFT}" y="28" font-size="16">Simulated latency against load: {terminals} terminals, {traffic} traffic</text>"#
                )?;
            }
            for load in loads.marks() {
                writeln!(
                    out,
                    r##"<path d="M{0:.1} {TOP}V{BOTTOM}" stroke="#ddd"/><text x="{0:.1}" y="398" text-anchor="middle">{load}</text>"##,
                    x(load)
                )?;
            }
            for latency in latencies.marks() {
                writeln!(
                    out,
                    r##"<path d="M{LEFT} {0:.1}H{RIGHT}" stroke="#ddd"/><text x="82" y="{0:.1}" dy="4" text-anchor="end">{latency}</text>"##,
                    y(latency)
                )?;
            }
            writeln!(
                out,
                r#"<text x="390" y="425" text-anchor="middle">offered load (share of link bandwidth)</text>"#
            )?;
            writeln!(
                out,
                r#"<text transform="translate(20 215) rotate(-90)" text-anchor="middle">latency (ns)</text>"#
            )?;
            for (row, (name, colour, figure)) in (0..).zip(LINES) {
                let points: Vec<_> = line(figure)
                    .map(|(load, latency)| format!("{:.1},{:.1}", x(load), y(latency)))
                    .collect();
                writeln!(
                    out,
                    r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
                    points.join(" ")
                )?;
                for (load, latency) in line(figure) {
                    writeln!(
                        out,
                        r#"<circle cx="{:.1}" cy="{:.1}" r="3" fill="{colour}"><title>{latency} ns at {load}</title></circle>"#,
                        x(load),
                        y(latency)
                    )?;
                }
                writeln!(
                    out,
                    r#"<path d="M102 {0}h20" stroke="{colour}" stroke-width="3"/><text x="128" y="{0}" dy="4">{name}</text>"#,
                    66 + 18 * row
                )?;
            }
            writeln!(out, "</svg>")
        })
    }
}

/// An axis from zero, marked at round numbers.
#[derive(Clone, Copy)]
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn up_to(values: impl Iterator<Item = f64>) -> Self {
        let most = values.reduce(f64::max).unwrap_or(1.0);
        let decade = 10_f64.powf((most / 8.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * decade)
            .into_iter()
            .find(|step| most / step <= 8.0)
            .unwrap_or(10.0 * decade);
        Self {
            step,
            steps: (most / step - 1e-9).ceil() as u32,
        }
    }

    fn end(self) -> f64 {
        self.step * f64::from(self.steps)
    }

    fn marks(self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(move |mark| (self.step * f64::from(mark) * 1e9).round() / 1e9)
    }
}
