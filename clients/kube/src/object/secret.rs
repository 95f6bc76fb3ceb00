//! Takes the contents out of Secrets, before they are shown or stored.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::Json;

/// `is_listed` says that `value` is among the items of a SecretList, which need no `kind`.
pub(super) fn take(value: &mut Value, is_listed: bool, contents: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                take(item, is_listed, contents);
            }
        }
        Value::Object(map) => {
            let kind = map.get("kind").map_or("", Json::text).to_owned();
            if is_listed || kind.eq_ignore_ascii_case("Secret") {
                for data in ["data", "stringData"]
                    .map(|key| map.shift_remove(key))
                    .iter()
                    .flatten()
                {
                    contents.extend(data.entries().flat_map(|(_, value)| spellings(value)));
                }
                hide_annotations(map.get_mut("metadata"));
            }
            for (key, inner) in map {
                take(inner, kind == "SecretList" && key == "items", contents);
            }
        }
        _ => {}
    }
}

fn spellings(value: &Value) -> impl Iterator<Item = String> {
    let written = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let decoded = STANDARD.decode(written.replace('\n', "")).ok();
    let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
    [STANDARD.encode(&written), written]
        .into_iter()
        .chain(decoded)
}

/// kubectl, kapp and Rancher each keep a copy of the Secret in an annotation. It may be compressed,
/// or hold an earlier password, so searching for the contents would not find it.
fn hide_annotations(metadata: Option<&mut Value>) {
    let annotations =
        metadata.and_then(|metadata| metadata.get_mut("annotations")?.as_object_mut());
    for (key, value) in annotations.into_iter().flatten() {
        if !key.starts_with("kubernetes.io/service-account.") {
            *value = "[hidden]".into();
        }
    }
}
