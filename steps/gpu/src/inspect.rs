//! Recognises a GPU tool's saved output, and judges it.

use std::collections::{BTreeMap, BTreeSet};

use flow_checks::pci::Bus;
use flow_checks::{Assessment, Part, Reading, majority};
use flow_engine::{Finding, Problem, Status};
use serde_json::{Value, json};

use crate::gpu::{Gpu, any, sum};
use crate::judge::limits::GpuLimits;
use crate::judge::{self, check, health, memory, pcie, smi_errors};
use crate::read::kernel::{self, Kind};
use crate::read::nvidia_smi::SmiOutput;
use crate::read::nvlink::Links;
use crate::read::{amd, amd_tables, dcgm, dcgm_health, nvidia_smi, nvlink, params, rocm, topo};

/// The degrees from which a GPU is worth a warning, where the output does not show its own limit.
const HOT_NVIDIA: u64 = 90;
const HOT_AMD: u64 = 100;

/// Reads and judges `text` as the output of each GPU tool, or the kernel, that it fits: the
/// likeliest first.
pub fn inspect(text: &str) -> impl Iterator<Item = Reading> {
    let readers = [
        links,
        matrix,
        amd_smi,
        amd_table,
        amd_monitor,
        rocm_smi,
        rocm_table,
        driver_params,
        dcgm_health,
        kernel_log,
    ];
    let of_nvidia_smi = nvidia_smi::forms(text)
        .into_iter()
        .map(|form| smi(&form, text));
    let others = readers.into_iter().filter_map(|reader| reader(text));
    diag(text).into_iter().chain(of_nvidia_smi).chain(others)
}

fn incomplete(message: impl Into<String>) -> Finding {
    Part::node().finding(
        check::COUNT,
        Problem::error("incomplete_output", message),
        "",
    )
}

/// Output that stops in the middle of a line has lost whatever came after it.
fn cut_short(text: &str, is_complete: fn(&str) -> bool) -> Option<Finding> {
    let last = text
        .lines()
        .next_back()
        .filter(|_| !text.ends_with('\n'))?
        .trim();
    (!is_complete(last)).then(|| incomplete("the output stops in the middle of a line"))
}

/// One value for all GPUs: the worst, or for names the commonest.
fn facts(gpus: &[Gpu]) -> Value {
    let each = || gpus.iter();
    let usual =
        |value: fn(&Gpu) -> &Option<String>| majority(each().filter_map(|gpu| value(gpu).as_ref()));
    let worst = |value: fn(&Gpu) -> &Option<String>, good: &str| {
        each()
            .filter_map(|gpu| value(gpu).as_ref())
            .min_by_key(|value| *value == good)
    };
    let least = |value: fn(&Gpu) -> Option<u64>| each().filter_map(value).min();
    // Zero would claim that the GPUs which gave no count have no errors.
    let total = |value: fn(&Gpu) -> Option<u64>| {
        sum(each().map(value)).filter(|total| *total > 0 || each().all(|gpu| value(gpu).is_some()))
    };
    let throttling = each()
        .filter_map(|gpu| gpu.clocks.throttling.clone())
        .reduce(|a, b| [a, b].concat());
    json!({
        "gpus": gpus.len(),
        "driver": usual(|gpu| &gpu.driver),
        "name": usual(|gpu| &gpu.name),
        "bus_ids": each().filter_map(|gpu| gpu.bus_id.as_ref()).collect::<Vec<_>>(),
        "memory_mib": least(|gpu| gpu.memory_mib),
        "mig": worst(|gpu| &gpu.mig, "Disabled"),
        "numa": each().map(|gpu| gpu.numa).collect::<Vec<_>>(),
        "ecc_mode": worst(|gpu| &gpu.ecc.mode, "Enabled"),
        "ecc_uncorrected_volatile": total(|gpu| gpu.ecc.uncorrected_volatile),
        "ecc_uncorrected_aggregate": total(|gpu| gpu.ecc.uncorrected_aggregate),
        "ecc_corrected_volatile": total(|gpu| gpu.ecc.corrected_volatile),
        "remap_correctable": total(|gpu| gpu.repairs.remap_correctable),
        "remap_uncorrectable": total(|gpu| gpu.repairs.remap_uncorrectable),
        "remap_pending": any(each().map(|gpu| gpu.repairs.remap_pending)),
        "remap_failure": any(each().map(|gpu| gpu.repairs.remap_failure)),
        "throttling": throttling.map(BTreeSet::from_iter),
        "pcie_gen": least(|gpu| gpu.pcie.generation),
        "pcie_gen_max": least(|gpu| gpu.pcie.generation_max),
        "pcie_width": least(|gpu| gpu.pcie.width),
        "pcie_width_max": least(|gpu| gpu.pcie.width_max),
        "pcie_replays": each().map(|gpu| gpu.pcie.replays).collect::<Vec<_>>(),
        "fabric_state": worst(|gpu| &gpu.fabric.state, "Completed"),
        "fabric_status": worst(|gpu| &gpu.fabric.status, "Success"),
        "fabric_health": worst(|gpu| &gpu.fabric.health, "Healthy"),
        "clique_id": majority(each().filter_map(|gpu| gpu.fabric.clique_id)),
        "recovery_action": worst(|gpu| &gpu.recovery_action, "None"),
        "gpu_list": gpus,
    })
}

