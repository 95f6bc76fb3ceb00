//! PCI addresses, links and paths, from `/sys/bus/pci/devices`.

use std::collections::BTreeMap;

use crate::text::number;
use crate::{majority, sysfs};

/// The command that prints what [`Bus::read`] reads. It needs only a POSIX shell's tools.
pub const COMMAND: [&str; 5] = ["sh", "-c", include_str!("pci.sh"), "flow-pci", "/sys"];

const NVIDIA: &str = "0x10de";
const AMD: &str = "0x1002";

/// A PCI address as sysfs writes it: `00000000:3B:00.0` is `0000:3b:00.0`. Without a function,
/// as in the kernel log, it is function 0.
pub fn address(text: &str) -> Option<String> {
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let (slot, function) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
    let mut parts = slot.split(':');
    let (domain, bus, device) = (parts.next()?, parts.next()?, parts.next()?);
    if domain.len() < 4 || bus.len() != 2 || device.len() != 2 || parts.next().is_some() {
        return None;
    }
    Some(format!(
        "{:04x}:{:02x}:{:02x}.{:x}",
        hex(domain)?,
        hex(bus)?,
        hex(device)?,
        hex(function)?
    ))
}

/// A PCIe link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    /// The speed of a lane, in GT/s.
    pub speed: f64,
    /// The number of lanes.
    pub width: u32,
}

impl Link {
    /// What it carries in one direction, in Gb/s.
    pub fn gbps(self) -> f64 {
        let coding = if self.speed < 8.0 { 0.8 } else { 128.0 / 130.0 };
        self.speed * f64::from(self.width) * coding
    }
}

/// The devices of one node's bus, by address.
#[derive(Clone, Debug, Default)]
pub struct Bus(BTreeMap<String, Device>);

/// A device or a bridge.
#[derive(Clone, Debug, Default)]
pub struct Device {
    /// Its address.
    pub address: String,
    files: Vec<(String, String)>,
}

impl Bus {
    /// Reads lines of `ADDRESS/FILE:VALUE`, under any folder.
    pub fn read(text: &str) -> Self {
        let mut devices = BTreeMap::new();
        for (path, value) in sysfs::entries(text) {
            let owner = path
                .rsplit('/')
                .find_map(|folder| Some((folder, address(folder)?)));
            if let Some((folder, address)) = owner
                && let Some((_, file)) = path.rsplit_once(folder)
            {
                let device = devices.entry(address).or_insert_with_key(|address| Device {
                    address: address.clone(),
                    files: Vec::new(),
                });
                device
                    .files
                    .push((file.trim_start_matches('/').to_owned(), value.to_owned()));
            }
        }
        Self(devices)
    }

    /// All devices and bridges, in order.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.0.values()
    }

    /// The device at an address.
    pub fn get(&self, address: &str) -> Option<&Device> {
        self.0.get(address)
    }

    /// The GPUs, in order. One of another model than most, such as a display's, is left out.
    pub fn gpus(&self) -> Vec<&Device> {
        let is_gpu = |device: &&Device| device.is_gpu();
        let model = majority(
            self.devices()
                .filter(is_gpu)
                .map(|gpu| (gpu.file("class"), gpu.file("device"))),
        );
        let is_usual = |gpu: &&Device| Some((gpu.file("class"), gpu.file("device"))) == model;
        self.devices().filter(is_gpu).filter(is_usual).collect()
    }

    /// The slowest link between a device and the CPU, with the address of its owner.
    pub fn slowest_link<'a>(&'a self, device: &'a Device) -> Option<(&'a str, Link)> {
        let bridges = device.path().filter_map(|hop| self.get(hop));
        let links = [device]
            .into_iter()
            .chain(bridges)
            .filter_map(|hop| Some((hop.address.as_str(), hop.link()?)));
        links.min_by(|a, b| a.1.gbps().total_cmp(&b.1.gbps()))
    }
}

