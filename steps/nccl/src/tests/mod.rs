//! Verdicts on synthetic logs, for the cases of which no whole log is public. Their lines follow
//! the formats in the sources of NCCL and nccl-tests; their numbers were never measured.

mod bandwidth;
mod causes;
mod failures;
mod interleaved;
mod launches;
mod reading;
mod sockets;
mod sustained;
mod transports;

use std::fmt::Write;

use flow_engine::{Files, Status};
use flow_hardware::Collective;

use crate::{Criteria, Run, Wanted, judge};

const GB200: &str = "p6e-gb200.36xlarge";
const EFA: &[&str] = &[
    "NET/OFI Selected provider is efa, fabric is efa-direct (found 4 nics)",
    "Using network Libfabric",
];
const IB: &[&str] = &[
    "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [2]mlx5_2:1/IB [3]mlx5_3:1/IB [RO]; OOB eth0:10.0.0.1<0>",
    "Using network IB",
];

/// A synthetic log. The default is a healthy all-reduce on two GB200 nodes over EFA.
#[derive(Clone, Copy)]
struct Log {
    collective: Collective,
    hosts: u32,
    gpus: u32,
    gpu: &'static str,
    /// What each host says as it starts.
    start: &'static [&'static str],
    via: &'static str,
    /// NCCL's `nNodes` under MNNVL. Without it, each host is a node.
    domains: Option<u32>,
    peak: f64,
    /// The table ends at 2 to this power.
    last_size: u32,
}

const NET: Log = Log {
    collective: Collective::AllReduce,
    hosts: 2,
    gpus: 4,
    gpu: "NVIDIA GB200",
    start: EFA,
    via: "[send] via NET/Libfabric/0/GDRDMA",
    domains: None,
    peak: 328.0,
    last_size: 34,
};

const NVLS: Log = Log {
    start: &["Using network Socket", "NVLS comm 0x1 headRank 0 nHeads 8"],
    via: "via P2P/MNNVL",
    domains: Some(1),
    peak: 841.0,
    ..NET
};

/// Two healthy H100 nodes on InfiniBand.
const H100: Log = Log {
    gpus: 8,
    gpu: "NVIDIA H100 80GB HBM3",
    start: &[
        "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [2]mlx5_2:1/IB [3]mlx5_3:1/IB \
         [4]mlx5_4:1/IB [5]mlx5_5:1/IB [6]mlx5_6:1/IB [7]mlx5_7:1/IB [RO]; OOB eth0:10.0.0.1<0>",
    ],
    via: "[send] via NET/IB/0/GDRDMA",
    peak: 478.0,
    ..NET
};

const ECHO: &str = "n0: Test NCCL failure common.cu:401 'remote process exited or there was a network error / '\n .. n0 pid 7: Test failure common.cu:519\n";

impl Log {
    /// The run as far as the names of its columns.
    fn beginning(&self) -> String {
        let log = self.text();
        log[..log.find("     1048576").unwrap()].to_owned()
    }

    /// The run with a line that names its collective.
    fn named(&self) -> String {
        let name = self.collective;
        format!("# Collective test starting: {name}_perf\n{}", self.text())
    }

    fn text(&self) -> String {
        let Self {
            hosts,
            gpus,
            gpu,
            via,
            ..
        } = *self;
        let ranks = hosts * gpus;
        let mut log = String::from(
            "# nThread 1 nGpus 1 minBytes 1048576 maxBytes 17179869184 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n",
        );
        for rank in 0..ranks {
            let (host, device) = (rank / gpus, rank % gpus);
            writeln!(
                log,
                "#  Rank {rank:2} Group  0 Pid 7 on n{host} device  {device} [0000:04:00] {gpu}"
            )
            .unwrap();
        }
        let (nodes, mnnvl) = (
            self.domains.unwrap_or(hosts),
            u8::from(self.domains.is_some()),
        );
        for host in 0..hosts {
            let (rank, peer) = (host * gpus, (host + 1) % hosts * gpus);
            let comm = format!(
                "comm 0x1 rank {rank} nRanks {ranks} nNodes {nodes} localRanks {} localRank 0 MNNVL {mnnvl}",
                ranks / nodes
            );
            let channel = format!("Channel 00/0 : {rank}[0] -> {peer}[0] {via}");
            for message in
                self.start
                    .iter()
                    .copied()
                    .chain([&*comm, &channel, "Connected all rings"])
            {
                writeln!(log, "n{host}:7:9 [0] NCCL INFO {message}").unwrap();
            }
        }
        log.push_str("#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n");
        for power in 20..=self.last_size {
            log.push_str(&self.row(power));
        }
        log + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 100.5 \n#\n"
    }

    fn row(&self, power: u32) -> String {
        let ranks = self.hosts * self.gpus;
        let size = 1_u64 << power;
        let (parts, redop) = match self.collective {
            Collective::AllReduce | Collective::Sendrecv => (1, "sum"),
            Collective::ReduceScatter => (ranks, "sum"),
            _ => (ranks, "none"),
        };
        let busbw = self.peak * 0.99_f64.powf(f64::from(self.last_size - power));
        let half = format!(
            "1234.5  {:.2}  {busbw:.2}",
            busbw / self.collective.bus_factor(ranks)
        );
        let in_place = if self.collective == Collective::Alltoall {
            "N/A"
        } else {
            "0"
        };
        format!(
            "{size:12}  {}  float  {redop}  -1  {half}  0  {half}  {in_place}\n",
            size / 4 / u64::from(parts)
        )
    }

    fn without(&self, mark: &str) -> String {
        self.text()
            .split_inclusive('\n')
            .filter(|line| !line.contains(mark))
            .collect()
    }
}

fn limits(transport: Option<Wanted>, hardware: Option<&str>) -> Criteria {
    let files = Files::new(
        Some(concat!(env!("CARGO_MANIFEST_DIR"), "/../../workflows").into()),
        &[],
    );
    Criteria {
        transport,
        hardware: hardware.map(|name| flow_hardware::find(&files, name).unwrap()),
        ..Criteria::default()
    }
}

fn net() -> Criteria {
    limits(Some(Wanted::Net), Some(GB200))
}

fn h100() -> Criteria {
    limits(None, Some("hgx-h100-ib"))
}

fn nvls() -> Criteria {
    limits(Some(Wanted::Nvls), Some(GB200))
}

/// The only run of `log`. Whatever the verdict, each line that it cites must be in the log.
#[track_caller]
fn run(log: &str, limits: &Criteria) -> Run {
    let mut report = judge(log.as_bytes(), limits);
    assert_eq!(report.runs.len(), 1, "{report:#?}");
    let run = report.runs.remove(0);
    let lines: Vec<&str> = log.lines().collect();
    for evidence in &run.evidence {
        let line = lines[usize::try_from(evidence.line).unwrap() - 1];
        let text = evidence.text.trim_end_matches('…');
        assert!(line.contains(text), "{evidence:?} is not {line:?}");
    }
    assert!(
        run.findings.iter().all(|concern| !concern.lines.is_empty()),
        "{run:#?}"
    );
    run
}

/// `pass`, or the status and reason of the worst concern, such as `fail socket_fallback`.
#[track_caller]
fn verdict(log: &str, limits: &Criteria) -> String {
    verdict_of(&run(log, limits))
}

fn verdict_of(run: &Run) -> String {
    match run.findings.first() {
        Some(concern) if concern.status == run.status => {
            format!("{} {}", run.status, concern.reason)
        }
        None if run.status == Status::Pass => "pass".to_owned(),
        _ => panic!("the status has no reason: {run:#?}"),
    }
}
