//! `flow nccl`.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anstyle::Style;
use flow_engine::text::{count, printable};
use flow_engine::{Diagnostic, Exit, Problem, Registry, Source, Status};
use flow_hardware::{Hardware, LookupError};
use flow_nccl::{Criteria, Report, Run, Verify, Wanted};

use crate::embedded;
use crate::failure::Failure;
use crate::global::{Format, Global, print};
use crate::render::{FAINT, HEADING, Table, paint, style_of};

/// Of a log with more runs than this, text shows the worst. JSON has them all.
const SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The output of nccl-tests, as text or JSON, plain or gzipped; `-` reads standard input
    log: PathBuf,
    /// What must have carried the data between hosts
    #[arg(long, value_enum)]
    transport: Option<Transport>,
    /// The nodes' type, such as p5.48xlarge, or a file that describes it: gives the expected
    /// bandwidth and the ceiling
    #[arg(long, value_name = "TYPE")]
    hardware: Option<String>,
    /// The lowest bus bandwidth that passes, both in place and out of place
    #[arg(long, value_name = "GB/s", value_parser = floor, allow_negative_numbers = true)]
    min_busbw: Option<f64>,
    /// Expect this bus bandwidth in place of the hardware's; its ceiling still holds
    #[arg(long, value_name = "GB/s", value_parser = above_zero, allow_negative_numbers = true)]
    expected_busbw: Option<f64>,
    /// Exit with 1 on a warning
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Transport {
    /// A network other than TCP sockets, with NVLink between hosts unused
    Net,
    /// NVLink SHARP between hosts, with the network unused
    Nvls,
}

fn floor(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number of GB/s, such as 40")
}

fn above_zero(text: &str) -> Result<f64, &'static str> {
    Some(floor(text)?)
        .filter(|number| *number > 0.0)
        .ok_or("it must be above 0")
}

pub(crate) fn register(registry: &mut Registry) {
    registry.add(Verify);
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let limits = Criteria {
        transport: args.transport.map(|transport| match transport {
            Transport::Net => Wanted::Net,
            Transport::Nvls => Wanted::Nvls,
        }),
        hardware: args.hardware.as_deref().map(hardware).transpose()?,
        min_busbw: args.min_busbw,
        expected_busbw: args.expected_busbw,
        ..Criteria::default()
    };
    let report = flow_nccl::judge(open(&args.log)?, &limits);
    match global.format {
        Format::Text => print(&text(&report))?,
        Format::Json => stream_json(&report)?,
    }
    Ok(match report.status {
        Status::Warn if args.strict => Exit::Fail,
        status => status.into(),
    })
}

fn hardware(name: &str) -> Result<Hardware, Failure> {
    let path = Path::new(name);
    let names_a_file = path.extension().is_some_and(|kind| {
        ["yaml", "yml", "toml"]
            .iter()
            .any(|known| kind.eq_ignore_ascii_case(known))
    });
    if names_a_file {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        return Ok(Hardware::read(&name, &Source::read(path)?)?);
    }
    flow_hardware::find(&embedded::behind("."), name).map_err(|error| {
        let message = error.to_string();
        match error {
            LookupError::Unknown { hint, .. } => Diagnostic::new(message).with_hint(hint).into(),
            LookupError::Invalid(mistakes) => mistakes.into(),
        }
    })
}

fn open(path: &Path) -> Result<Box<dyn Read>, Diagnostic> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = if path.is_dir() {
        Err(ErrorKind::IsADirectory.into())
    } else {
        File::open(path)
    };
    let file =
        file.map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", path.display())))?;
    Ok(Box::new(file))
}

/// The report on thousands of runs would double the memory used if it were made as one string.
fn stream_json(report: &Report) -> Result<(), Problem> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut out, report).map_err(io::Error::from);
    match written
        .and_then(|()| writeln!(out))
        .and_then(|()| out.flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Problem::error(
            "output_failed",
            format!("cannot write the result: {error}"),
        )),
        _ => Ok(()),
    }
}

fn text(report: &Report) -> String {
    let mut runs: Vec<&Run> = report.runs.iter().collect();
    if runs.len() > SHOWN {
        runs.sort_by_key(|run| std::cmp::Reverse(run.status));
        runs.truncate(SHOWN);
    }
    let mut text: String = runs.iter().map(|run| describe(run)).collect();
    let total = report.runs.len() + usize::try_from(report.runs_left_out).unwrap_or(0);
    if total > runs.len() {
        let _ = writeln!(
            text,
            "and {}, none worse than these\n",
            count(total - runs.len(), "more run")
        );
    }
    let worst = runs.iter().find(|run| run.status == report.status);
    let cause = worst
        .and_then(|run| run.findings.first())
        .map(|concern| concern.summary.clone());
    let summary = match (&report.error, cause, &runs[..]) {
        (Some(error), ..) => error.clone(),
        (None, Some(cause), _) => cause,
        (None, None, [only]) => only.summary(),
        (None, None, _) => count(total, "run"),
    };
    let simulated = if report.simulated { "SIMULATED " } else { "" };
    let _ = writeln!(
        text,
        "{simulated}{}: {}",
        paint(style_of(report.status), report.status.name()),
        printable(&summary)
    );
    text
}

fn describe(run: &Run) -> String {
    let mut text = format!("{}\n", paint(HEADING, &run.summary()));
    let mut facts = vec![
        format!("lines {} to {}", run.first_line, run.last_line),
        count(usize::try_from(run.rows).unwrap_or(usize::MAX), "row"),
        format!("transport {}", run.transport),
    ];
    facts.extend(
        run.expected_busbw
            .map(|expected| format!("expected {expected} GB/s")),
    );
    facts.extend(
        run.ceiling_busbw
            .map(|ceiling| format!("ceiling {ceiling} GB/s")),
    );
    let _ = writeln!(text, "  {}\n", facts.join(", "));

    let plain = Style::new();
    let mut checks = Table::indented();
    for check in &run.checks {
        let cells = [
            (plain, check.name.as_str()),
            (plain, &check.measured()),
            (plain, &check.limit()),
            (style_of(check.status), check.status.name()),
        ];
        checks.styled_row(cells);
    }
    let mut evidence = Table::indented();
    for line in &run.evidence {
        evidence.styled_row([
            (FAINT, format!("line {}", line.line).as_str()),
            (FAINT, line.shows),
            (plain, &line.text),
        ]);
    }
    let mut remarks = String::new();
    for concern in &run.findings {
        let status = paint(style_of(concern.status), concern.status.name());
        let _ = writeln!(
            remarks,
            "  {status}: {}\n    fix: {}",
            printable(&concern.message()),
            concern.fix
        );
    }
    for note in &run.notes {
        let _ = writeln!(remarks, "  note: {}", printable(note));
    }
    for section in [checks.to_string(), evidence.to_string(), remarks] {
        if !section.is_empty() {
            let _ = writeln!(text, "{section}");
        }
    }
    text
}
