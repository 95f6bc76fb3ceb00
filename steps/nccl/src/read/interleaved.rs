//! Separates the lines of runs that wrote to one log at the same time.
//!
//! A run that has no footer when the next header comes may have hung, or may still be running.
//! It stays open, and each later line goes to the open run that it fits: by its label where a
//! launcher gave one, else by its host, or by its place in what nccl-tests prints. A run has hung
//! only if no footer is left for it.

use std::cmp::Reverse;
use std::mem;

use super::prefix::{self, Label};
use super::report::{ReportLine, Stage};
use super::row::RowReader;
use super::text::TextReader;
use crate::facts::{Facts, Line};

/// With more runs open than this, the oldest is ended.
const MOST_OPEN: usize = 4096;

pub(super) struct Runs<'a> {
    found: &'a mut dyn FnMut(Facts),
    /// In the order in which they began. There is always one.
    open: Vec<OpenRun>,
    /// The position of the run that took the last line of nccl-tests' own.
    current: usize,
    /// Whether the log has said that the hardware model wrote it.
    simulated: bool,
}

struct OpenRun {
    reader: Box<TextReader>,
    /// The last line of nccl-tests' own that it took while others were open.
    written: u64,
}

/// A line that nccl-tests prints at a fixed place in its output.
enum Step<'a> {
    Opens(Stage),
    Rank(u32, &'a str),
    Row(u64),
    Bounds,
    Average,
}

impl<'a> Step<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let text = prefix::strip(line);
        if RowReader::starts_row(text) {
            return Some(Self::Row(text.split([' ', '\t']).next()?.parse().ok()?));
        }
        match ReportLine::of(text)? {
            ReportLine::Rank(rank) => Some(Self::Rank(rank.number, rank.host)),
            ReportLine::Bounds { .. } => Some(Self::Bounds),
            ReportLine::Average { .. } => Some(Self::Average),
            report => report.opens().map(Self::Opens),
        }
    }

    /// How closely this step follows what `run` has printed: the higher, the closer. `None` if it
    /// cannot come next there.
    fn fit(&self, run: &TextReader) -> Option<(u64, Stage, u32)> {
        let last_size = run.facts.table.last_size;
        let progress = last_size.map_or(0, |size| size.saturating_add(1));
        let (ranks, last_host) = run.facts.placement.next_listed();
        let closeness = match *self {
            _ if !run.is_running() => None,
            Self::Average if run.stage == Stage::Footer => Some(u64::MAX),
            _ if run.stage == Stage::Footer => None,
            Self::Opens(stage) => (run.stage < stage).then_some(0),
            Self::Rank(number, host) => (number >= ranks).then(|| {
                let signs = [
                    number == ranks,
                    run.stage < Stage::Header,
                    last_host == Some(host),
                ];
                signs
                    .into_iter()
                    .fold(0, |sum, sign| 2 * sum + u64::from(sign))
            }),
            Self::Row(size) => (last_size < Some(size)).then_some(progress),
            Self::Bounds | Self::Average if run.has_its_last_row() => Some(u64::MAX),
            Self::Bounds | Self::Average => Some(progress),
        };
        Some((closeness?, run.stage, ranks))
    }

    /// Whether this step is what `run` would print next if it were the only one.
    fn continues(&self, run: &TextReader) -> bool {
        /// No usual factor between two sizes (`-f`) is larger.
        const LARGEST_FACTOR: u64 = 16;
        let is_near = match (self, run.facts.table.last_size) {
            (Self::Row(_), None) => run.stage >= Stage::Header,
            (Self::Row(size), Some(last)) => last == 0 || size / LARGEST_FACTOR <= last,
            (Self::Bounds, _) => run.has_its_last_row(),
            (Self::Average, _) => run.stage == Stage::Footer || run.has_its_last_row(),
            (Self::Opens(Stage::Header), _) => run.facts.placement.size_line.is_some(),
            (Self::Opens(_), _) => true,
            (Self::Rank(number, _), _) => {
                run.stage == Stage::Devices && *number == run.facts.placement.next_listed().0
            }
        };
        is_near && self.fit(run).is_some()
    }
}

impl OpenRun {
    fn new() -> Self {
        Self {
            reader: Box::new(TextReader::new()),
            written: 0,
        }
    }
}

impl<'a> Runs<'a> {
    pub(super) fn new(found: &'a mut dyn FnMut(Facts)) -> Self {
        Self {
            found,
            open: vec![OpenRun::new()],
            current: 0,
            simulated: false,
        }
    }

    pub(super) fn finish(mut self) {
        self.end(|_, _| true);
    }

    #[inline]
    pub(super) fn read(&mut self, line: Line<'_>) {
        if let [only] = &mut self.open[..]
            && only.reader.read(line, true)
        {
            if !only.reader.ended.is_empty() {
                let ended = mem::take(&mut only.reader.ended);
                self.hand_over(ended);
            }
        } else {
            self.read_among_several(line);
        }
    }

