//! Reads runs that follow one another, and hands each line to the code that reads its kind.

use std::mem;

use indexmap::IndexMap;
use memchr::memmem::Finder;
use rustc_hash::FxBuildHasher;

use super::info;
use super::prefix::{self, Label};
use super::report::{Rank, ReportLine, Stage};
use super::row::{self, RowReader};
use crate::facts::{Citation, Facts, HostId, Line, RankPlace, Row, launcher, note};

const MARKER: &str = "NCCL ";
const MARKER_AND_LEVEL: usize = "NCCL INFO ".len();
/// How many lines a warning that was wrapped when it was pasted may take.
const WARNING_LINES: u64 = 3;
/// Criteria on the cache of line prefixes. With timestamps, every prefix is different.
const MOST_HEADS: usize = 28_000;
const LONGEST_HEAD: usize = 200;

struct Warning {
    host: HostId,
    citation: Citation,
    text: String,
}

pub(super) struct TextReader {
    /// The runs that have ended, until the caller takes them.
    pub(super) ended: Vec<Facts>,
    marker: Finder<'static>,
    failure: Finder<'static>,
    pub(super) facts: Facts,
    pub(super) stage: Stage,
    /// What stands before the first line of the run's header.
    pub(super) label: Label,
    /// The size at which the run's table is to end.
    max_bytes: Option<u64>,
    rows: RowReader,
    /// The last warning, while its text may still go on.
    warning: Option<Warning>,
    /// Each prefix seen before a message, and the host and device it names. Ranks repeat theirs.
    /// This map's table is small enough to stay in the processor's cache with thousands of ranks.
    heads: IndexMap<Box<str>, RankPlace, FxBuildHasher>,
}

impl TextReader {
    pub(super) fn new() -> Self {
        Self {
            ended: Vec::new(),
            marker: Finder::new(MARKER),
            failure: Finder::new("Test "),
            facts: Facts::default(),
            stage: Stage::Nothing,
            label: Label::default(),
            max_bytes: None,
            rows: RowReader::default(),
            warning: None,
            heads: IndexMap::default(),
        }
    }

    /// Whether more of this run's table may still come.
    pub(super) fn is_running(&self) -> bool {
        self.facts.footer.is_none() && self.facts.troubles.failure.is_none()
    }

    /// Whether the table has reached its last size, allowing for a collective's rounding.
    pub(super) fn has_its_last_row(&self) -> bool {
        let last_size = self.facts.table.last_size;
        last_size.is_some_and(|size| size > self.max_bytes.unwrap_or(0) / 4 * 3)
    }

    /// Reads `line` and returns true. Returns false instead if this run is the only open one
    /// (`alone`) and the line begins another run that may overlap with it.
    pub(super) fn read(&mut self, line: Line<'_>, alone: bool) -> bool {
        let Some(mut at) = self.find_message(line.text) else {
            return self.read_plain(line, alone);
        };
        self.end_warning();
        // A launcher that forwards output in blocks can join several messages in one line.
        let (mut rest, mut first) = (line.text, true);
        loop {
            let (head, tail) = rest.split_at(at);
            let (level, body) = tail.split_at(MARKER_AND_LEVEL);
            let seat = self.read_origin(line, head, first);
            let next = self.find_message(body);
            let message = &body[..next.unwrap_or(body.len())];
            self.facts.saw(line);
            if level.ends_with("INFO ") {
                info::read(&mut self.facts, line, seat, message);
            } else {
                self.read_warning(line, seat, head, message);
            }
            let Some(next) = next else { return true };
            (rest, at, first) = (body, next, false);
        }
    }

