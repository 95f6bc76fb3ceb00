//! Removes what a mail, a log viewer or a parallel shell puts before each line of a tool's output.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

/// In order: the label of `kubectl logs --prefix` or mpirun, a timestamp, the label of pdsh or
/// `srun -l` or the line number of `grep -n`, and a comment sign.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r"^(?:\[(?<pod>pod/[^\] ]+|[0-9]+,[0-9]+)\](?:<std(?:out|err)>:| ))?",
        r"(?:[0-9]{4}-[0-9-]{5}T[0-9:.]+Z(?: |$))?",
        r"(?:(?<host>[A-Za-z][A-Za-z0-9.-]*[0-9][A-Za-z0-9.-]*):(?: |$)| *(?<number>[0-9]+)(?::(?: |$)|-(?: |$)))?",
        r"(?:(?:#|//)(?: |$))?",
    ];
    Regex::new(&parts.concat()).expect("the pattern is valid")
});

/// Removes the `>` of a mail or of Markdown from the lines that start with it.
pub(crate) fn unquote(text: &str) -> Cow<'_, str> {
    let is_quoted = |line: &str| line.trim_start_matches(' ').starts_with('>');
    if !text.lines().any(is_quoted) {
        return text.into();
    }
    let unquoted = |mut line| {
        while is_quoted(line) {
            line = &str::trim_start_matches(line, ' ')[1..];
        }
        line
    };
    text.split_inclusive('\n').map(unquoted).collect()
}

/// Whether a line is not part of a tool's output: it is blank, a code fence or a shell's prompt.
pub fn is_framing(line: &str) -> bool {
    let line = line.trim();
    let first = line.split(' ').next().unwrap_or_default();
    let is_prompt = first == "$"
        || first.ends_with(['$', '#']) && first.len() > 1
        || line.contains("]# ")
        || line.contains("]$ ");
    line.is_empty() || line.starts_with("```") || is_prompt
}

/// The lines of one node, without their prefixes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NodeLines<'a> {
    /// The label that its lines had, if they had one.
    pub(crate) label: Option<&'a str>,
    /// Its lines.
    pub(crate) text: String,
}

/// Sorts the lines by the labels that they start with, such as `node3: `. It returns nothing
/// unless most lines have a prefix, because a tool's own lines can look as if they had one.
pub(crate) fn by_label(text: &str) -> Vec<NodeLines<'_>> {
    let lines: Vec<_> = text.split_inclusive('\n').map(split_prefix).collect();
    let written = text.lines().filter(|line| !is_framing(line)).count();
    if lines
        .iter()
        .filter(|(prefix, ..)| !prefix.is_empty())
        .count()
        * 2
        <= written
    {
        return Vec::new();
    }
    let mut uses = BTreeMap::<_, usize>::new();
    for (_, label, _) in &lines {
        *uses.entry(*label).or_default() += 1;
    }
    let mut by_node = BTreeMap::<_, String>::new();
    for (_, label, rest) in lines {
        // A number that starts only one line is that line's number.
        let is_label = |name: &&str| uses[&label] > 1 || name.parse::<u64>().is_err();
        by_node
            .entry(label.filter(is_label))
            .or_default()
            .push_str(rest);
    }
    let node = |(label, text)| NodeLines { label, text };
    by_node.into_iter().map(node).collect()
}

/// A line's prefix, the label in that, and the rest.
fn split_prefix(line: &str) -> (&str, Option<&str>, &str) {
    let Some(found) = PREFIX.captures(line.trim_end_matches('\n')) else {
        return ("", None, line);
    };
    let label = ["pod", "host", "number"]
        .iter()
        .find_map(|name| found.name(name));
    let (prefix, rest) = line.split_at(found[0].len());
    (prefix, label.map(|label| label.as_str()), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_node(text: &str) -> Vec<(Option<&str>, String)> {
        let all = by_label(text).into_iter();
        all.map(|node| (node.label, node.text)).collect()
    }

    #[test]
    fn interleaved_nodes_are_told_apart_and_line_numbers_are_no_nodes() {
        assert_eq!(
            by_node("n1: a\nn2: b\nn1:   c\n"),
            [(Some("n1"), "a\n  c\n".into()), (Some("n2"), "b\n".into())]
        );
        assert_eq!(by_node("7: a\n8- b\n"), [(None, "a\nb\n".into())]);
        assert_eq!(by_node("CA 'mlx5_0'\n\tState: Down\nGPU0: x\n"), []);
    }

    #[test]
    fn quotes_go_at_any_depth_and_indentation_stays() {
        assert_eq!(unquote("see:\n> > a\n>>   b > c"), "see:\n a\n   b > c");
    }
}
