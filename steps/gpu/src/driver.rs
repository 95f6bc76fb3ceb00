//! Reads the NVIDIA driver's `version` and `params` files.

use schemars::JsonSchema;
use serde::Serialize;

/// The driver's name for the flag, in `params`.
pub(crate) const FLAG: &str = "GrdmaPciTopoCheckOverride";

/// The first branch that has the flag, and the first that ignores it on Grace.
const FIRST_WITH_FLAG: u32 = 570;
const FIRST_IGNORING_FLAG: u32 = 595;

/// What a node's driver says of the flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Flag {
    /// The driver is of a branch (595 on) where the flag cannot help.
    Ineffective,
    /// The driver is older than the flag.
    TooOld,
    /// It is not 1.
    Unset,
    /// The driver's files could not be read.
    Unreadable,
    /// It is 1.
    Set,
}

/// The version in the text of `/proc/driver/nvidia/version`, such as `580.105.08`.
pub(crate) fn version(text: &str) -> Option<&str> {
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix("NVRM version:"))?;
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    line.split_whitespace()
        .find(|word| word.contains('.') && word.split('.').all(is_number))
}

/// The version is looked at first, because a driver may list a flag that it ignores.
pub(crate) fn flag(version: Option<&str>, params: Option<&str>) -> Flag {
    let branch = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    // An empty file is treated like one that cannot be opened.
    let params = params.filter(|params| params.contains(':'));
    match (branch, params) {
        (Some(FIRST_IGNORING_FLAG..), _) => Flag::Ineffective,
        (Some(..FIRST_WITH_FLAG), _) => Flag::TooOld,
        (None, _) | (_, None) => Flag::Unreadable,
        (_, Some(params))
            if params
                .lines()
                .any(|line| line.trim_end().strip_prefix(FLAG) == Some(": 1")) =>
        {
            Flag::Set
        }
        (_, Some(_)) => Flag::Unset,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_drivers_and_not_the_compilers() {
        for (text, want) in [
            (
                "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.105.08  Release Build  (b@h)\nGCC version:  gcc version 13.3.0",
                Some("580.105.08"),
            ),
            (
                "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.26  Thu Jan 2 03:04:05 UTC 2025",
                Some("570.26"),
            ),
            (
                "NVRM version: unknown\nGCC version:  gcc version 13.3.0",
                None,
            ),
            ("cat: can't open 'version': No such file or directory", None),
        ] {
            assert_eq!(version(text), want, "{text}");
        }
    }

    #[test]
    fn only_the_whole_line_on_a_driver_that_heeds_it_is_set() {
        const SET: Option<&str> = Some("EnableMSI: 1\nGrdmaPciTopoCheckOverride: 1\n");
        for (version, params, want) in [
            (Some("570.86.15"), SET, Flag::Set),
            (Some("590.48.01"), SET, Flag::Set),
            (Some("595.45.04"), SET, Flag::Ineffective),
            (Some("1000.1"), None, Flag::Ineffective),
            (Some("565.57.01"), SET, Flag::TooOld),
            (None, SET, Flag::Unreadable),
            (Some("580.1"), None, Flag::Unreadable),
            (Some("580.1"), Some(""), Flag::Unreadable),
            (
                Some("580.1"),
                Some("GrdmaPciTopoCheckOverride: 0"),
                Flag::Unset,
            ),
            (
                Some("580.1"),
                Some("GrdmaPciTopoCheckOverride: 2"),
                Flag::Unset,
            ),
            (
                Some("580.1"),
                Some("GrdmaPciTopoCheckOverride: 10"),
                Flag::Unset,
            ),
            (
                Some("580.1"),
                Some("# GrdmaPciTopoCheckOverride: 1"),
                Flag::Unset,
            ),
            (
                Some("580.1"),
                Some("XGrdmaPciTopoCheckOverride: 1"),
                Flag::Unset,
            ),
            (
                Some("580.1"),
                Some("RegistryDwords: \"GrdmaPciTopoCheckOverride: 1\""),
                Flag::Unset,
            ),
        ] {
            assert_eq!(flag(version, params), want, "{version:?} {params:?}");
        }
    }
}