impl Device {
    /// The first line of one of its files.
    pub fn file(&self, name: &str) -> Option<&str> {
        self.lines()
            .find(|(file, _)| *file == name)
            .map(|(_, line)| line)
    }

    /// Every line of its files, with the file's name.
    pub fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files
            .iter()
            .map(|(file, line)| (file.as_str(), line.as_str()))
    }

    /// Whether it is a GPU. The other devices of these makers are not collected.
    pub fn is_gpu(&self) -> bool {
        matches!(self.file("vendor"), Some(NVIDIA | AMD))
    }

    /// Whether AMD made it.
    pub fn is_amd(&self) -> bool {
        self.file("vendor") == Some(AMD)
    }

    /// Its NUMA node. The kernel's -1 means that it is unknown.
    pub fn numa(&self) -> Option<u32> {
        number(self.file("numa_node")?)
    }

    /// Its link as it is now.
    pub fn link(&self) -> Option<Link> {
        self.read_link("current_link_speed", "current_link_width")
    }

    /// The best link that it can have.
    pub fn best_link(&self) -> Option<Link> {
        self.read_link("max_link_speed", "max_link_width")
    }

    fn read_link(&self, speed: &str, width: &str) -> Option<Link> {
        // Virtual functions show a width of 0, 63 or 255.
        let width = number(self.file(width)?).filter(|width| (1..=32).contains(width))?;
        Some(Link {
            speed: number(self.file(speed)?)?,
            width,
        })
    }

    /// Its root complex, the bridges above it, and itself.
    pub fn path(&self) -> impl Iterator<Item = &str> {
        let folders = self.file("path").unwrap_or_default().split('/');
        folders.skip_while(|folder| !folder.starts_with("pci"))
    }

    /// The steps from it to `other`, by way of the lowest bridge above both.
    pub fn hops(&self, other: &Self) -> usize {
        let shared = self
            .path()
            .zip(other.path())
            .take_while(|(a, b)| a == b)
            .count();
        self.path().count() + other.path().count() - 2 * shared
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use super::*;

    #[test]
    fn addresses_of_every_tool_agree() {
        for text in ["00000000:3B:00.0", "0000:3b:00.0", "0000:3b:00"] {
            assert_eq!(address(text).as_deref(), Some("0000:3b:00.0"));
        }
        assert_eq!(address("16:24:18"), None);
        assert_ne!(address("00000008:01:00.0"), address("00000009:01:00.0"));
    }

    #[test]
    fn a_real_shell_finds_the_gpu_and_its_slowest_bridge() {
        let sys = tempfile::tempdir().unwrap();
        let index = sys.path().join("bus/pci/devices");
        fs::create_dir_all(&index).unwrap();
        for (path, vendor, class, width) in [
            ("0000:15:01.0", "0x8086", "0x060400", "8"),
            ("0000:15:01.0/0000:18:00.0", NVIDIA, "0x030200", "16"),
            ("0000:15:02.0", NVIDIA, "0x068000", "2"),
        ] {
            let folder = sys.path().join("devices/pci0000:15").join(path);
            fs::create_dir_all(&folder).unwrap();
            for (file, value) in [
                ("vendor", vendor),
                ("class", class),
                ("numa_node", "-1"),
                ("current_link_width", width),
                ("current_link_speed", "32.0 GT/s PCIe"),
            ] {
                fs::write(folder.join(file), format!("{value}\n")).unwrap();
            }
            symlink(&folder, index.join(folder.file_name().unwrap())).unwrap();
        }
        let output = Command::new("sh")
            .args(&COMMAND[1..4])
            .arg(sys.path())
            .output()
            .unwrap();
        let bus = Bus::read(&String::from_utf8(output.stdout).unwrap());
        let [gpu] = bus.gpus()[..] else {
            panic!("{bus:?}")
        };
        assert_eq!((gpu.address.as_str(), gpu.numa()), ("0000:18:00.0", None));
        let (bridge, link) = bus.slowest_link(gpu).unwrap();
        assert_eq!((bridge, link.gbps().round()), ("0000:15:01.0", 252.0));
    }
}
