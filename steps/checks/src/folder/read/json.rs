//! Reads JSON objects that give a value, or that say why there is none.

use flow_engine::text::shorten;
use serde::Deserialize;
use serde_json::Value;

use super::{Notice, Printed, PrintedValue, Unreadable, evidence};
use crate::folder::file::{CheckFile, Metric, Per};

const NOTICE_KEYS: [&str; 2] = ["\"unsupported\"", "\"not_applicable\""];
const METRIC_KEY: &str = "\"metric\"";
const FIX: &str =
    r#"make the script print one object for each value, such as {"metric": "NAME", "value": 4.8}"#;

/// Other keys are allowed, so that a script can leave more detail in the evidence.
#[derive(Deserialize)]
struct Object {
    metric: Option<String>,
    #[serde(default)]
    value: Value,
    unit: Option<String>,
    #[serde(default, alias = "gpu", alias = "nic")]
    device: Value,
    #[serde(default)]
    part: Value,
    unsupported: Option<String>,
    not_applicable: Option<String>,
    fix: Option<String>,
}

/// Reads the notices in `output` and, `with_values`, the values too.
pub(super) fn read(output: &str, with_values: bool) -> Result<Printed, Unreadable> {
    let is_ours = |text: &str| {
        (with_values && text.contains(METRIC_KEY))
            || NOTICE_KEYS.iter().any(|key| text.contains(key))
    };
    let mut printed = Printed::default();
    let mut rest = output.trim_start();
    // Where the current line ends, counted from the end, so that it is searched for only once.
    let mut after_line = rest.len();
    while !rest.is_empty() {
        if after_line >= rest.len() {
            after_line = rest.find('\n').map_or(0, |end| rest.len() - end);
        }
        let line = &rest[..rest.len() - after_line];
        let next_line = &rest[line.len()..];
        let opens = line.starts_with('{') || is_ours(line);
        let Some(start) = line.find('{').filter(|_| opens) else {
            rest = next_line.trim_start();
            continue;
        };
        // An object may go on over several lines, as `jq` prints it.
        let mut stream = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        rest = match stream.next() {
            Some(Ok(object)) => {
                let (text, after) = rest[start..].split_at(stream.byte_offset());
                let has_value = with_values && object.get("metric").is_some();
                let is_notice = |key: &&str| object[key.trim_matches('"')].is_string();
                if has_value || NOTICE_KEYS.iter().any(is_notice) {
                    add(text, &mut printed)?;
                }
                after
            }
            Some(Err(error)) if error.is_eof() && (with_values || is_ours(line)) => {
                let message = "the output is cut off inside a JSON object".to_owned();
                return Err(Unreadable::new("cut_off", message, FIX, line));
            }
            _ if is_ours(line) => {
                add(&with_quoted_value(&line[start..])?, &mut printed)?;
                next_line
            }
            _ => next_line,
        }
        .trim_start();
    }
    Ok(printed)
}

/// Mends a line whose value is missing or is a bare word, as Python and awk print NaN. JSON allows
/// neither, but the error can then name the metric and the device.
fn with_quoted_value(line: &str) -> Result<String, Unreadable> {
    let mended = || {
        let (before, rest) = line.split_once("\"value\"")?;
        let rest = rest.trim_start().strip_prefix(':')?;
        let (written, after) = rest.split_at(rest.find([',', '}'])?);
        super::number(written.trim().trim_matches('"'), "").err()?;
        let mended = format!("{before}\"value\": {}{after}", Value::from(written.trim()));
        mended.parse::<Value>().is_ok().then_some(mended)
    };
    mended().ok_or_else(|| {
        let message = format!("this line is not valid JSON: {}", shorten(line.trim(), 120));
        Unreadable::new("not_json", message, FIX, line)
    })
}

fn add(text: &str, printed: &mut Printed) -> Result<(), Unreadable> {
    let line = evidence(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    let object: Object = serde_json::from_str(text).map_err(|error| {
        let message = format!("an object in the output cannot be read: {error}");
        Unreadable::new("not_json", message, FIX, &line)
    })?;
    let device = word(&object.device);
    let by_design = object.unsupported.is_none();
    if let Some(why) = object.unsupported.or(object.not_applicable) {
        printed.notices.push(Notice {
            metric: object.metric,
            device,
            by_design,
            why: evidence(&why),
            fix: object.fix.as_deref().map(evidence),
            line,
        });
        return Ok(());
    }
    let value = match &object.value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    printed.values.push(PrintedValue {
        metric: object.metric.unwrap_or_default(),
        device,
        part: word(&object.part),
        // A value in another unit than the metric's is then refused like any other non-number.
        text: format!("{value} {}", object.unit.unwrap_or_default()),
        line,
    });
    Ok(())
}

fn word(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

pub(super) fn example_lines(file: &CheckFile) -> Vec<String> {
    let line = |(name, metric): (&String, &Metric)| {
        let device = match metric.per {
            Per::Node => "",
            Per::Gpu => r#""device": "gpu{device}", "#,
            Per::Nic => r#""device": "{device}", "#,
        };
        format!(r#"{{"metric": "{name}", {device}"value": {{{name}}}}}"#)
    };
    file.metrics.iter().map(line).collect()
}
