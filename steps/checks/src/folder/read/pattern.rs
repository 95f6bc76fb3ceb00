//! Reads values with a regular expression whose groups are named after the metrics.

use std::ops::Range;

use flow_engine::Diagnostic;
use flow_engine::document::Document;
use regex::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::{Field, PrintedValue, Unreadable, add_record};
use crate::folder::file::{CheckFile, Per};

#[derive(Debug)]
pub(in crate::folder) struct Pattern {
    regex: Regex,
    /// The named groups, each with its index.
    groups: Vec<(usize, Field)>,
}

impl Pattern {
    /// Compiles the patterns, and makes sure that they can give every metric a value.
    pub(super) fn all(
        texts: &[String],
        file: &CheckFile,
        document: &Document,
    ) -> Result<Vec<Self>, Diagnostic> {
        let compile = |(index, text): (usize, &String)| {
            let index = index.to_string();
            Self::new(text, file, &|message| {
                document.mistake(&["read", "regex", &index], message)
            })
        };
        let patterns = (texts.iter().enumerate().map(compile)).collect::<Result<Vec<_>, _>>()?;
        for (name, metric) in &file.metrics {
            let own = Field::Metric(name.clone(), metric.per);
            if !(patterns.iter()).any(|pattern| pattern.has(&own) || pattern.has(&Field::Value)) {
                let message = format!("no group gives a value for `{name}`");
                let mistake = document.mistake(&["read", "regex"], message);
                return Err(
                    mistake.with_hint(format!(r"add (?<{name}>\S+) where the value stands"))
                );
            }
        }
        Ok(patterns)
    }

    fn new(
        text: &str,
        file: &CheckFile,
        mistake: &dyn Fn(String) -> Diagnostic,
    ) -> Result<Self, Diagnostic> {
        let regex = Regex::new(text).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default();
            let cause = cause.trim_start_matches("error: ");
            mistake(format!("this regex cannot be read: {cause}"))
                .with_hint(r"write it in single quotes, with groups such as (?<NAME>\S+)")
        })?;
        let names = regex.capture_names().enumerate();
        let groups = names
            .filter_map(|(index, name)| Some((index, name?)))
            .map(|(index, name)| Ok((index, Field::named(name, file, mistake)?)))
            .collect::<Result<_, Diagnostic>>()?;
        let pattern = Self { regex, groups };
        if pattern.has(&Field::MetricName) != pattern.has(&Field::Value) {
            return Err(
                mistake("the groups `metric` and `value` go together".to_owned())
                    .with_hint("or name the value's group after its metric"),
            );
        }
        for (_, field) in &pattern.groups {
            if let Field::Metric(name, per @ (Per::Gpu | Per::Nic)) = field
                && !pattern.has(&Field::Device)
            {
                let message = format!("no group tells which {} `{name}` belongs to", per.noun());
                return Err(mistake(message).with_hint(r"add a group such as (?<device>\w+)"));
            }
        }
        Ok(pattern)
    }

    fn has(&self, wanted: &Field) -> bool {
        self.groups.iter().any(|(_, field)| field == wanted)
    }

    pub(super) fn read(
        &self,
        line: &str,
        values: &mut Vec<PrintedValue>,
    ) -> Result<(), Unreadable> {
        for captures in self.regex.captures_iter(line) {
            let whole = captures.get_match().range();
            let mut cells = Vec::new();
            for (index, field) in &self.groups {
                let Some(group) = captures.get(*index) else {
                    continue;
                };
                let is_value = matches!(field, Field::Metric(..) | Field::Value);
                if is_value && splits_a_number(line, &group.range(), &whole) {
                    return Err(Unreadable::new(
                        "not_a_number",
                        format!(
                            "the regex took only `{}` of a longer number",
                            group.as_str()
                        ),
                        r"match the whole value, with a group such as (?<NAME>\S+)",
                        line,
                    ));
                }
                cells.push((field, group.as_str()));
            }
            add_record(&cells, line, values);
        }
        Ok(())
    }

    /// Lines that the pattern should match, with a placeholder for each group.
    pub(super) fn example_lines(&self, file: &CheckFile, gpu: &str) -> Vec<String> {
        let Ok(tree) = regex_syntax::parse(self.regex.as_str()) else {
            return Vec::new();
        };
        // `only` is the metric of the groups `metric` and `value`.
        let line = |per: Per, only: Option<&String>| {
            example(&tree, &|group| match Field::reserved(group) {
                Some(Field::Device) if per == Per::Gpu => Some(gpu.to_owned()),
                Some(Field::Device) => (per == Per::Nic).then(|| "{device}".to_owned()),
                Some(Field::Part) => Some("{part}".to_owned()),
                Some(Field::MetricName) => only.cloned(),
                Some(_) => only.map(|name| format!("{{{name}}}")),
                None => (file.metrics.get(group)?.per == per).then(|| format!("{{{group}}}")),
            })
        };
        if self.has(&Field::Value) {
            let each = file.metrics.iter();
            return each
                .filter_map(|(name, metric)| line(metric.per, Some(name)))
                .collect();
        }
        let is_measured = |per: &Per| {
            let mut fields = self.groups.iter();
            fields.any(|(_, field)| matches!(field, Field::Metric(_, own) if own == per))
        };
        let kinds = Per::ALL.into_iter().filter(is_measured);
        kinds.filter_map(|per| line(per, None)).collect()
    }
}

