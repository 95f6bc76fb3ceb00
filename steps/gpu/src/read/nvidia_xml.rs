//! `nvidia-smi -q -x`, whole or in part.

use flow_checks::Fields;
use flow_checks::text::number;

use super::nvidia_smi::{SmiOutput, gpus};

/// An excerpt is recognised by a tag that starts with one of these.
const SECTIONS: [&str; 9] = [
    "<ecc_errors>",
    "<remapped_row",
    "<dram_uncorrectable>",
    "<retired_pages>",
    "<clocks_event_reason",
    "<clocks_throttle_reason",
    "<gpu_recovery_action>",
    "<pci_gpu_link_info>",
    "<vgpu_software_licensed_product>",
];

/// The starts of tags' names, each with the elements above it that an excerpt may have lost.
const PARENTS: [(&str, &str); 8] = [
    ("remapped_row_", "remapped_rows"),
    ("sram_", "ecc_errors.volatile"),
    ("dram_", "ecc_errors.volatile"),
    ("volatile", "ecc_errors"),
    ("aggregate", "ecc_errors"),
    ("clocks_event_reason_", "clocks_event_reasons"),
    ("clocks_throttle_reason_", "clocks_throttle_reasons"),
    ("pci_gpu_link_info", "pci"),
];

pub(super) fn read(text: &str) -> Option<SmiOutput> {
    document(text).or_else(|| {
        fragment(text).map(|smi| SmiOutput {
            is_excerpt: true,
            ..smi
        })
    })
}

fn document(text: &str) -> Option<SmiOutput> {
    const END: &str = "</nvidia_smi_log>";
    let text = &text[text.find("<nvidia_smi_log")?..];
    let text = text.find(END).map_or(text, |end| &text[..end + END.len()]);
    let document = match roxmltree::Document::parse(text) {
        Ok(document) => document,
        Err(error) => {
            return Some(SmiOutput {
                damage: Some(format!("the XML is broken: {error}")),
                ..fragment(text).unwrap_or_default()
            });
        }
    };
    let children = || document.root_element().children();
    let top = |name| children().find(|child| child.has_tag_name(name))?.text();
    let section = |gpu: roxmltree::Node<'_, '_>| {
        let mut fields = Fields::default();
        fields.insert(
            "driver_version",
            top("driver_version")
                .or(top("kmd_version"))
                .unwrap_or_default(),
        );
        fields.insert("pci.bus_id", gpu.attribute("id").unwrap_or_default());
        for leaf in gpu
            .descendants()
            .filter(|node| node.is_element() && node.first_element_child().is_none())
        {
            let above = leaf.ancestors().take_while(|node| *node != gpu);
            let mut path: Vec<&str> = above.map(|node| node.tag_name().name()).collect();
            path.reverse();
            fields.insert(&path.join("."), leaf.text().unwrap_or_default());
        }
        fields
    };
    let sections: Vec<Fields> = children()
        .filter(|child| child.has_tag_name("gpu"))
        .map(section)
        .collect();
    Some(SmiOutput {
        gpus: gpus(&sections),
        attached: top("attached_gpus").and_then(number),
        ..SmiOutput::default()
    })
}

/// Reads the tags of text that an XML parser refuses, because its start or its end is missing.
fn fragment(text: &str) -> Option<SmiOutput> {
    SECTIONS.iter().find(|mark| text.contains(**mark))?;
    let mut sections = Vec::new();
    let mut fields = Fields::default();
    let mut open: Vec<&str> = Vec::new();
    for (tag, value) in text.split('<').filter_map(|piece| piece.split_once('>')) {
        if let Some(id) = tag.strip_prefix("gpu id=") {
            sections.push(std::mem::take(&mut fields));
            fields.insert("pci.bus_id", id.trim_matches('"'));
            open.clear();
        } else if let Some(name) = tag.strip_prefix('/') {
            open.truncate(open.iter().rposition(|open| *open == name).unwrap_or(0));
        } else if !tag.contains([' ', '/']) && tag != "nvidia_smi_log" && open.len() < 8 {
            let parent = PARENTS
                .iter()
                .find(|(start, _)| open.is_empty() && tag.starts_with(start));
            open.extend(parent.map(|(_, parent)| *parent));
            open.push(tag);
            let path = open.join(".");
            if !value.trim().is_empty() {
                if fields.get(&[&path]).is_some()
                    && !path.starts_with("supported_")
                    && !path.starts_with("processes")
                {
                    sections.push(std::mem::take(&mut fields));
                }
                fields.insert(&path, value);
            }
        }
    }
    sections.push(fields);
    sections.retain(|fields| fields.iter().next().is_some());
    let mut gpus = gpus(&sections);
    for gpu in &mut gpus {
        gpu.index = None;
    }
    Some(SmiOutput {
        gpus,
        ..SmiOutput::default()
    })
}