    /// The host on which NCCL or a failing test printed `text`.
    pub(super) fn speaker<'t>(&self, text: &'t str) -> Option<&'t str> {
        match self.find_message(text) {
            Some(at) => prefix::origin(&text[..at]).map(|origin| origin.host),
            None => find_failure(text).map(|(_, host)| host),
        }
    }

    fn find_message(&self, text: &str) -> Option<usize> {
        let mut from = 0;
        loop {
            let at = from + self.marker.find(&text.as_bytes()[from..])?;
            from = at + MARKER.len();
            if let Some(b"INFO " | b"WARN ") = text.as_bytes()[from..].first_chunk() {
                return Some(at);
            }
        }
    }

    /// Reads what stands before a message: where it comes from, and any piece of a row.
    fn read_origin(&mut self, line: Line<'_>, head: &str, starts_line: bool) -> RankPlace {
        if let Some(seat) = self.heads.get(head) {
            return *seat;
        }
        let Some(origin) = prefix::origin(head) else {
            return RankPlace::default();
        };
        let mut host = origin.host;
        let piece = prefix::strip(origin.before);
        let is_alone = starts_line && piece.is_empty();
        if !is_alone {
            let in_row = starts_line && piece.starts_with(|c: char| c.is_ascii_digit());
            let field = match self.facts.placement.known_suffix(host) {
                Some(name) => host.len() - name,
                None if in_row && !piece.ends_with([':', ']']) => row::field_length(host),
                // Nothing tells where the earlier message ends and the name begins.
                None if !starts_line => return RankPlace::default(),
                None => 0,
            };
            let piece = format!("{piece}{}", &host[..field]);
            if in_row {
                self.read_row(line, &piece, true);
            } else if starts_line && let Some(report) = ReportLine::of(&piece) {
                self.read_report(line, &report);
            }
            host = &host[field..];
        }
        let seat = RankPlace {
            host: self.facts.placement.speaker(host),
            device: origin.device,
        };
        if is_alone && head.len() <= LONGEST_HEAD && self.heads.len() < MOST_HEADS {
            self.heads.insert(head.into(), seat);
        }
        seat
    }

    fn read_warning(&mut self, line: Line<'_>, seat: RankPlace, head: &str, message: &str) {
        self.end_warning();
        if let Some(message) = message.strip_prefix("NET/") {
            info::network(&mut self.facts, line, seat, message);
        }
        // `Cuda failure 1` says little, and that it comes from `nvls.cc` says much.
        let source = head.rsplit(['/', ']']).next().unwrap_or(head).trim();
        let source = source.split(' ').next().filter(|file| file.contains('.'));
        self.warning = Some(Warning {
            host: seat.host,
            citation: line.cite(),
            text: format!("{:.200} {message}", source.unwrap_or_default()),
        });
    }

    fn end_warning(&mut self) {
        if let Some(Warning {
            host,
            citation,
            text,
        }) = self.warning.take()
        {
            self.facts.troubles.add_warning(host, citation, &text);
        }
    }

    /// Reads a line that is not NCCL's own.
    fn read_plain(&mut self, line: Line<'_>, alone: bool) -> bool {
        let text = prefix::strip(line.text);
        // nccl-tests' JSON may have been printed into the log, and its `env` must not be cited.
        if text.starts_with(['{', '"']) {
            return true;
        }
        let is_numeric = text.starts_with(|c: char| c.is_ascii_digit());
        if is_numeric
            && self.stage != Stage::Footer
            && let Some(row) = self.rows.read_whole(line.number, text)
        {
            self.add_row(Some(row), Some(line));
        } else if self.failure.find(line.text.as_bytes()).is_some()
            && let Some((at, host)) = find_failure(line.text)
        {
            self.read_failure(line, at, host);
        } else if is_numeric {
            self.read_row(line, text, false);
        } else if let Some(report) = ReportLine::of(text) {
            let begins_another = report.opens().is_some_and(|stage| stage <= self.stage);
            if alone && begins_another && (self.is_running() || self.label != Label::of(line.text))
            {
                return false;
            }
            self.read_report(line, &report);
        } else {
            self.read_other(line, text);
        }
        true
    }

    fn read_failure(&mut self, line: Line<'_>, at: usize, mut host: &str) {
        self.end_warning();
        let (head, text) = line.text.split_at(at);
        if RowReader::starts_row(prefix::strip(head)) {
            let known = self.facts.placement.known_suffix(host);
            host = &host[known.map_or_else(|| row::field_length(host), |name| host.len() - name)..];
        }
        let host = self.facts.placement.host(host);
        self.facts.saw(line);
        self.facts.troubles.add_failure(host, line, text);
    }

    fn read_row(&mut self, line: Line<'_>, text: &str, interrupted: bool) {
        let text = prefix::strip_inner(text);
        if RowReader::starts_row(&text) {
            let waiting = self.rows.flush();
            self.add_row(waiting, None);
            if self.stage == Stage::Footer {
                // Only a real row starts the next run.
                let mut fresh = RowReader::default();
                if fresh.start(line.number, &text, false).is_none() {
                    return;
                }
                self.end_run();
            }
            let row = self.rows.start(line.number, &text, interrupted);
            self.add_row(row, Some(line));
        } else {
            let row = self.rows.resume(line.number, &text);
            self.add_row(row, Some(line));
        }
    }

    fn add_row(&mut self, row: Option<Row>, line: Option<Line<'_>>) {
        if let Some(row) = row {
            let line = line.unwrap_or(Line {
                number: row.line,
                text: "",
            });
            self.stage = self.stage.max(Stage::Rows);
            self.facts.saw(line);
            self.facts.table.add(&row, line.text);
        }
    }

    fn read_report(&mut self, line: Line<'_>, report: &ReportLine<'_>) {
        // Some versions print the names of the columns twice.
        let repeats = matches!(report, ReportLine::Columns(_)) && self.stage == Stage::Header;
        if let Some(stage) = report.opens().filter(|_| !repeats) {
            self.enter(stage, line);
        }
        match *report {
            ReportLine::TestVersion | ReportLine::Devices => {}
            ReportLine::Name { collective, .. } => {
                if let Some(collective) = collective {
                    self.facts.named.get_or_insert((collective, line.cite()));
                }
            }
            ReportLine::Settings(max_bytes) => {
                self.facts.settings = Some(line.cite());
                self.max_bytes = max_bytes;
            }
            ReportLine::Rank(ref rank) => return self.read_rank(line, rank),
            ReportLine::Columns(names) => {
                self.rows.read_header(names);
            }
            ReportLine::Bounds { failed } => {
                self.enter_footer();
                if failed {
                    note(&mut self.facts.out_of_bounds, line);
                }
            }
            ReportLine::Average { value, failed } => {
                self.enter_footer();
                if let Some(average) = value {
                    self.facts.end(line, average.parse().ok());
                }
                if failed {
                    note(&mut self.facts.below_own_minimum, line);
                }
            }
            ReportLine::LibraryVersion(version) => return self.facts.set_version(version),
            ReportLine::Simulated => {
                self.facts.simulated = true;
                return;
            }
        }
        self.end_warning();
        self.facts.saw(line);
    }

    fn read_rank(&mut self, line: Line<'_>, rank: &Rank<'_>) {
        if self.stage == Stage::Footer {
            self.end_run();
        }
        self.facts.saw(line);
        let placement = &mut self.facts.placement;
        let seat = RankPlace {
            host: placement.host(rank.host),
            device: Some(rank.device),
        };
        placement.list(line, rank.number, rank.group, seat, rank.gpu);
    }

    /// Reads a line that neither NCCL nor a test that is running would print.
    fn read_other(&mut self, line: Line<'_>, text: &str) {
        if let Some(warning) = &mut self.warning
            && line.number < warning.citation.line + WARNING_LINES
        {
            warning.text = format!("{} {text:.200}", warning.text);
            // In that case, the part that names the cause starts here.
            if warning.citation.text.ends_with(':') {
                warning.citation = line.cite();
            }
        }
        // Debug lines can fill a running test's log, so no failure to start is looked for there.
        let has_started = self.stage != Stage::Footer && self.facts.placement.size_line.is_some();
        if !has_started && let Some(cause) = launcher::failure_to_start(line.text) {
            let aborts = launcher::ends_the_launch(cause, line.text);
            if aborts && self.stage == Stage::Footer {
                self.end_run();
            }
            self.facts.troubles.never_started |= aborts;
            self.facts.troubles.add_launcher_line(cause, line);
            self.facts.saw(line);
        } else if let Some(cause) = launcher::complaint(line.text) {
            self.facts.troubles.add_launcher_line(cause, line);
            self.facts.saw(line);
        }
    }

    fn enter(&mut self, stage: Stage, line: Line<'_>) {
        let follows_an_abort = self.stage == Stage::Nothing && self.facts.troubles.never_started;
        if stage <= self.stage || follows_an_abort {
            self.end_run();
        }
        if self.stage == Stage::Nothing {
            self.label = Label::of(line.text);
        }
        self.stage = stage;
    }

    fn enter_footer(&mut self) {
        let waiting = self.rows.flush();
        self.add_row(waiting, None);
        self.stage = Stage::Footer;
    }

    pub(super) fn end_run(&mut self) {
        self.enter_footer();
        self.end_warning();
        let facts = mem::take(&mut self.facts);
        self.stage = Stage::Nothing;
        self.max_bytes = None;
        self.rows = RowReader::default();
        self.heads = IndexMap::default();
        if !facts.is_empty() {
            self.ended.push(facts);
        }
    }
}

/// Where `Test NCCL failure` or its like starts in `text`, and the word that names its host.
fn find_failure(text: &str) -> Option<(usize, &str)> {
    let kinds = [
        "Test NCCL failure",
        "Test CUDA failure",
        "Test HIP failure",
        "Test timeout",
        "Test failure",
    ];
    let at = kinds.iter().find_map(|kind| text.find(kind))?;
    // A stack frame has ` pid N` where the others have the host.
    let words = text[..at].trim_end_matches([':', ' ']);
    let words = words.rsplit_once(" pid ").map_or(words, |(host, _)| host);
    Some((at, words.rsplit([' ', ':', ']']).next().unwrap_or("")))
}
