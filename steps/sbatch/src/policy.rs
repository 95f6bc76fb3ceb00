//! What to do when a job runs out of memory or time, or loses a node.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;

use flow_slurm_client::{Mib, Minutes};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Resubmissions allowed when nothing says otherwise.
pub(crate) const DEFAULT_MAX_HOPS: u32 = 5;

/// The whole policy of a chain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// After running out of memory.
    pub on_oom: Rules<Bump<Mib>>,
    /// After reaching the time limit.
    pub on_timeout: Rules<Bump<Minutes>>,
    /// After a node failed.
    pub on_node_fail: Rules<ExcludeNode>,
    /// The most resubmissions.
    pub max_hops: u32,
}

impl Policy {
    /// A line for each thing that it would do.
    pub fn explain(&self) -> Vec<String> {
        fn line<R: Display>(when: &str, rules: &Rules<R>) -> Option<String> {
            let rules: Vec<String> = rules.0.iter().map(ToString::to_string).collect();
            (!rules.is_empty()).then(|| format!("if it {when}: {}", rules.join(", then ")))
        }
        let lines = [
            line("runs out of memory", &self.on_oom),
            line("runs out of time", &self.on_timeout),
            line("loses a node", &self.on_node_fail),
            Some(format!("resubmit at most {} times", self.max_hops)),
        ];
        lines
            .into_iter()
            .flatten()
            .filter(|_| self.can_retry())
            .collect()
    }

    /// Whether it could ever resubmit.
    pub fn can_retry(&self) -> bool {
        self.max_hops > 0
            && !(self.on_oom.0.is_empty()
                && self.on_timeout.0.is_empty()
                && self.on_node_fail.0.is_empty())
    }
}

/// Rules tried in order; the first that can still change the request is used. A closing `fail`
/// is implied.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules<R>(pub Vec<R>);

impl<R> Default for Rules<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<R: FromStr<Err = String>> Rules<R> {
    /// Reads rules, of which each text may hold several between commas.
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let mut inside = false;
        let mut between_rules = |c| {
            inside = (inside || c == '(') && c != ')';
            c == ',' && !inside
        };
        let rules: Vec<&str> = texts
            .iter()
            .flat_map(|text| text.split(&mut between_rules).collect::<Vec<_>>())
            .map(str::trim)
            .collect();
        let mut rules = rules.into_iter();
        let before_fail = rules
            .by_ref()
            .take_while(|rule| *rule != "fail")
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        match rules.next() {
            Some(rule) => Err(format!(
                "`{rule}` comes after `fail`, so it would never be used"
            )),
            None => Ok(Self(before_fail)),
        }
    }
}

impl<R: Display> Serialize for Rules<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(ToString::to_string))
    }
}

impl<'de, R: FromStr<Err = String>> Deserialize<'de> for Rules<R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&deserializer.deserialize_any(OneOrMore)?).map_err(de::Error::custom)
    }
}

struct OneOrMore;

impl<'de> Visitor<'de> for OneOrMore {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a rule, or a list of rules")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<String>, E> {
        Ok(vec![text.to_owned()])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<String>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
    }
}

impl<R> JsonSchema for Rules<R> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Rules".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["array", "string"], "items": { "type": "string" } })
    }
}

/// Something that a rule can raise.
pub trait Amount: Copy + Ord + Display + FromStr<Err = String> + From<u64> + Into<u64> {
    /// The rule's name.
    const RULE: &str;
    /// A rule to show in errors.
    const EXAMPLE: &str;
}

impl Amount for Mib {
    const RULE: &str = "bump_mem";
    const EXAMPLE: &str = "bump_mem(2x, max=16G)";
}

impl Amount for Minutes {
    const RULE: &str = "bump_time";
    const EXAMPLE: &str = "bump_time(2x, max=12:00:00)";
}

/// Multiplies a request, up to a ceiling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bump<A> {
    factor: f64,
    max: Option<A>,
}

impl<A: Amount> Bump<A> {
    /// The raised request, unless the rule can raise it no further.
    pub(crate) fn raise(&self, request: A) -> Option<A> {
        let raised = A::from(scale(request.into(), self.factor));
        Some(self.max.map_or(raised, |max| raised.min(max))).filter(|raised| *raised > request)
    }

    /// Raises the request as often as it takes to pass `too_small`, unless the ceiling is lower.
    pub(crate) fn raise_past(&self, request: A, too_small: A) -> Option<A> {
        std::iter::successors(self.raise(request), |raised| self.raise(*raised))
            .find(|raised| *raised > too_small)
    }
}