    #[cold]
    fn read_among_several(&mut self, line: Line<'_>) {
        let label = Label::of(line.text);
        let at = match Step::of(line.text) {
            Some(step) => {
                let Some(owner) = self.owner_of_step(&step, label) else {
                    return;
                };
                self.current = owner;
                self.open[self.current].written = line.number;
                self.current
            }
            None => self.owner_of_message(line.text, label),
        };
        let reader = &mut self.open[at].reader;
        reader.read(line, false);
        let ended = mem::take(&mut reader.ended);
        self.hand_over(ended);
    }

    /// The positions of the open runs with this label, the newest first.
    fn labelled(&self, label: Label) -> Vec<usize> {
        let positions = (0..self.open.len()).rev();
        positions
            .filter(|at| self.open[*at].reader.label == label)
            .collect()
    }

    /// The run that a line belongs to. `None` for a rank that fits none: added to a run, it would
    /// look like a test without MPI.
    fn owner_of_step(&mut self, step: &Step<'_>, label: Label) -> Option<usize> {
        let mut rivals = self.labelled(label);
        // What looks like a label may change from line to line, as a line number does.
        if rivals.is_empty() {
            rivals.push(self.current);
        }
        let run = |at: usize| &self.open[at];
        let newest = rivals[0];
        // Until lines are seen to alternate, assume that the older runs have stopped.
        if !run(newest).reader.facts.interleaved && step.continues(&run(newest).reader) {
            return Some(newest);
        }
        // Of alternating runs that fit equally well, the one that has waited longest is next.
        let alternate = run(newest).reader.facts.interleaved;
        let fitting = rivals.iter().filter_map(|at| {
            let waited = alternate.then(|| Reverse(run(*at).written));
            Some((step.fit(&run(*at).reader)?, waited, *at))
        });
        Some(match (fitting.max(), step) {
            (Some((.., best)), _) => {
                if best != newest {
                    self.open[best].reader.facts.interleaved = true;
                    self.open[newest].reader.facts.interleaved = true;
                }
                best
            }
            (None, Step::Opens(Stage::Header)) if run(newest).reader.stage == Stage::Header => {
                newest
            }
            (None, Step::Opens(_)) => self.begin(label),
            (None, Step::Rank(..)) if rivals.len() > 1 => return None,
            (None, _) => rivals
                .into_iter()
                .find(|at| run(*at).reader.is_running())
                .unwrap_or(newest),
        })
    }

    /// The run that a line of NCCL's, of a failing test or of a launcher belongs to.
    fn owner_of_message(&self, text: &str, label: Label) -> usize {
        let labelled = self.labelled(label);
        let knows = |host, at: &usize| self.open[*at].reader.facts.placement.knows(host);
        let by_host = match self.open[0].reader.speaker(text) {
            Some(host) if labelled.is_empty() => (0..self.open.len()).rfind(|at| knows(host, at)),
            Some(host) => labelled.iter().copied().find(|at| knows(host, at)),
            None => None,
        };
        let by_label = labelled
            .first()
            .filter(|_| !labelled.contains(&self.current));
        by_host.or(by_label.copied()).unwrap_or(self.current)
    }

    /// Opens a run, and gives its position.
    fn begin(&mut self, label: Label) -> usize {
        let is_full = self.open.len() == MOST_OPEN;
        self.end(|at, run| (run.label == label && !run.is_running()) || (is_full && at == 0));
        let mut new = OpenRun::new();
        new.reader.label = label;
        // No test stops before it has printed `# Using devices`, so that one is still running.
        for run in self.open.iter_mut().map(|run| &mut run.reader) {
            if run.label == label && run.stage < Stage::Devices {
                run.facts.interleaved = true;
                new.reader.facts.interleaved = true;
            }
        }
        self.open.push(new);
        self.open.len() - 1
    }

    fn end(&mut self, is_over: impl Fn(usize, &TextReader) -> bool) {
        let over: Vec<usize> = (0..self.open.len())
            .filter(|at| is_over(*at, &self.open[*at].reader))
            .collect();
        if !over.is_empty() {
            self.mark_ranks_without_mpi();
        }
        for (removed, at) in over.into_iter().enumerate() {
            let mut reader = self.open.remove(at - removed).reader;
            reader.end_run();
            self.hand_over(reader.ended);
        }
    }

    /// Built without MPI, each rank of one job runs a test of its own, all at the same time.
    fn mark_ranks_without_mpi(&mut self) {
        for at in 1..self.open.len() {
            let (earlier, later) = self.open.split_at_mut(at);
            let (earlier, later) = (&earlier[at - 1], &mut later[0].reader);
            let hosts =
                (earlier.reader.facts.placement.only_host()).zip(later.facts.placement.only_host());
            let one_job = earlier.reader.label == later.label || !later.label.names_a_place;
            if one_job
                && earlier.written > later.facts.first_line
                && hosts.is_some_and(|(one, other)| one != other)
            {
                let placement = &mut later.facts.placement;
                placement.repeated_rank.clone_from(&placement.size_line);
            }
        }
    }

    fn hand_over(&mut self, ended: Vec<Facts>) {
        for mut facts in ended {
            self.simulated |= facts.simulated;
            facts.simulated = self.simulated;
            (self.found)(facts);
        }
    }
}
