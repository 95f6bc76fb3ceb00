//! The signs that a job was meant to use a faster network than TCP.

use super::{Citation, Line, note};

/// Parts of the names of plugins that are installed only where their fabric is. HPC-X's verbs
/// plugin is not among them: NVIDIA's images load it on any machine.
const SITE_PLUGINS: [&str; 7] = ["OFI", "Libfabric", "gIB", "FasTrak", "TCPX", "SPCX", "ANP"];

#[derive(Default)]
pub(crate) struct Requests {
    /// A setting that names a network plugin, or a line from a plugin that only fast fabrics have.
    pub(crate) plugin: Option<Citation>,
    /// A setting for InfiniBand or RoCE, or an IP interface on an InfiniBand port.
    verbs: Option<Citation>,
    /// `NCCL_IB_HCA`, with which a user may leave NICs out on purpose.
    pub(crate) chosen_nics: Option<Citation>,
    /// `NCCL_IB_DISABLE=1`.
    pub(crate) verbs_disabled: Option<Citation>,
    /// `NCCL_NET=Socket`.
    pub(crate) socket: Option<Citation>,
}

impl Requests {
    /// The line that asks for a fast network, unless another turns that network off.
    pub(crate) fn fast_network(&self) -> Option<&Citation> {
        let verbs = self
            .verbs
            .as_ref()
            .filter(|_| self.verbs_disabled.is_none());
        let request = self.plugin.as_ref().or(verbs);
        request.filter(|_| self.socket.is_none())
    }

    /// Records `NCCL_NET_PLUGIN set by environment to spcx`, or `NCCL_IB_HCA set to mlx5`.
    pub(crate) fn add_setting(&mut self, line: Line<'_>, message: &str) {
        let setting = &message["NCCL_".len()..];
        let families = ["IB_", "NET", "FASTRAK_", "GPUDIRECTTCPX_"];
        if !families.iter().any(|family| setting.starts_with(family)) {
            return;
        }
        let (Some((name, _)), Some((_, value))) =
            (setting.split_once(" set "), setting.split_once(" to "))
        else {
            return;
        };
        let value = value.trim_end_matches(['.', ' ']).to_ascii_lowercase();
        let first = match name {
            "NET" if value == "socket" => &mut self.socket,
            "NET_PLUGIN" if matches!(&*value, "" | "none") || value.contains("socket") => return,
            "NET" | "NET_PLUGIN" => &mut self.plugin,
            "IB_DISABLE" if value != "0" => &mut self.verbs_disabled,
            "IB_HCA" => {
                note(&mut self.chosen_nics, line);
                &mut self.verbs
            }
            _ if name.starts_with("IB_") => &mut self.verbs,
            _ if name.starts_with("NET") => return,
            _ => &mut self.plugin,
        };
        note(first, line);
    }

    /// Records the `text` of a line that starts with `NET/` and the name of a `plugin`.
    pub(crate) fn add_plugin_line(&mut self, line: Line<'_>, plugin: &str, text: &str) {
        if plugin == "Socket" {
            if text.starts_with("Using [0]ib") {
                note(&mut self.verbs, line);
            }
        } else if self.plugin.is_none() && plugin != "IB" {
            // A library with a suffix, such as libnccl-net-spcx.so, is looked for only on request.
            let was_named = text.contains("ccl-net-") && !text.contains("ccl-net-none");
            let name = text.strip_prefix("Loaded net plugin ").unwrap_or(plugin);
            if was_named || SITE_PLUGINS.iter().any(|part| name.contains(part)) {
                note(&mut self.plugin, line);
            }
        }
    }
}