/// Whether the number goes on outside the match, as when `[\d.]+` takes `1.2` or `3` of `1.2e3`.
fn splits_a_number(line: &str, group: &Range<usize>, whole: &Range<usize>) -> bool {
    let (before, after) = (
        &line.as_bytes()[..group.start],
        &line.as_bytes()[group.end..],
    );
    let goes_back = match before {
        [.., b'0'..=b'9' | b'.']
        | [.., b'0'..=b'9', b',' | b'e' | b'E']
        | [.., b'0'..=b'9', b'e' | b'E', b'+' | b'-']
        | [b'-'] => true,
        [.., other, b'-'] => b" \t=:(".contains(other),
        _ => false,
    };
    let goes_on = matches!(
        after,
        [b'0'..=b'9', ..]
            | [b'.' | b',' | b'e' | b'E', b'0'..=b'9', ..]
            | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]
    );
    // Where the pattern itself matched what comes next, it may have meant a separator.
    let is_exponent = goes_on && matches!(after, [b'e' | b'E', ..]);
    (goes_back && group.start == whole.start) || (goes_on && group.end == whole.end) || is_exponent
}

/// Text that `tree` should match, with `fill` for each named group. `None` if a group that cannot
/// be left out has no text.
fn example(tree: &Hir, fill: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => Some(String::new()),
        HirKind::Literal(literal) => String::from_utf8(literal.0.to_vec()).ok(),
        HirKind::Class(class) => {
            let is_in = |c: &char| match class {
                Class::Unicode(set) => set.iter().any(|run| (run.start()..=run.end()).contains(c)),
                Class::Bytes(set) => (set.iter())
                    .any(|run| (char::from(run.start())..=char::from(run.end())).contains(c)),
            };
            let mut choices = [' ', 'x', '0'].into_iter().chain('!'..='~');
            choices.find(is_in).map(String::from)
        }
        HirKind::Repetition(repetition) => match example(&repetition.sub, fill) {
            Some(text) => Some(text.repeat(usize::try_from(repetition.min.max(1)).ok()?)),
            None => (repetition.min == 0).then(String::new),
        },
        HirKind::Capture(capture) => match &capture.name {
            Some(name) => fill(name),
            None => example(&capture.sub, fill),
        },
        HirKind::Concat(parts) => parts.iter().map(|part| example(part, fill)).collect(),
        HirKind::Alternation(choices) => choices.iter().find_map(|choice| example(choice, fill)),
    }
}