/// Multiplies and rounds up, but not for the error in a product such as 100 × 1.1.
#[expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "MiB and minutes are far below 2^52, and the cast back saturates"
)]
pub(crate) fn scale(amount: u64, factor: f64) -> u64 {
    (amount as f64 * factor - 1e-6).ceil() as u64
}

impl<A: Amount> FromStr for Bump<A> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || {
            format!(
                "`{text}` is not a rule here; write `{}` or `fail`",
                A::EXAMPLE
            )
        };
        let inside = text
            .strip_prefix(A::RULE)
            .and_then(|call| call.trim().strip_prefix('(')?.strip_suffix(')'));
        let mut arguments = inside.ok_or_else(unknown)?.split(',').map(str::trim);
        let factor = arguments
            .next()
            .and_then(|factor| factor.strip_suffix(['x', 'X'])?.trim().parse::<f64>().ok());
        let factor = factor
            .filter(|factor| factor.is_finite())
            .ok_or_else(unknown)?;
        if factor <= 1.0 {
            return Err(format!(
                "in `{text}`, the factor must be above 1x, or the request would never grow"
            ));
        }
        let max = match arguments.next().map(|max| max.split_once('=')) {
            None => None,
            Some(Some((name, max))) if name.trim() == "max" => Some(
                max.trim()
                    .parse::<A>()
                    .map_err(|cause| format!("in `{text}`, {cause}"))?,
            ),
            Some(_) => return Err(unknown()),
        };
        if max == Some(A::from(0)) {
            return Err(format!("in `{text}`, max must be above 0"));
        }
        arguments
            .next()
            .map_or(Ok(Self { factor, max }), |_| Err(unknown()))
    }
}

impl<A: Amount> Display for Bump<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.max {
            Some(max) => write!(f, "{}({}x, max={max})", A::RULE, self.factor),
            None => write!(f, "{}({}x)", A::RULE, self.factor),
        }
    }
}

/// Submits again, away from the node that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExcludeNode;

impl FromStr for ExcludeNode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim_end_matches("()") {
            "exclude_node" | "exclude" | "retry" | "resubmit" => Ok(Self),
            _ => Err(format!(
                "`{text}` is not a rule here; write `exclude_node` or `fail`"
            )),
        }
    }
}

impl Display for ExcludeNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("exclude_node")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_oom(text: &str) -> Result<Rules<Bump<Mib>>, String> {
        Rules::parse(&[text.to_owned()])
    }

    #[test]
    fn a_bump_stops_at_its_ceiling() {
        let rule = on_oom("bump_mem( 1.1x , max = 120M ), fail").unwrap().0[0];
        assert_eq!(
            [100, 110, 120, 130].map(|mib| rule.raise(Mib(mib))),
            [Some(Mib(110)), Some(Mib(120)), None, None]
        );
    }

    #[test]
    fn rules_are_read_back_from_their_own_text() {
        let rules = Rules::<Bump<Minutes>>::parse(&[
            "bump_time(1.5x, max=36h)".into(),
            "bump_time(2x)".into(),
        ])
        .unwrap();
        let json = serde_json::to_string(&rules).unwrap();
        assert_eq!(
            json,
            r#"["bump_time(1.5x, max=1-12:00:00)","bump_time(2x)"]"#
        );
        assert_eq!(serde_json::from_str::<Rules<_>>(&json).unwrap(), rules);
    }

    #[test]
    fn a_bad_rule_says_what_is_wrong() {
        for (text, want) in [
            ("bump_mem(1x)", "must be above 1x"),
            ("bump_mem(NaNx)", "is not a rule"),
            ("bump_mem(2)", "is not a rule"),
            ("bump_mem(2x, max=lots)", "`lots` is not a size"),
            ("bump_mem(2x, max=0)", "above 0"),
            ("bump_mem(2x, min=1G)", "is not a rule"),
            ("bump_mem(2x, max=1G, max=2G)", "is not a rule"),
            ("bump_mem(2x", "is not a rule"),
            ("bump_time(2x)", "write `bump_mem(2x, max=16G)`"),
            ("fail, bump_mem(2x)", "after `fail`"),
            ("", "is not a rule"),
        ] {
            let error = on_oom(text).unwrap_err();
            assert!(error.contains(want), "{text}: {error}");
        }
    }
}
