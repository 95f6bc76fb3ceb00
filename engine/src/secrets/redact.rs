//! Masks credentials and the values of environment variables in what is sent to someone else.
//!
//! Nobody declared these as secret, so they are told by their names and shapes. A value that is
//! common text, such as `1` or `INFO`, stays: masking it would ruin the evidence and hide nothing.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufRead, Read, Write};
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use super::variables::{credential_pattern, names_a_credential, variables_in};
use super::{MASK_START, Secrets, rewrite};
use crate::{History, Report};

/// Evidence is read in pieces of whole lines, of about this size.
const PIECE: u64 = 16 << 20;

/// Each credential that is found in text makes all masking slower. Beyond this many, further ones
/// are masked only where their name or format identifies them.
const MOST_LEARNT: usize = 1000;

const COMMON_WORDS: &str = "true false yes no on off none null auto default enabled disabled \
    trace debug info warn warning error critical version all";

/// The fields of a report whose values are fixed words, and never users' text.
const FIXED_WORDS: [&str; 6] = [
    "status",
    "better",
    "component",
    "cleanup",
    "direction",
    "kind",
];

/// What may follow a name: a separator, perhaps a scheme, and the value in or without quotes.
static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x-u) ^
        (?: \\?["']? ,? \s* \\?"? value \\?"? : | \\?["']? [\ \t]* (?: => | [=:] ) | (?<blank>[\ \t]) )
        [\ \t]* (?: (?i: bearer | basic | token ) [\ \t]+ )?
        (?: \\"(.*?)\\" | "((?:[^"\\\n]|\\.)*)" | '([^'\n]*)' | ([^\s"']*[^\s"',;)}\]\\]) )"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Credentials that need no name: in a URL or a header, a private key, and well-known tokens.
static SHAPED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x-u)
        :// [^\s/:@"']* : ([^\s/"']+) @
        | \s (?: -u | --user ) [\ =] '? [\w.@-]+ : ([^\s"']+)
        | \b Bearer \  ([\w.~+/=-]{16,})
        | -----BEGIN [A-Z\ ]* PRIVATE\ KEY----- ((?s:.)*?) (?: -----END | \z )
        | \b ( (?: AKIA | ASIA ) [A-Z0-9]{16} | eyJ [\w-]{8,} \. [\w-]{8,} \. [\w-]+
            | (?: hf_ | gh[pousr]_ | github_pat_ | glpat- | nvapi- | xox[abprs]- | sk- ) [\w-]{20,} )"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Masks what a stored run holds that must not leave the site.
pub struct Redactor {
    /// The values that are masked wherever they appear.
    values: Secrets,
    /// Variables whose values are short words. These are masked only after their names.
    variables: BTreeSet<String>,
    /// Matches every word that could be one of `variables`, or name a credential.
    names: Regex,
    learnt: usize,
}

impl Redactor {
    /// Collects the values to mask from the run's inputs, parameters and outputs. If `is_setting`
    /// is true of a variable, it only tunes the test, so its value is shown unless it looks like a
    /// key.
    pub fn new(
        history: &History,
        report: &Report,
        is_setting: impl Fn(&str) -> bool,
    ) -> io::Result<Self> {
        let inputs = history.header.iter().map(|header| header.inputs.clone());
        let stored: Value = (inputs.map(Value::Object))
            .chain([serde_json::to_value(report)?])
            .collect();
        let mut given = variables_in(&stored);
        given.extend(history.variables.iter().cloned());

        // Findings must still name their nodes and devices, even if a variable has such a name as
        // its value.
        let parts = report.findings.iter();
        let parts = parts.flat_map(|found| [&found.node, &found.device, &found.switch]);
        let nodes = report
            .ran_on
            .values()
            .flatten()
            .flat_map(|(_, nodes)| nodes);
        let parts: HashSet<&String> = parts.flatten().chain(nodes).collect();

        let (values, mut variables) = (Secrets::default(), BTreeSet::new());
        for (name, value) in given.iter().filter(|(_, value)| !is_common(value)) {
            let is_masked_everywhere = if names_a_credential(name) {
                value.len() >= 4
            } else if is_setting(name) {
                looks_like_a_key(value) && !name.ends_with("IFNAME")
            } else if parts.contains(value) || value.parse::<u32>().is_ok() {
                false
            } else if is_short_word(value) {
                variables.insert(name.clone());
                false
            } else {
                true
            };
            if is_masked_everywhere {
                values.add(name, value);
            }
        }
        let stems = variables.iter().map(|name| regex::escape(name));
        let stems: Vec<String> = stems.chain([credential_pattern()]).collect();
        let names = format!(r"(?i-u)[\w.-]*(?:{})[\w.-]*", stems.join("|"));
        let mut redactor = Self {
            values,
            variables,
            names: Regex::new(&names).map_err(io::Error::other)?,
            learnt: 0,
        };
        for (_, value) in &given {
            redactor.learn_from(value.as_bytes());
        }
        for text in texts(&stored) {
            redactor.learn_from(text.as_bytes());
        }
        Ok(redactor)
    }

