//! `/proc/driver/nvidia/params`.

use serde_json::{Map, Value};

/// Every driver's file has at least one of these keys.
const MARKS: [&str; 5] = [
    "ResmanDebugLevel",
    "ModifyDeviceFiles",
    "EnableStreamMemOPs",
    "RegistryDwords",
    "GrdmaPciTopoCheckOverride",
];

/// Each parameter, as a number or as text. One that is absent is not 0.
pub(crate) fn read(text: &str) -> Option<Map<String, Value>> {
    let entry = |line: &str| {
        let (name, value) = line.trim().split_once(": ")?;
        let quoted = || Some(value.strip_prefix('"')?.strip_suffix('"')?.into());
        Some((
            name.to_owned(),
            value.parse::<u64>().ok().map(Value::from).or_else(quoted)?,
        ))
    };
    let params: Map<String, Value> = text.lines().filter_map(entry).collect();
    MARKS
        .iter()
        .any(|mark| params.contains_key(*mark))
        .then_some(params)
}