fn of_gpus(tool: &'static str, gpus: &[Gpu], mut findings: Vec<Finding>) -> Reading {
    // For a single GPU of unknown model, nothing suggests that 8 lanes are by design.
    let may_be_cards = !gpus.iter().any(Gpu::is_on_baseboard)
        && (gpus.len() > 1 || gpus.iter().all(|gpu| gpu.name.is_some()));
    let best_slot = pcie::BestSlot {
        may_be_half_wired: may_be_cards && pcie::none_is_wider(gpus),
        ..pcie::BestSlot::default()
    };
    let mut assessment = Assessment::default();
    health::judge(gpus, &GpuLimits::default(), &mut assessment);
    pcie::judge(gpus, &GpuLimits::default(), best_slot, &mut assessment);
    findings.extend(assessment.findings);
    let hot = if tool == "nvidia-smi" {
        HOT_NVIDIA
    } else {
        HOT_AMD
    };
    findings.extend(gpus.iter().filter_map(|gpu| heat(gpu, hot)));
    if !findings
        .iter()
        .any(|finding| finding.status == Status::Error)
    {
        findings.extend(memory::missing_ecc_counts(gpus));
        findings.extend(one_gpu_short(gpus));
    }
    Reading::new(tool, facts(gpus), findings)
}

/// Warns of a hot GPU. The default table shows its temperature, but not whether it is throttled.
fn heat(gpu: &Gpu, hot: u64) -> Option<Finding> {
    let clocks = &gpu.clocks;
    let is_unexplained = clocks.throttling.is_none() && clocks.margin.is_none();
    let degrees = clocks
        .temperature
        .filter(|degrees| *degrees >= hot && is_unexplained)?;
    let problem = Problem::warn("too_hot", format!("it is at {degrees} C, where most GPUs slow down"))
        .with_fix("see whether it is throttled with `nvidia-smi -q` or `amd-smi metric`, and check the cooling");
    Some(gpu.part().finding(check::THROTTLING, problem, ""))
}

/// Seven GPUs are only a warning in a file, because a job sees only the GPUs that it was given.
fn one_gpu_short(gpus: &[Gpu]) -> Option<Finding> {
    let problem = Problem::warn(
        "count_unproven",
        "the output lists 7 GPUs of a model that comes 8 to a baseboard",
    )
    .with_fix(
        "unless the job was given only 7, look for the eighth with `lspci` and in the kernel log",
    );
    (gpus.len() == 7 && gpus.iter().all(Gpu::is_on_baseboard))
        .then(|| Part::node().finding(check::COUNT, problem, ""))
}

fn smi(smi: &SmiOutput, text: &str) -> Reading {
    let mut findings = smi_errors::judge(smi);
    if findings.is_empty() && smi.gpus.is_empty() {
        findings.push(incomplete("the output lists no GPU"));
    } else if let Some(gap) = smi.gap().filter(|_| !smi.is_excerpt) {
        let problem = Problem::warn("partial_output", gap);
        findings.push(Part::node().finding(check::COUNT, problem, ""));
    }
    if text.contains("NVSMI LOG") {
        findings.extend(cut_short(text, |line| {
            line.contains(": ") || line.ends_with(['$', '#', '`'])
        }));
    }
    let mut reading = of_gpus("nvidia-smi", &smi.gpus, findings);
    reading.facts["error"] = json!(smi.failures.first());
    if smi.is_excerpt {
        excerpt(reading)
    } else {
        reading
    }
}

/// An excerpt can prove a fault, but it cannot prove that there is none, so it never passes.
fn excerpt(
    Reading {
        tool,
        status,
        facts,
        mut findings,
    }: Reading,
) -> Reading {
    findings.retain(|finding| finding.reason.as_deref() != Some("ecc_unmeasured"));
    if status < Status::Fail {
        let problem = Problem::unsupported(
            "partial_output",
            "this is an excerpt, and its lines show no failure",
        )
        .with_fix("save the whole output of `nvidia-smi -q`");
        findings.push(Part::node().finding(check::COUNT, problem, ""));
    }
    Reading::new(tool, facts, findings)
}

fn amd_smi(text: &str) -> Option<Reading> {
    Some(of_gpus("amd-smi", &amd::read(&[text])?, Vec::new()))
}

