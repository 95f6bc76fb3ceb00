//! Host lists such as `gpu[01-04,07],login`.
//!
//! They are expanded here because `scontrol show hostnames` exits 0 on a bad list, and older
//! releases refuse a suffix.

/// More names than any cluster has nodes.
const MOST_NAMES: usize = 1 << 20;

/// A list that cannot be expanded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{list}` is not a host list: {cause}")]
pub struct InvalidHostlist {
    list: String,
    cause: &'static str,
}

const TOO_MANY: &str = "it names over a million hosts";

/// Gives every name, keeping order, repeats and zero padding.
pub fn expand(list: &str) -> Result<Vec<String>, InvalidHostlist> {
    let invalid = |cause| InvalidHostlist {
        list: list.to_owned(),
        cause,
    };
    let mut in_brackets = false;
    let patterns = list.split(|c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern).map_err(invalid)?);
        if names.len() > MOST_NAMES {
            return Err(invalid(TOO_MANY));
        }
    }
    Ok(names)
}

fn expand_pattern(mut pattern: &str) -> Result<Vec<String>, &'static str> {
    let mut names = vec![String::new()];
    while let Some((text, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest
            .split_once(']')
            .filter(|_| !text.contains(']'))
            .ok_or("its brackets do not match")?;
        let numbers = expand_ranges(ranges)?;
        if names.len().saturating_mul(numbers.len()) > MOST_NAMES {
            return Err(TOO_MANY);
        }
        names = names
            .iter()
            .flat_map(|name| {
                numbers
                    .iter()
                    .map(move |number| format!("{name}{text}{number}"))
            })
            .collect();
        pattern = rest;
    }
    if pattern.contains(']') {
        return Err("its brackets do not match");
    }
    Ok(names.into_iter().map(|name| name + pattern).collect())
}

fn expand_ranges(ranges: &str) -> Result<Vec<String>, &'static str> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse::<usize>()) else {
            return Err("brackets hold numbers and ranges, as in gpu[01-04,07]");
        };
        let span = last.checked_sub(first).ok_or("a range runs backwards")?;
        if span.saturating_add(numbers.len()) >= MOST_NAMES {
            return Err(TOO_MANY);
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

/// Writes names in short form, keeping their order, so that [`expand`] gives them back.
pub fn compress<S: AsRef<str>>(names: &[S]) -> String {
    let split: Vec<(&str, &str)> = names
        .iter()
        .map(|name| {
            name.as_ref().split_at(
                name.as_ref()
                    .trim_end_matches(|c: char| c.is_ascii_digit())
                    .len(),
            )
        })
        .collect();
    let numbered = |digits: &str| digits.parse::<u32>().is_ok();
    let groups = split
        .chunk_by(|a, b| a.0 == b.0 && numbered(a.1) && numbered(b.1))
        .map(|group| match group {
            [(prefix, digits)] => format!("{prefix}{digits}"),
            _ => format!("{}[{}]", group[0].0, compress_numbers(group)),
        });
    groups.collect::<Vec<_>>().join(",")
}

fn compress_numbers(group: &[(&str, &str)]) -> String {
    let follows = |a: &str, b: &str| {
        a.parse::<u64>()
            .is_ok_and(|n| format!("{:01$}", n + 1, a.len()) == b)
    };
    let runs = group
        .chunk_by(|a, b| follows(a.1, b.1))
        .map(|run| match run {
            [first, .., last] => format!("{}-{}", first.1, last.1),
            _ => run[0].1.to_owned(),
        });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_and_compress_back() {
        for (list, names) in [
            ("gpu[01-03,07],x", "gpu01 gpu02 gpu03 gpu07 x"),
            ("r[1-2]n[09-10]", "r1n09 r1n10 r2n09 r2n10"),
            ("n[9-10],n2,n02,n2", "n9 n10 n2 n02 n2"),
            ("a[1-2]-ib", "a1-ib a2-ib"),
            ("", ""),
        ] {
            let expanded = expand(list).unwrap();
            assert_eq!(expanded.join(" "), names);
            assert_eq!(expand(&compress(&expanded)).unwrap(), expanded);
        }
        assert_eq!(
            compress(&["gpu01", "gpu02", "gpu04", "x"]),
            "gpu[01-02,04],x"
        );
    }

    #[test]
    fn bad_and_huge_lists_are_refused() {
        for list in [
            "a[1",
            "a]",
            "a[]",
            "a[3-1]",
            "a[x]",
            "a[0-99999999999]",
            "a[1-2000]b[1-2000]",
        ] {
            assert!(expand(list).is_err(), "{list}");
        }
    }
}
