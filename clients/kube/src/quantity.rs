//! Counts in Kubernetes' quantity notation.

use serde_json::Value;

/// Reads a count of devices. The server rewrites counts, so that 1000 comes back as `1k`.
pub fn whole_quantity(quantity: &Value) -> Option<u64> {
    let Some(text) = quantity.as_str() else {
        return quantity.as_u64();
    };
    let (digits, suffix) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let count: u64 = digits.parse().ok()?;
    let factor = match suffix {
        "" => 1,
        "m" => return count.is_multiple_of(1000).then_some(count / 1000),
        "k" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        _ => 10_u64.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?,
    };
    count.checked_mul(factor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_are_whole_or_absent() {
        for (quantity, want) in [
            (json!(8), Some(8)),
            (json!("8"), Some(8)),
            (json!("1k"), Some(1000)),
            (json!("1Ki"), Some(1024)),
            (json!("1e3"), Some(1000)),
            (json!("4000m"), Some(4)),
            (json!("500m"), None),
            (json!("-1"), None),
            (json!("9e99"), None),
            (json!(""), None),
            (json!(null), None),
        ] {
            assert_eq!(whole_quantity(&quantity), want, "{quantity}");
        }
    }
}
