//! Sizes and times in Slurm's notation.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An amount of memory in MiB, Slurm's own unit.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Mib(pub u64);

impl Mib {
    /// Rounds bytes up.
    pub fn from_bytes(bytes: u64) -> Self {
        Self(bytes.div_ceil(1 << 20))
    }

    /// The amount in bytes.
    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(1 << 20)
    }
}

/// Reads `165264K`, `120.98M`, `2GB` or a bare number of `unit` bytes.
pub(crate) fn bytes(text: &str, unit: u64) -> Option<u64> {
    let text = text.trim();
    let (number, suffix) =
        text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = match suffix.to_uppercase().as_str() {
        "" => unit,
        "K" | "KB" | "KIB" => 1 << 10,
        "M" | "MB" | "MIB" => 1 << 20,
        "G" | "GB" | "GIB" => 1 << 30,
        "T" | "TB" | "TIB" => 1 << 40,
        "P" | "PB" | "PIB" => 1 << 50,
        _ => return None,
    };
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u128 = format!("{whole}{fraction}")
        .parse()
        .ok()
        .filter(|_| !whole.starts_with('+'))?;
    let scale = 10_u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    u64::try_from(digits.checked_mul(unit.into())?.div_ceil(scale)).ok()
}

impl From<u64> for Mib {
    fn from(count: u64) -> Self {
        Self(count)
    }
}

impl From<Mib> for u64 {
    fn from(Mib(count): Mib) -> Self {
        count
    }
}

impl FromStr for Mib {
    type Err = String;

    /// Takes what sbatch takes, and also `1.5G` and `2GiB`. No unit means MiB.
    fn from_str(text: &str) -> Result<Self, String> {
        bytes(text, 1 << 20)
            .map(Self::from_bytes)
            .ok_or_else(|| format!("`{text}` is not a size such as 512M or 16G"))
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mib if mib > 0 && mib.is_multiple_of(1024) => f.pad(&format!("{}G", mib / 1024)),
            mib => f.pad(&format!("{mib}M")),
        }
    }
}

/// A time limit. Slurm rounds limits up to whole minutes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Minutes(pub u64);

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S` as seconds.
pub(crate) fn seconds(text: &str) -> Option<u64> {
    let number = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.trim().split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text.trim()),
    };
    let parts = clock.split(':').map(number).collect::<Option<Vec<_>>>()?;
    let (hours, minutes, seconds) = match (days, parts.as_slice()) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (None, &[minutes]) => (0, minutes, 0),
        _ => return None,
    };
    Some(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds)
}

/// Reads `90m`, `12h` or `1d12h` as seconds.
fn seconds_with_units(text: &str) -> Option<u64> {
    text.trim()
        .split_inclusive(['d', 'h', 'm', 's'])
        .try_fold(0_u64, |total, part| {
            let (number, unit) = part.split_at_checked(part.len() - 1)?;
            let unit = match unit {
                "d" => 86_400,
                "h" => 3600,
                "m" => 60,
                "s" => 1,
                _ => return None,
            };
            total.checked_add(u64::from(number.trim().parse::<u32>().ok()?) * unit)
        })
}

impl From<u64> for Minutes {
    fn from(count: u64) -> Self {
        Self(count)
    }
}

impl From<Minutes> for u64 {
    fn from(Minutes(count): Minutes) -> Self {
        count
    }
}

impl FromStr for Minutes {
    type Err = String;

    /// Takes sbatch's forms, and also `90m`, `12h` and `2d`. A limit of 0, which to Slurm is no
    /// limit, is an error like `UNLIMITED`.
    fn from_str(text: &str) -> Result<Self, String> {
        seconds(text)
            .or_else(|| seconds_with_units(text))
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Self(seconds.div_ceil(60)))
            .ok_or_else(|| {
                format!("`{text}` is not a time such as 90, 12:00:00, 2-00:00:00 or 12h")
            })
    }
}

impl fmt::Display for Minutes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clock = format!("{:02}:{:02}:00", self.0 / 60 % 24, self.0 % 60);
        match self.0 / 1440 {
            0 => f.pad(&clock),
            days => f.pad(&format!("{days}-{clock}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024_rounded_up() {
        for (text, want) in [
            ("100", Some(100)),
            ("1500K", Some(2)),
            ("2GB", Some(2048)),
            ("1.5g", Some(1536)),
            ("120.98M", Some(121)),
            ("1T", Some(1 << 20)),
            ("-1G", None),
            ("NaN", None),
            ("1e9", None),
            ("G", None),
            ("", None),
            ("99999999999999P", None),
        ] {
            assert_eq!(text.parse::<Mib>().ok(), want.map(Mib), "{text:?}");
        }
    }

    #[test]
    fn times_take_every_form_of_sbatch() {
        for (text, want) in [
            ("90", Some(90)),
            ("1:30", Some(2)),
            ("2:00:00", Some(120)),
            ("1-12", Some(2160)),
            ("1-0:30", Some(1470)),
            ("1d12h", Some(2160)),
            ("0", None),
            ("UNLIMITED", None),
            ("1:2:3:4", None),
            ("é", None),
            ("", None),
        ] {
            assert_eq!(text.parse::<Minutes>().ok(), want.map(Minutes), "{text:?}");
        }
        assert_eq!(Minutes(1470).to_string(), "1-00:30:00");
    }
}