    /// Collects the credentials in raw output, so that they are also masked where they appear
    /// without their names.
    pub fn learn(&mut self, evidence: impl BufRead) -> io::Result<()> {
        in_pieces(evidence, |piece| {
            self.learn_from(piece);
            Ok(())
        })
    }

    /// Copies raw output, masked.
    pub fn copy(&self, evidence: impl BufRead, mut to: impl Write) -> io::Result<()> {
        in_pieces(evidence, |piece| to.write_all(&self.mask(piece)))
    }

    /// The text, masked.
    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned()
    }

    /// The report, with all of its text masked.
    pub fn report(&self, report: &Report) -> serde_json::Result<Report> {
        let mut value = serde_json::to_value(report)?;
        self.mask_fields(&mut value);
        serde_json::from_value(value)
    }

    fn mask_fields(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_fields(item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    if name == "outputs" || name == "value" {
                        *field = rewrite(field.take(), &|text| self.text(text));
                    } else if !FIXED_WORDS.contains(&name.as_str()) {
                        self.mask_fields(field);
                    }
                }
            }
            _ => {}
        }
    }

    fn learn_from(&mut self, text: &[u8]) {
        for (place, name) in self.find(text) {
            let value = String::from_utf8_lossy(&text[place]);
            if self.learnt < MOST_LEARNT && !is_short_word(&value) && !self.values.holds(&value) {
                self.values.add(&name, &value);
                self.learnt += 1;
            }
        }
    }

    fn mask(&self, text: &[u8]) -> Vec<u8> {
        let (text, _) = self.values.mask_bytes(text, true);
        let (mut masked, mut done) = (Vec::with_capacity(text.len()), 0);
        for (place, name) in self.find(&text) {
            if place.start >= done {
                masked.extend(&text[done..place.start]);
                masked.extend(format!("{MASK_START}{name}]").as_bytes());
            }
            done = done.max(place.end);
        }
        masked.extend(&text[done..]);
        masked
    }

    /// Finds, in order, the places in `text` whose name or format identifies them as values to
    /// mask.
    fn find(&self, text: &[u8]) -> Vec<(Range<usize>, String)> {
        let named = self.names.find_iter(text).filter_map(|word| {
            let name = String::from_utf8_lossy(word.as_bytes());
            let is_mask = text[word.start().saturating_sub(1)..].starts_with(MASK_START.as_bytes());
            if is_mask || !(self.variables.contains(&*name) || names_a_credential(&name)) {
                return None;
            }
            let value = value_after(&name, &text[word.end()..])?;
            Some((
                word.end() + value.start..word.end() + value.end,
                name.trim_start_matches('-').to_owned(),
            ))
        });
        let shaped = SHAPED.captures_iter(text).filter_map(|groups| {
            let value = groups.iter().flatten().last()?;
            Some((value.range(), "credential".to_owned()))
        });
        let mut found: Vec<_> = named.chain(shaped).collect();
        found.retain(|(place, _)| !is_common(&String::from_utf8_lossy(&text[place.clone()])));
        found.sort_by_key(|(place, _)| place.start);
        found
    }
}

/// Finds the value of `name` in `rest`, which is the text that follows the name.
fn value_after(name: &str, rest: &[u8]) -> Option<Range<usize>> {
    let groups = ASSIGNED.captures(rest)?;
    let value = groups.iter().flatten().last()?;
    let is_flag = name.starts_with("--") && !value.as_bytes().starts_with(b"-");
    // As in "cannot read the token: permission denied".
    let is_prose = rest.starts_with(b": ")
        && name.bytes().all(|byte| byte.is_ascii_alphabetic())
        && value.as_bytes().iter().all(u8::is_ascii_alphabetic)
        && rest[value.end()..].starts_with(b" ");
    let has_separator = groups.name("blank").is_none() || is_flag;
    (has_separator && !is_prose).then(|| value.range())
}

/// Whether `value` is text that any log may hold, or is a mask already.
fn is_common(value: &str) -> bool {
    let is_number = match value.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).is_ok(),
        None => value.parse::<f64>().is_ok() && (value.len() < 6 || value.contains('.')),
    };
    is_number
        || !value.contains(char::is_alphanumeric)
        || value.starts_with(MASK_START)
        || (COMMON_WORDS.split(' ')).any(|word| word.eq_ignore_ascii_case(value))
}