fn amd_table(text: &str) -> Option<Reading> {
    Some(of_gpus("amd-smi", &amd_tables::overview(text)?, Vec::new()))
}

fn amd_monitor(text: &str) -> Option<Reading> {
    Some(of_gpus("amd-smi", &amd_tables::monitor(text)?, Vec::new()))
}

fn rocm_table(text: &str) -> Option<Reading> {
    Some(of_gpus("rocm-smi", &amd_tables::concise(text)?, Vec::new()))
}

fn dcgm_health(text: &str) -> Option<Reading> {
    let (status, rows) = dcgm_health::read(text)?;
    let problem = Problem::new(
        status,
        "health_watch",
        "DCGM's health watch reports a problem",
    )
    .with_fix("follow DCGM's message");
    let finding =
        (status > Status::Pass).then(|| Part::node().finding(check::DIAG, problem, &rows));
    Some(Reading::new(
        "dcgmi health",
        json!({}),
        finding.into_iter().collect(),
    ))
}

fn rocm_smi(text: &str) -> Option<Reading> {
    let empty = || {
        text.contains("No JSON data to report").then(|| {
            of_gpus(
                "rocm-smi",
                &[],
                vec![incomplete(
                    "rocm-smi has no JSON for this; save its text instead",
                )],
            )
        })
    };
    rocm::read(text)
        .map(|gpus| of_gpus("rocm-smi", &gpus, Vec::new()))
        .or_else(empty)
}

fn links(text: &str) -> Option<Reading> {
    let gpus = nvlink::read(text)?;
    let expected = judge::nvlink::expected(&gpus);
    let mut assessment = Assessment::default();
    judge::nvlink::judge(
        &gpus,
        expected,
        judge::nvlink::fastest(&gpus),
        &mut assessment,
    );
    // A file offers no second look at the counters, so any recovery fails.
    for links in &gpus {
        judge::nvlink::errors(links, true, &mut assessment);
    }
    let mut findings = assessment.findings;
    findings.extend(cut_short(text, |line| {
        ["GB/s", "inactive>", "inactive", ")", "$", "#", "`"]
            .iter()
            .any(|end| line.ends_with(end))
            || line.matches(": ").count() > 1
            || line.to_lowercase().contains("sleep")
    }));
    if expected == 0 && gpus.iter().all(|links| links.errors.is_empty()) {
        findings.push(Part::node().finding(
            check::NVLINK,
            Problem::warn("no_nvlink", "the output shows no NVLink that is up"),
            "",
        ));
    }
    let by_gpu = |value: fn(&Links) -> Option<Value>| -> BTreeMap<u64, Value> {
        gpus.iter()
            .filter_map(|links| links.gpu.index.zip(value(links)))
            .collect()
    };
    let facts = json!({
        "gpus": gpus.iter().filter(|links| links.gpu.index.is_some()).count(),
        "link_gb_per_s": judge::nvlink::fastest(&gpus),
        "active_links": by_gpu(|links| links.errors.is_empty().then(|| json!(links.up()))),
        "inactive_links": by_gpu(|links| (!links.inactive.is_empty()).then(|| json!(links.inactive))),
        "errors": by_gpu(|links| (!links.errors.is_empty()).then(|| json!(links.errors))),
    });
    Some(Reading::new("nvidia-smi nvlink", facts, findings))
}

fn matrix(text: &str) -> Option<Reading> {
    let topology = topo::read(text)?;
    let rows = &topology.gpus;
    let nvlinks = |row: &topo::Row| {
        row.to_gpus
            .iter()
            .filter_map(|cell| cell.strip_prefix("NV")?.parse::<u32>().ok())
            .fold(0, u32::saturating_add)
    };
    let most = rows.iter().map(nvlinks).max().unwrap_or(0);
    let least = rows.iter().map(nvlinks).min().unwrap_or(0);
    let cut_off = |row: &topo::Row| {
        let problem = Problem::fail(
            "nvlink_down",
            "it has fewer NVLinks to the other GPUs than they have",
        )
        .with_fix("see which are down with `nvidia-smi nvlink -s`");
        Gpu {
            index: Some(row.index),
            ..Gpu::default()
        }
        .part()
        .finding(check::NVLINK, problem, &row.to_gpus.join(" "))
    };
    // A GPU's lost links lower its peers' rows too, so only the lowest rows are to blame.
    let mut findings: Vec<Finding> = rows
        .iter()
        .filter(|row| least < most && nvlinks(row) == least)
        .map(cut_off)
        .collect();
    if rows.len() < topology.columns {
        findings.push(incomplete(format!(
            "the matrix has rows for {} of its {} GPUs",
            rows.len(),
            topology.columns
        )));
    }
    let nearest = |row: &topo::Row| -> Vec<&String> {
        topology
            .nics
            .iter()
            .zip(&row.to_nics)
            .filter(|(_, cell)| *cell == "PIX")
            .map(|(nic, _)| nic)
            .collect()
    };
    let facts = json!({
        "gpus": rows.len(),
        "nics": topology.nics,
        "gpu_links": rows.iter().flat_map(|row| &row.to_gpus).filter(|cell| *cell != "X").collect::<BTreeSet<_>>(),
        "numa": rows.iter().map(|row| row.numa).collect::<Vec<_>>(),
        "cpu_affinity": rows.iter().map(|row| &row.cpus).collect::<Vec<_>>(),
        "pix_nics": rows.iter().map(|row| (row.index, nearest(row))).filter(|(_, nics)| !nics.is_empty()).collect::<BTreeMap<_, _>>(),
    });
    Some(Reading::new("nvidia-smi topo", facts, findings))
}

