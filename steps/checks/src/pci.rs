//! PCI addresses, links and paths, from `/sys/bus/pci/devices`.

use std::collections::BTreeMap;

use crate::text::number;
use crate::{majority, sysfs};

/// The command that prints what [`Bus::read`] reads. It needs only a POSIX shell's tools.
pub const COMMAND: [&str; 5] = ["sh", "-c", include_str!("pci.sh"), "flow-pci", "/sys"];

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;

/// A PCI address as sysfs writes it: `00000000:3B:00.0` is `0000:3b:00.0`. Without a function,
/// as in the kernel log, it is function 0.
pub fn address(text: &str) -> Option<String> {
    let [domain, bus, device, function] = address_numbers(text)?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

/// Whether [`address`] can read `text`.
pub fn is_address(text: &str) -> bool {
    address_numbers(text).is_some()
}

fn address_numbers(text: &str) -> Option<[u32; 4]> {
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let (slot, function) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
    let mut parts = slot.split(':');
    let (domain, bus, device) = (parts.next()?, parts.next()?, parts.next()?);
    if domain.len() < 4 || bus.len() != 2 || device.len() != 2 || parts.next().is_some() {
        return None;
    }
    Some([hex(domain)?, hex(bus)?, hex(device)?, hex(function)?])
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
    /// Virtual functions show a width of 0, 63 or 255, which is not a real link.
    fn new(speed: f64, width: u32) -> Option<Self> {
        (1..=32).contains(&width).then_some(Self { speed, width })
    }

    /// Its bandwidth in one direction, in Gb/s.
    pub fn gbps(self) -> f64 {
        let coding = if self.speed < 8.0 { 0.8 } else { 128.0 / 130.0 };
        self.speed * f64::from(self.width) * coding
    }
}

/// The devices of one node's bus, by address.
#[derive(Clone, Debug, Default)]
pub struct Bus {
    /// Sorted by address.
    devices: Vec<Device>,
    /// The positions of the GPUs in `devices`.
    gpus: Vec<usize>,
}

/// A device or a bridge.
#[derive(Clone, Debug, Default)]
pub struct Device {
    /// Its address.
    pub address: String,
    vendor: Option<u32>,
    class: Option<u32>,
    model: Option<u32>,
    numa: Option<u32>,
    speed: Option<f64>,
    width: Option<u32>,
    max_speed: Option<f64>,
    max_width: Option<u32>,
    /// Its folder in sysfs, from the root complex on.
    path: String,
    /// The lines of the files that have no field above, each with the file's name.
    other_files: Vec<(String, String)>,
}

impl Bus {
    /// Reads lines of `ADDRESS/FILE:VALUE`, under any folder.
    pub fn read(text: &str) -> Self {
        let mut devices = BTreeMap::new();
        for (path, value) in sysfs::entries(text) {
            let owner = path
                .rsplit('/')
                .find_map(|folder| Some((folder, address_numbers(folder)?)));
            if let Some((folder, numbers)) = owner
                && let Some((_, file)) = path.rsplit_once(folder)
            {
                let device = devices.entry(numbers).or_insert_with(|| Device {
                    address: address(folder).unwrap_or_default(),
                    ..Device::default()
                });
                device.add(file.trim_start_matches('/'), value);
            }
        }
        let mut devices: Vec<Device> = devices.into_values().collect();
        devices.sort_by(|a, b| a.address.cmp(&b.address));
        let kind = |device: &Device| device.is_gpu().then_some((device.class, device.model));
        let commonest = majority(devices.iter().filter_map(kind));
        let gpus = (0..devices.len())
            .filter(|at| commonest.is_some() && kind(&devices[*at]) == commonest)
            .collect();
        Self { devices, gpus }
    }

    /// All devices and bridges, in order.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter()
    }

    /// The device at an address.
    pub fn get(&self, address: &str) -> Option<&Device> {
        let found = self
            .devices
            .binary_search_by(|device| device.address.as_str().cmp(address));
        Some(&self.devices[found.ok()?])
    }

    /// The GPUs, in order. A GPU of another model than most, such as a display's, is left out.
    pub fn gpus(&self) -> Vec<&Device> {
        self.gpus.iter().map(|at| &self.devices[*at]).collect()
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
    /// If a file is listed twice, as a bridge above two devices is, the first value is kept.
    fn add(&mut self, file: &str, value: &str) {
        let id = || u32::from_str_radix(value.strip_prefix("0x")?, 16).ok();
        match file {
            "vendor" => self.vendor = self.vendor.or_else(id),
            "class" => self.class = self.class.or_else(id),
            "device" => self.model = self.model.or_else(id),
            "numa_node" => self.numa = self.numa.or_else(|| number(value)),
            "current_link_speed" => self.speed = self.speed.or_else(|| number(value)),
            "current_link_width" => self.width = self.width.or_else(|| number(value)),
            "max_link_speed" => self.max_speed = self.max_speed.or_else(|| number(value)),
            "max_link_width" => self.max_width = self.max_width.or_else(|| number(value)),
            "path" if self.path.is_empty() => {
                let root = value.find("/pci").map(|slash| slash + 1);
                let root = value.starts_with("pci").then_some(0).or(root);
                root.map_or("", |at| &value[at..])
                    .clone_into(&mut self.path);
            }
            _ => self.other_files.push((file.to_owned(), value.to_owned())),
        }
    }

    /// The first line of a file that has no method of its own, such as `serial_number`.
    pub fn file(&self, name: &str) -> Option<&str> {
        self.lines()
            .find(|(file, _)| *file == name)
            .map(|(_, line)| line)
    }

    /// Every line of such files, with the file's name.
    pub fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.other_files
            .iter()
            .map(|(file, line)| (file.as_str(), line.as_str()))
    }

    /// Whether it is a GPU. [`COMMAND`] prints no other devices of NVIDIA or AMD.
    pub fn is_gpu(&self) -> bool {
        matches!(self.vendor, Some(NVIDIA | AMD))
    }

    /// Whether AMD made it.
    pub fn is_amd(&self) -> bool {
        self.vendor == Some(AMD)
    }

    /// Its NUMA node, unless the kernel shows -1 for unknown.
    pub fn numa(&self) -> Option<u32> {
        self.numa
    }

    /// Its link as it is now.
    pub fn link(&self) -> Option<Link> {
        Link::new(self.speed?, self.width?)
    }

    /// The best link that it can have.
    pub fn best_link(&self) -> Option<Link> {
        Link::new(self.max_speed?, self.max_width?)
    }

    /// Its root complex, the bridges above it, and itself.
    pub fn path(&self) -> impl Iterator<Item = &str> {
        self.path.split_terminator('/')
    }

    /// The number of hops from it to `other`, through the lowest bridge above both.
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
            ("0000:15:01.0/0000:18:00.0", "0x10de", "0x030200", "16"),
            ("0000:15:02.0", "0x10de", "0x068000", "2"),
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