/// Whether `value` could appear in other text by chance.
fn is_short_word(value: &str) -> bool {
    value.len() < 6 || (value.len() < 8 && value.chars().all(|c| c.is_ascii_alphabetic()))
}

/// Whether `value` holds a long run of letters mixed with digits.
fn looks_like_a_key(value: &str) -> bool {
    value
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(|run| {
            run.len() >= 10
                && !run.starts_with("0x")
                && run.contains(|c: char| c.is_ascii_digit())
                && run.contains(|c: char| c.is_ascii_alphabetic())
        })
}

fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(map) => map.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

fn in_pieces(
    mut from: impl BufRead,
    mut each: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut piece = Vec::new();
    while from.by_ref().take(PIECE).read_to_end(&mut piece)? > 0 {
        from.by_ref().take(PIECE).read_until(b'\n', &mut piece)?;
        each(&piece)?;
        piece.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::State;

    fn redactor(variables: &[(&str, &str)]) -> Redactor {
        let mut history = History::default();
        let owned = |(name, value): &(&str, &str)| ((*name).to_owned(), (*value).to_owned());
        history.variables.extend(variables.iter().map(owned));
        let report = history.partial_report("id", State::Crashed);
        Redactor::new(&history, &report, |name| name.starts_with("NCCL_")).unwrap()
    }

    #[test]
    fn a_credential_is_masked_by_its_name_or_its_shape() {
        for line in [
            "mpirun -x HF_TOKEN=s3cr3t -np 8",
            "srun --export=ALL,WANDB_API_KEY=s3cr3t,A=b",
            "declare -x PGPASSWORD=\"two s3cr3t words\"",
            "login --password s3cr3t",
            "{\"client_secret\": \"s3cr3t\"}",
            r#"{"log":"{\"token\":\"s3cr3t\"}"}"#,
            "{'api_key': 's3cr3t'}",
            "- name: HF_TOKEN\n  value: s3cr3t",
            r#"{"name":"HF_TOKEN","value":"s3cr3t"}"#,
            "> Authorization: Basic s3cr3t",
            "GET https://host/x?a=1&access_token=s3cr3t",
            "https_proxy=http://me:p@s3cr3t@proxy:3128",
            "curl -u me:s3cr3t host",
            "-----BEGIN OPENSSH PRIVATE KEY-----\ns3cr3t\n-----END OPENSSH PRIVATE KEY-----",
            "using hf_s3cr3tAAAAAAAAAAAAAAAAAAAA",
        ] {
            let masked = redactor(&[]).text(line);
            assert!(
                masked.contains(MASK_START) && !masked.contains("s3cr3t"),
                "{masked}"
            );
        }
    }

    #[test]
    fn ordinary_output_is_left_as_it_is() {
        let redactor = redactor(&[
            ("LEVEL", "INFO"),
            ("RETRIES", "1"),
            ("SIZE", "8388608"),
            ("MODE", "ring"),
            ("USE_AUTH", "true"),
            ("NCCL_IB_HCA", "mlx5_3"),
            ("NCCL_SOCKET_IFNAME", "enP6p3s0f0np0"),
        ]);
        for line in [
            "h-1:1:1 [1] NCCL INFO ring 1 via mlx5_3 and enP6p3s0f0np0, 8388608 bytes, true",
            "NCCL_IB_HCA=mlx5_3 LEVEL=INFO RETRIES=1 USE_AUTH=true",
            "local address: LID 0x01 QPN 0x0119 PSN 0x3b2 RKey 0x1800ef P_Key: 0xffff",
            "| Memory | Pass - All |  tcp_pass=0.5",
            "cannot read the token: permission denied",
            "exited 1: [secret:token] and [secret:HF_TOKEN as JSON 2]",
            "pulling https://registry:5000/image@sha256:abc",
        ] {
            assert_eq!(redactor.text(line), line);
        }
    }

    #[test]
    fn a_value_is_masked_where_it_stands_alone_unless_it_is_a_short_word() {
        let mut redactor = redactor(&[("BUCKET", "team-data-7"), ("SITE", "north")]);
        redactor.learn(&b"SLURM_JWT_TOKEN=t0k3n-42\n"[..]).unwrap();
        assert_eq!(
            redactor.text("team-data-7 t0k3n-42 SITE=north northbound"),
            "[secret:BUCKET] [secret:SLURM_JWT_TOKEN] SITE=[secret:SITE] northbound"
        );
    }
}
