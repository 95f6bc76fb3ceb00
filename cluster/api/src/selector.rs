//! Label selectors, as kubectl's `--selector` writes them.

use std::fmt;
use std::str::FromStr;

/// Terms that must all hold: `a=b`, `a!=b`, `a`, `!a`, `a in (b, c)` and `a notin (b, c)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    text: String,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    /// `None` asks only whether the label exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    /// Whether the labels that `label` looks up satisfy every term.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.terms.iter().all(|term| {
            let found = label(&term.key).is_some_and(|value| {
                term.values
                    .as_ref()
                    .is_none_or(|values| values.iter().any(|wanted| wanted == value))
            });
            found != term.negated
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let terms = text
            .split(|c| {
                in_list = (in_list || c == '(') && c != ')';
                c == ',' && !in_list
            })
            .map(|term| {
                parse_term(term.trim()).ok_or_else(|| {
                    format!("`{}` is not a label selector; write `key=value`, `key!=value`, `key`, `!key` or `key in (a, b)`", term.trim())
                })
            })
            .collect::<Result<_, _>>()?;
        Ok(Self {
            text: text.to_owned(),
            terms,
        })
    }
}

fn parse_term(text: &str) -> Option<Term> {
    let (key, values, negated) = if let Some((head, list)) = text.split_once('(') {
        let (key, operator) = head.trim_end().rsplit_once(' ')?;
        let negated = match operator {
            "in" => false,
            "notin" => true,
            _ => return None,
        };
        (
            key,
            Some(list.strip_suffix(')')?.split(',').collect()),
            negated,
        )
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        text.strip_prefix('!')
            .map_or((text, None, false), |key| (key, None, true))
    };
    let word = |text: &str| {
        let text = text.trim();
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            .then(|| text.to_owned())
    };
    let values = match values {
        Some(values) => Some(values.into_iter().map(word).collect::<Option<_>>()?),
        None => None,
    };
    Some(Term {
        key: word(key).filter(|key| !key.is_empty())?,
        values,
        negated,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_kubectl_does() {
        let label = |key: &str| match key {
            "pool" => Some("a"),
            "example.com/rack" => Some("7"),
            _ => None,
        };
        for (text, want) in [
            ("pool=a", true),
            ("pool == a, example.com/rack=7", true),
            ("pool=a,example.com/rack=8", false),
            ("pool!=a", false),
            ("zone!=a", true),
            ("pool", true),
            ("!pool", false),
            ("!zone", true),
            ("pool in (b, a),!zone", true),
            ("pool notin (b,a)", false),
            ("zone notin (a)", true),
        ] {
            assert_eq!(
                text.parse::<Selector>().unwrap().matches(label),
                want,
                "{text}"
            );
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [
            "", "=a", "a=b,", "a=b=c", "a b", "a in b", "a in (b", "a of (b)", "a: b",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
