//! Files of `/sys`, as `grep -H .` prints them.

/// Each line's path and value.
pub fn entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| entry(line.trim()))
}

/// The path ends at the first colon that is not inside a folder named as a PCI address.
fn entry(line: &str) -> Option<(&str, &str)> {
    let mut start = 0;
    for part in line.split('/') {
        let is_folder = || crate::pci::is_address(part) || part.starts_with("pci0");
        if let Some((name, _)) = part.split_once(':').filter(|_| !is_folder()) {
            let (path, value) = line.split_at(start + name.len());
            return (start > 0 && !path.contains(' ')).then(|| (path, value[1..].trim()));
        }
        start += part.len() + 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colons_and_slashes_stay_on_their_side() {
        for (line, want) in [
            (
                "a/ports/1/rate:400 Gb/sec (4X NDR)",
                Some(("a/ports/1/rate", "400 Gb/sec (4X NDR)")),
            ),
            (
                "0000:18:00.0/path:/sys/devices/pci0000:15/0000:18:00.0",
                Some(("0000:18:00.0/path", "/sys/devices/pci0000:15/0000:18:00.0")),
            ),
            ("grep: a/ports/1/gid_attrs/types/2: Invalid argument", None),
        ] {
            assert_eq!(entry(line), want);
        }
    }
}
