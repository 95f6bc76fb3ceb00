//! The result table and its footer.

use std::time::Duration;

use flow_hardware::{Bandwidth, Collective};

use super::output::Output;
use super::wiring::Wiring;
use super::{Job, Place, setup};
use crate::degraded::BuiltIn;
use crate::description::FaultKind;

const FLOAT_BYTES: u64 = 4;
/// The message size that reaches half the bandwidth is this many bytes for each rank, up to a
/// limit.
const HALF_SPEED_BYTES_PER_RANK: f64 = 2e6;
const HALF_SPEED_BYTES_LIMIT: f64 = 1e8;
/// Corruption shows in messages of this size and more.
const CORRUPT_FROM_BYTES: u64 = 1 << 20;
/// The all-reduce of one B200 node was published as 741 GB/s at 4 GiB, and 839 at 8 GiB.
const B200_BELOW_8_GIB: f64 = 741.0 / 839.0;
/// How fast one rank copies to itself, in GB/s.
const LOCAL_COPY: f64 = 2500.0;

/// Prints the table, and gives the exit code unless the job hangs.
pub(super) fn print(job: &Job, wiring: &Wiring, out: &mut Output) -> Option<i32> {
    let limit = size_limit(job, out);
    out.print("#");
    out.print(format!("#{:>74}{:>31}", "out-of-place", "in-place"));
    out.print(format!(
        "#       size         count      type   redop    root{}",
        "     time   algbw   busbw #wrong".repeat(2)
    ));
    out.print(format!(
        "#        (B)    (elements){:26}{}",
        "",
        "     (us)  (GB/s)  (GB/s)       ".repeat(2)
    ));
    if let Some(place) = afflicted(job, FaultKind::Hang).or(afflicted(job, FaultKind::NodeLost)) {
        return hang(job, place, out);
    }

    let mut bench = Bench::new(job, wiring);
    for size in job.options.sizes(limit) {
        bench.print_row(size, out);
    }
    for place in &job.places {
        for device in 0..place.ranks {
            let identity = setup::identity(place.first_rank + device, bench.ranks, device);
            out.info(place, device, format_args!("{identity} - Destroy COMPLETE"));
        }
    }
    let failed = bench.failed_checks;
    let verdict = if failed == 0 { "OK" } else { "FAILED" };
    out.print(format!("# Out of bounds values : {failed} {verdict}"));
    let average = bench.busbw_sum / f64::from(bench.measurements.max(1));
    out.print(format!("# Avg bus bandwidth    : {average:.3} "));
    out.print("#");
    let collective = job.options.collective;
    out.print(format!("# Collective test concluded: {collective}_perf"));
    Some(i32::from(failed > 0))
}

fn afflicted<'a>(job: &'a Job, kind: FaultKind) -> Option<&'a Place<'a>> {
    let mut places = job.places.iter();
    places.find(|place| job.model.has(place.node, kind))
}

/// nccl-tests waits for ever, unless `-T` gave it a limit.
fn hang(job: &Job, place: &Place, out: &mut Output) -> Option<i32> {
    let seconds = Some(job.options.timeout_s).filter(|seconds| *seconds > 0)?;
    out.wait(Duration::from_secs(seconds.into()));
    let host = place.name();
    out.print(format!("{host}: Test timeout ({seconds}s) common.cu:319"));
    Some(4)
}

/// The largest size: the buffers to send, to receive and to compare with must fit in one GPU.
fn size_limit(job: &Job, out: &mut Output) -> u64 {
    let memory = |place: &Place| u64::from(place.node.hardware.gpus.memory_gib.get());
    let free = (job.places.iter().map(memory).min().unwrap_or(1) - 1) << 30;
    let limit = free / if job.options.checks > 0 { 3 } else { 2 };
    if limit < job.options.max_bytes {
        out.print("#");
        out.print(format!(
            "# Reducing maxBytes to {limit} due to memory limitation"
        ));
    }
    limit.min(job.options.max_bytes)
}

struct Bench<'a> {
    job: &'a Job<'a>,
    ranks: u32,
    bandwidth: Option<Bandwidth>,
    random: fastrand::Rng,
    corrupts: bool,
    failed_checks: u32,
    measurements: u32,
    busbw_sum: f64,
}

