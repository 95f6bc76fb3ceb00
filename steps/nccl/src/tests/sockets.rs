use super::*;

/// A run over TCP whose hosts print `lines` as they start.
fn over_tcp(lines: &[&str]) -> String {
    let log = Log {
        start: &["START", "Using network Socket"],
        via: "[send] via NET/Socket/0",
        peak: 4.0,
        ..NET
    };
    let start = |host: &str| {
        let origin = format!("{host}:7:9 [0] NCCL INFO ");
        (
            format!("{origin}START"),
            format!("{origin}{}", lines.join(&format!("\n{origin}"))),
        )
    };
    let hosts = [start("n0"), start("n1")];
    hosts
        .iter()
        .fold(log.text(), |log, (old, new)| log.replace(old, new))
}

const NO_DEVICE: &str = "NET/IB : No device found.";
const NO_PLUGIN: &str = "NET/Plugin: Could not find: libnccl-net.so.";

#[test]
fn tcp_fails_if_a_plugin_or_a_setting_asked_for_more() {
    for request in [
        "NCCL_NET_PLUGIN set by environment to ofi",
        "NET/Plugin: Could not find: spcx libnccl-net-spcx.so",
        "NET/Plugin: Could not find: librccl-net-anp.so",
        "NET/Plugin: Loaded net plugin SPCX (v11)",
        "NET/OFI Initializing aws-ofi-nccl 1.14.2",
        "NET/gIB : Initializing gIB v1.1.2",
        "NCCL_IB_HCA set to mlx5",
        "NCCL_IB_GID_INDEX set by environment to 3.",
        "NCCL_IB_DISABLE set by environment to 0.",
        "NCCL_FASTRAK_NUM_FLOWS set by environment to 2.",
        "NET/Socket : Using [0]ib0:10.0.0.1<0>",
    ] {
        let log = over_tcp(&[request, NO_DEVICE]);
        let without_channels = log.replace("Channel 00/0", "");
        for log in [log, without_channels] {
            let run = run(&log, &Criteria::default());
            assert_eq!(verdict_of(&run), "fail socket_fallback", "{request}");
            assert!(run.evidence.iter().any(|line| line.text.ends_with(request)));
        }
    }
}

#[test]
fn tcp_only_warns_where_nothing_else_was_wanted() {
    for lines in [
        &[
            NO_PLUGIN,
            NO_DEVICE,
            "NET/IB : Using [RO]; OOB eth0:10.0.0.1<0>",
        ][..],
        &["NCCL_NET_PLUGIN set by environment to none", NO_DEVICE],
        &[
            "NET/Plugin: Loaded net plugin NCCL RDMA Plugin v9 (v9)",
            NO_DEVICE,
        ],
        &["NCCL_NET_GDR_LEVEL set by environment to SYS"],
        &[
            "NCCL_IB_HCA set to mlx5",
            "NCCL_IB_DISABLE set by environment to 1.",
        ],
    ] {
        let verdict = verdict(&over_tcp(lines), &Criteria::default());
        assert_eq!(verdict, "warn socket_fallback", "{lines:?}");
    }
}

#[test]
fn the_step_that_failed_first_is_named_with_advice_for_the_fabric() {
    let disabled = "NCCL_IB_DISABLE set by environment to 1.";
    let no_library = "Failed to open libibverbs.so[.1]";
    let no_provider = "NET/OFI No eligible providers were found";
    let ib = "nvl72-gb200-ib";
    for (lines, hardware, cause, advice) in [
        (
            &[NO_PLUGIN, NO_DEVICE][..],
            ib,
            "no usable RDMA device",
            "NCCL_IB_HCA",
        ),
        (&[NO_PLUGIN, disabled], ib, "NCCL_IB_DISABLE", "unset"),
        (&[NO_PLUGIN, no_library], ib, "libibverbs", "rdma-core"),
        (
            &[NO_PLUGIN, NO_DEVICE],
            GB200,
            "plugin did not load",
            "LD_LIBRARY_PATH",
        ),
        (
            &[no_provider, NO_DEVICE],
            GB200,
            "libfabric found no",
            "fi_info",
        ),
    ] {
        let run = run(&over_tcp(lines), &limits(None, Some(hardware)));
        let concern = &run.findings[0];
        assert!(concern.summary.contains(cause), "{concern:?}");
        assert!(concern.fix.contains(advice), "{concern:?}");
        assert!(
            hardware != ib || !concern.fix.contains("EFA"),
            "{concern:?}"
        );
    }
}
