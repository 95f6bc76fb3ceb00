//! The command line of nccl-tests.

use std::iter;

use flow_hardware::Collective;

/// Flags that take a value and change nothing that the model prints.
const IGNORED: [&str; 26] = [
    "-m",
    "--agg_iters",
    "-p",
    "--parallel_init",
    "-o",
    "--op",
    "-d",
    "--datatype",
    "-r",
    "--root",
    "-z",
    "--blocking",
    "-y",
    "--stream_null",
    "-G",
    "--cudagraph",
    "-C",
    "--report_cputime",
    "-a",
    "--average",
    "-R",
    "--local_register",
    "-N",
    "--run_cycles",
    "-x",
    "--cta_policy",
];
/// A table longer than this would take a real cluster days.
const MOST_ROWS: usize = 100_000;

/// What a program prints, and its exit code, when it does not get as far as a test.
pub(super) struct Refusal {
    pub(super) text: String,
    pub(super) code: i32,
}

pub(super) struct Options {
    pub(super) collective: Collective,
    pub(super) threads: u32,
    pub(super) gpus: u32,
    pub(super) min_bytes: u64,
    pub(super) max_bytes: u64,
    pub(super) step_bytes: u64,
    pub(super) step_factor: u32,
    pub(super) warmup_iters: u32,
    pub(super) iters: u32,
    pub(super) checks: u32,
    pub(super) timeout_s: u32,
}

impl Options {
    pub(super) fn parse(argv: &[String]) -> Result<Self, Refusal> {
        let mut words = argv.iter().map(String::as_str);
        let Some(collective) = words.find_map(Collective::of_program) else {
            let program = argv.first().map_or("", String::as_str);
            return Err(Refusal {
                text: format!("{program}: No such file or directory"),
                code: 127,
            });
        };
        let mut options = Self::defaults(collective);
        while let Some(word) = words.next() {
            let (flag, attached) = split_flag(word);
            if flag.starts_with('-') {
                let value = attached.or_else(|| words.next());
                options.set(flag, value.ok_or_else(|| usage(collective))?)?;
            }
        }
        if options.min_bytes > options.max_bytes {
            return Err(Refusal {
                text: format!(
                    "invalid sizes for 'minbytes' and 'maxbytes': {} > {}",
                    options.min_bytes, options.max_bytes
                ),
                code: 255,
            });
        }
        Ok(options)
    }

    fn defaults(collective: Collective) -> Self {
        Self {
            collective,
            threads: 1,
            gpus: 1,
            min_bytes: 32 << 20,
            max_bytes: 32 << 20,
            step_bytes: 1 << 20,
            step_factor: 1,
            warmup_iters: 5,
            iters: 20,
            checks: 1,
            timeout_s: 0,
        }
    }

    fn set(&mut self, flag: &str, value: &str) -> Result<(), Refusal> {
        // Like `strtol`, which nccl-tests does not check.
        let number = value.parse().unwrap_or(0);
        match flag {
            "-b" | "--minbytes" => self.min_bytes = size(value, "minbytes")?,
            "-e" | "--maxbytes" => self.max_bytes = size(value, "maxbytes")?,
            "-i" | "--stepbytes" => self.step_bytes = size(value, "stepBytes")?,
            "-f" | "--stepfactor" => self.step_factor = number,
            "-t" | "--nthreads" => self.threads = number,
            "-g" | "--ngpus" => self.gpus = number,
            "-w" | "--warmup_iters" => self.warmup_iters = number,
            "-n" | "--iters" => self.iters = number,
            "-c" | "--check" => self.checks = number,
            "-T" | "--timeout" => self.timeout_s = number,
            _ if IGNORED.contains(&flag) => {}
            _ => return Err(usage(self.collective)),
        }
        Ok(())
    }

    pub(super) fn gpus_per_process(&self) -> u32 {
        self.threads.saturating_mul(self.gpus).max(1)
    }

    /// The sizes of the table's rows, up to `limit`.
    pub(super) fn sizes(&self, limit: u64) -> impl Iterator<Item = u64> {
        let next = move |size: &u64| match self.step_factor {
            0 | 1 => size.checked_add(self.step_bytes),
            factor => size.checked_mul(factor.into()),
        };
        iter::successors(Some(self.min_bytes), next)
            .take_while(move |size| *size <= limit)
            .take(MOST_ROWS)
    }
}

/// Splits `--iters=5` and `-n5` into the flag and its value.
fn split_flag(word: &str) -> (&str, Option<&str>) {
    let parts = if word.starts_with("--") {
        word.split_once('=')
    } else {
        word.split_at_checked(2)
            .filter(|(_, rest)| !rest.is_empty())
    };
    parts.map_or((word, None), |(flag, value)| (flag, Some(value)))
}

fn size(text: &str, name: &str) -> Result<u64, Refusal> {
    let digits = text.find(|c: char| !c.is_ascii_digit());
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let scale = match unit.chars().next() {
        None => Some(1),
        Some('K' | 'k') => Some(1 << 10),
        Some('M' | 'm') => Some(1 << 20),
        Some('G' | 'g') => Some(1 << 30),
        Some(_) => None,
    };
    let bytes = number.parse::<u64>().ok().zip(scale);
    bytes
        .and_then(|(number, scale)| number.checked_mul(scale))
        .ok_or_else(|| Refusal {
            text: format!("invalid size specified for '{name}'"),
            code: 255,
        })
}

/// nccl-tests answers an unknown flag with its usage, and exit code 0.
fn usage(collective: Collective) -> Refusal {
    Refusal {
        text: format!(
            "invalid option '?'\nUSAGE: {collective}_perf \n\t[-t,--nthreads <num threads>] \n\
             \t[-g,--ngpus <gpus per thread>] \n\t[-h,--help]"
        ),
        code: 0,
    }
}