impl<'a> Bench<'a> {
    fn new(job: &'a Job<'a>, wiring: &Wiring) -> Self {
        // Host names hold the run's id, so only the nodes and the collective vary the seed.
        let nodes = job.places.iter().map(|place| place.node.index as u64);
        let seed = nodes
            .chain([job.options.collective as u64])
            .fold(job.model.seed, |seed, part| {
                fastrand::Rng::with_seed(seed ^ part).u64(..)
            });
        Self {
            job,
            ranks: job.ranks(),
            bandwidth: wiring.bandwidth(job).map(|bandwidth| Bandwidth {
                expected: bandwidth.expected * degradation(job),
                ..bandwidth
            }),
            random: fastrand::Rng::with_seed(seed),
            corrupts: afflicted(job, FaultKind::WrongResults).is_some(),
            failed_checks: 0,
            measurements: 0,
            busbw_sum: 0.0,
        }
    }

    fn print_row(&mut self, asked: u64, out: &mut Output) {
        use Collective::{AllReduce, Broadcast, Gather, Reduce, ReduceScatter, Scatter, Sendrecv};
        let collective = self.job.options.collective;
        let parts = match collective {
            AllReduce | Broadcast | Reduce | Sendrecv => 1,
            _ => u64::from(self.ranks),
        };
        let count = asked / FLOAT_BYTES / parts;
        let size = count * FLOAT_BYTES * parts;
        let redop = match collective {
            AllReduce | ReduceScatter | Reduce | Sendrecv => "sum",
            _ => "none",
        };
        let root = match collective {
            Broadcast | Reduce | Gather | Scatter => 0,
            _ => -1,
        };
        let checked = self.job.options.checks > 0;
        let works_in_place = !matches!(
            collective,
            Collective::Alltoall | Collective::Alltoallv | Sendrecv
        );
        let first = self.measure(size, checked, out);
        let second = self.measure(size, checked && works_in_place, out);
        out.print(format!(
            "{size:12}  {count:12}     float  {redop:>6}  {root:6}{first}{second}"
        ));
    }

    /// One half of a row.
    fn measure(&mut self, size: u64, checked: bool, out: &mut Output) -> String {
        let options = &self.job.options;
        #[expect(clippy::cast_precision_loss, reason = "sizes are far below 2^52")]
        let bytes = size as f64;
        let factor = options.collective.bus_factor(self.ranks);
        let noise = 1.0 + self.job.model.noise * (2.0 * self.random.f64() - 1.0);
        let rate = self.bandwidth.map_or(LOCAL_COPY, |bandwidth| {
            (bandwidth.expected * noise).min(bandwidth.ceiling) / factor
        });
        let is_one_b200 =
            matches!(&self.job.places[..], [only] if only.node.hardware.gpus.accelerator == "b200");
        let is_early = is_one_b200 && options.collective == Collective::AllReduce && size < 8 << 30;
        let rate = if is_early {
            rate * B200_BELOW_8_GIB
        } else {
            rate
        };
        let overhead = HALF_SPEED_BYTES_PER_RANK * f64::from(self.ranks);
        let seconds = (bytes + overhead.min(HALF_SPEED_BYTES_LIMIT)) / (rate * 1e9);
        let rounds = [options.warmup_iters, options.iters, options.checks].map(f64::from);
        let spent = Duration::try_from_secs_f64(seconds * rounds.iter().sum::<f64>());
        out.wait(spent.unwrap_or(Duration::MAX));

        let algbw = bytes / seconds / 1e9;
        let busbw = algbw * factor;
        self.measurements += 1;
        self.busbw_sum += busbw;
        let wrong = if !checked {
            "N/A".to_owned()
        } else if self.corrupts && size >= CORRUPT_FROM_BYTES.min(options.max_bytes / 2) {
            self.failed_checks += 1;
            self.random.u32(1..4096).to_string()
        } else {
            "0".to_owned()
        };
        let micros = seconds * 1e6;
        let decimals = match micros {
            ..100.0 => 2,
            ..10_000.0 => 1,
            _ => 0,
        };
        format!("  {micros:7.decimals$}  {algbw:6.2}  {busbw:6.2}  {wrong:>5}")
    }
}

/// The share of the job's bandwidth that remains after `degraded` faults. The slowest node decides
/// it.
fn degradation(job: &Job) -> f64 {
    let metric = if job.places.len() == 1 {
        BuiltIn::ALL_REDUCE_BUSBW
    } else {
        BuiltIn::NCCL_BUSBW
    };
    let nodes = job.places.iter().map(|place| (place.node, None));
    job.model.worst_degradation(metric, nodes)
}