fn diag(text: &str) -> Option<Reading> {
    let mut diagnosis = dcgm::read(text)?;
    let is_half_wired = judge::dcgm::none_is_wider(&diagnosis)
        && judge::dcgm::accept_width(&mut diagnosis, pcie::HALF_WIDTH);
    let mut findings = judge::dcgm::judge(&diagnosis, &[]);
    findings
        .extend(is_half_wired.then(|| Part::node().finding(check::DIAG, pcie::half_wired(), "")));
    let gpus = judge::dcgm::gpus_with(&diagnosis, None)
        .len()
        .max(diagnosis.detected.unwrap_or(0));
    let facts = json!({
        "version": diagnosis.version,
        "gpus": (gpus > 0).then_some(gpus),
        "tests": diagnosis.tests.len(),
        "failed_gpus": judge::dcgm::gpus_with(&diagnosis, Some(Status::Fail)),
        "failed_tests": judge::dcgm::tests_with(&diagnosis, Status::Fail),
        "skipped_tests": judge::dcgm::tests_with(&diagnosis, Status::Skipped).len(),
        "error": diagnosis.error,
    });
    Some(Reading::new("dcgmi diag", facts, findings))
}

fn driver_params(text: &str) -> Option<Reading> {
    let params = params::read(text)?;
    let is = |name: &str, value: u64| params.get(name).map(|found| *found == value);
    let dwords = params
        .get("RegistryDwords")
        .and_then(Value::as_str)
        .unwrap_or_default();
    let maps_peers = dwords
        .split(';')
        .any(|setting| setting.trim() == "PeerMappingOverride=1");
    let switched_off = [
        ("NvLinkDisable", 1, "NVLink"),
        ("GrdmaPciTopoCheckOverride", 2, "GPUDirect RDMA"),
    ];
    let finding = |(name, value, feature): &(&str, u64, &str)| {
        let problem = Problem::fail(
            "feature_off",
            format!("the driver was loaded with {feature} switched off"),
        )
        .with_fix(format!(
            "remove NVreg_{name}={value} from the module's options, and reload it"
        ));
        (is(name, *value) == Some(true))
            .then(|| Part::node().finding(check::DRIVER, problem, &format!("{name}: {value}")))
    };
    let facts = json!({"gpu_initiated_rdma": is("EnableStreamMemOPs", 1).map(|enabled| enabled && maps_peers), "params": params});
    Some(Reading::new(
        "nvidia params",
        facts,
        switched_off.iter().filter_map(finding).collect(),
    ))
}

fn kernel_log(text: &str) -> Option<Reading> {
    let events = kernel::events(text);
    if events.is_empty() && !kernel::is_log(text) {
        return None;
    }
    let (mut xids, mut sxids) = (
        BTreeMap::<_, BTreeSet<_>>::new(),
        BTreeMap::<_, BTreeSet<_>>::new(),
    );
    for event in &events {
        match event.kind {
            Kind::Xid(code) => drop(xids.entry(event.bus_id).or_default().insert(code)),
            Kind::SXid(code) => drop(sxids.entry(event.bus_id).or_default().insert(code)),
            Kind::FellOff | Kind::Message(_) => {}
        }
    }
    let named = |bus_id: &&str| Gpu {
        bus_id: Some((*bus_id).to_owned()),
        uuid: kernel::uuid(text, bus_id).map(str::to_owned),
        ..Gpu::default()
    };
    let gpus: Vec<Gpu> = xids.keys().map(named).collect();
    let fell_off = events
        .iter()
        .filter(|event| matches!(event.kind, Kind::Xid(79) | Kind::FellOff));
    let facts = json!({
        "xids": xids,
        "xid_lines": events.iter().filter(|event| matches!(event.kind, Kind::Xid(_))).count(),
        "sxids": sxids,
        "fallen_off_bus": fell_off.map(|event| event.bus_id).collect::<BTreeSet<_>>(),
    });
    Some(Reading::new(
        "dmesg",
        facts,
        judge::xid::judge(&events, &gpus, &Bus::default(), None),
    ))
}
