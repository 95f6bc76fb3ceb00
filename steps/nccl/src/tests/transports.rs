use super::*;
use crate::Transport;

const SOCKET: Log = Log {
    start: &["NET/IB : No device found.", "Using network Socket"],
    via: "[send] via NET/Socket/0",
    peak: 4.0,
    ..NET
};

#[test]
fn a_network_is_named_by_what_lies_behind_its_plugin() {
    let fused: &[&str] =
        &["NET/IB : Using [0]={[0] mlx5_2:1/RoCE, [1] mlx5_3:1/RoCE} [1]mlx5_4:1/IB ; OOB eth0:1"];
    let made: &[&str] = &[
        "NET/IB : Made virtual device [4] name=mlx5_1+mlx5_2 speed=1 ndevs=2",
        "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [2]mlx5_2:1/RoCE",
    ];
    for (start, via, want) in [
        (EFA, "via NET/OFI/0/GDRDMA", Transport::Efa),
        (
            &["NET/OFI Selected Provider is tcp;ofi_rxm (found 1 nics)"],
            "via NET/AWS Libfabric/0",
            Transport::Socket,
        ),
        (
            &["NET/OFI Selected Provider is cxi"],
            "via NET/AWS Libfabric/0/GDRDMA",
            Transport::Other,
        ),
        (
            &["NET/OFI Setting provider_filter to efa"],
            "via NET/Libfabric/0/GDRDMA",
            Transport::Unknown,
        ),
        (
            IB,
            "[receive] via NET/IB/0(2)/GDRDMA(PCI)/Shared",
            Transport::Ib,
        ),
        (IB, "via NET/IBext_v8/1/GDRDMA", Transport::Roce),
        (IB, "via NET/IB/9/GDRDMA", Transport::Unknown),
        (fused, "via NET/IB/0/GDRDMA", Transport::Roce),
        (fused, "via NET/IB/1/GDRDMA", Transport::Ib),
        (made, "via NET/IB/4/GDRDMA", Transport::Roce),
        (
            &["NET/gIB : Using [0]mlx5_0:1/RoCE"],
            "via NET/gIB/0/GDRDMA",
            Transport::Roce,
        ),
        (&[], "via NET/FasTrak/3/GDRDMA", Transport::Tcpxo),
        (&[], "via NET/GPUDirectTCPX_v7/0/GDRDMA", Transport::Other),
        (&[], "via NET/FastSocket/0", Transport::Socket),
        (IB, "via P2P/CUMEM", Transport::Unknown),
    ] {
        assert_eq!(
            run(&Log { start, via, ..NET }.text(), &Criteria::default()).transport,
            want,
            "{via}"
        );
    }
}

#[test]
fn a_verbs_plugin_is_known_under_any_name() {
    let with = |name: &str| {
        H100.text()
            .replace("via NET/IB/", &format!("via NET/{name}/"))
    };
    for (name, without_ports) in [
        ("NCCL RDMA Plugin v10", Transport::Unknown),
        ("IBext_v11", Transport::Unknown),
        ("SPCX", Transport::Unknown),
        ("UCX-RMA", Transport::Unknown),
        ("RCCL-ANP", Transport::Roce),
        ("gIB", Transport::Roce),
        ("Brand New", Transport::Other),
    ] {
        let log = with(name);
        let short = log.replacen(" [7]mlx5_7:1/IB", "", 1);
        let (whole, short) = (run(&log, &h100()), run(&short, &h100()));
        assert_eq!(
            (whole.transport, whole.status),
            (Transport::Ib, Status::Pass)
        );
        assert_eq!(
            short.findings[0].summary,
            "n0: NCCL found 7 of the 8 NICs that other hosts have"
        );
        let own_list = log
            .replace("NET/IB :", "NET/Own :")
            .replace(":1/IB", ":1/RoCE");
        assert_eq!(run(&own_list, &h100()).transport, Transport::Roce, "{name}");
        // The list of one host speaks for its peer.
        let one_list = log.replacen("NET/IB : Using", "", 1);
        assert_eq!(verdict(&one_list, &h100()), "pass", "{name}");
        let no_list = log.replace("NET/IB : Using", "");
        assert_eq!(run(&no_list, &h100()).transport, without_ports, "{name}");
    }
}

#[test]
fn hosts_that_all_lack_a_nic_are_held_against_their_type_and_not_blamed() {
    let run = run(&H100.text().replace(" [7]mlx5_7:1/IB", ""), &h100());
    assert_eq!(verdict_of(&run), "warn missing_nics");
    assert_eq!(run.findings[0].hosts, [""; 0]);
}

#[test]
fn net_passes_only_on_a_fast_network_with_nvlink_unused() {
    let wanted = limits(Some(Wanted::Net), None);
    for (log, want) in [
        (NET.text(), "pass"),
        (
            Log {
                domains: Some(2),
                ..NET
            }
            .text(),
            "pass",
        ),
        (SOCKET.text(), "fail socket_fallback"),
        (NVLS.text(), "fail wrong_transport"),
        (
            Log {
                hosts: 4,
                domains: Some(2),
                ..NET
            }
            .text(),
            "fail wrong_transport",
        ),
        (
            Log {
                domains: Some(2),
                ..NET
            }
            .without("nNodes")
            .replace("Using network Libfabric", "MNNVL 1 cliqueId 1 cliqueSize 8"),
            "unsupported transport_unknown",
        ),
        (
            Log {
                hosts: 1,
                via: "via P2P/CUMEM",
                ..NET
            }
            .text(),
            "fail single_node",
        ),
        (Log { hosts: 1, ..NET }.text(), "fail single_node"),
        (NET.without("NCCL INFO"), "unsupported transport_unknown"),
        (
            NET.text().replace("nRanks 8 nNodes 2", "nRanks 4 nNodes 1"),
            "fail single_node",
        ),
        (NET.without("Channel"), "unsupported transport_unknown"),
        (NET.without("provider"), "unsupported transport_unknown"),
        (NET.text().replace("/GDRDMA", ""), "warn gpudirect_off"),
    ] {
        assert_eq!(verdict(&log, &wanted), want, "{log}");
    }
}

#[test]
fn nvls_passes_only_on_one_domain_across_hosts() {
    let nvls_inside_hosts = Log {
        start: &[
            "NET/OFI Selected Provider is efa",
            "NVLS comm 0x1 headRank 0 nHeads 4",
        ],
        peak: 841.0,
        ..NET
    };
    let each_host_alone = NVLS
        .text()
        .replace("nRanks 8", "nRanks 4")
        .replace("rank 4", "rank 0")
        .replace("4[0]", "1[1]");
    for (log, want) in [
        (NVLS.text(), "pass"),
        (nvls_inside_hosts.text(), "fail wrong_transport"),
        (nvls_inside_hosts.without("Channel"), "fail wrong_transport"),
        (
            Log {
                via: "[send] via NET/Socket/0",
                ..NVLS
            }
            .text(),
            "fail wrong_transport",
        ),
        (
            Log {
                hosts: 4,
                domains: Some(2),
                ..NVLS
            }
            .text(),
            "fail wrong_transport",
        ),
        (Log { hosts: 1, ..NVLS }.text(), "fail single_node"),
        (each_host_alone, "unsupported transport_unknown"),
        (NVLS.without("nNodes"), "unsupported transport_unknown"),
        (NVLS.without("NVLS comm"), "unsupported nvls_unproven"),
        (
            Log {
                start: &["NCCL_NVLS_ENABLE set by environment to 0."],
                ..NVLS
            }
            .text(),
            "fail nvls_off",
        ),
        (
            Log {
                start: &[
                    "NVLS comm 0x1",
                    "Failed to bind NVLink SHARP (NVLS) Multicast memory",
                ],
                ..NVLS
            }
            .text(),
            "fail nvls_off",
        ),
    ] {
        assert_eq!(verdict(&log, &nvls()), want, "{log}");
    }
}

#[test]
fn a_host_that_fell_back_alone_is_named() {
    let three = Log {
        hosts: 3,
        peak: 190.0,
        ..NET
    }
    .text();
    let on_n1 = |old: &str, new: &str| {
        let change = |line: &str| {
            if line.starts_with("n1:") {
                line.replace(old, new)
            } else {
                line.to_owned()
            }
        };
        three.split_inclusive('\n').map(change).collect::<String>()
    };
    for log in [
        on_n1("NET/Libfabric/0/GDRDMA", "NET/Socket/0"),
        on_n1("is efa", "is tcp"),
        on_n1("Using network Libfabric", "Using network Socket")
            .replace("4[0] -> 8[0] [send] via", "4 8"),
        on_n1(
            "Using network Libfabric",
            "Channel 01/0 : 4[0] -> 8[0] [send] via NET/Socket/0",
        ),
        // A launcher has joined two lines.
        three.replace(
            "GDRDMA\nn1:7:9 [0] NCCL INFO Connected all rings",
            "GDRn1:7:9 [0] NCCL INFO Channel 01/0 : 4[0] -> 8[0] via NET/Socket/0",
        ),
    ] {
        let run = run(&log, &Criteria::default());
        assert_eq!(
            (run.transport, verdict_of(&run).as_str()),
            (Transport::Socket, "fail socket_fallback"),
            "{log}"
        );
        assert_eq!(run.findings[0].hosts, ["n1"], "{log}");
    }
}

#[test]
fn a_stray_port_and_a_missing_nic_are_named() {
    let ib = Log {
        hosts: 3,
        start: IB,
        via: "[send] via NET/IB/0/GDRDMA",
        peak: 190.0,
        ..NET
    }
    .text();
    let stray = run(
        &ib.replace("8[0] [send] via NET/IB/0", "8[0] [send] via NET/IB/1"),
        &Criteria::default(),
    );
    assert_eq!(verdict_of(&stray), "warn mixed_transports");
    assert_eq!(
        stray.findings[0].summary,
        "n1: mixed transports: RoCE beside InfiniBand"
    );
    assert_eq!(stray.findings[0].device.as_deref(), Some("mlx5_1"));

    let short = run(&NET.text().replacen("found 4", "found 3", 1), &net());
    assert_eq!(
        short.findings[0].summary,
        "n0: NCCL found 3 of the 4 NICs that other hosts have"
    );
}

#[test]
fn a_fallback_comes_with_its_cause() {
    for (start, cause) in [
        (
            &["NET/Plugin: Could not find: libnccl-net.so."][..],
            "the network plugin did not load",
        ),
        (
            &["NET/OFI Selected provider is tcp, fabric is 10.0.0.0/24"],
            "its TCP provider, not EFA",
        ),
        (SOCKET.start, "no usable RDMA device"),
    ] {
        let run = run(&Log { start, ..SOCKET }.text(), &net());
        assert!(run.findings[0].summary.contains(cause), "{run:#?}");
    }
    assert_eq!(
        verdict(&SOCKET.text(), &Criteria::default()),
        "warn socket_fallback"
    );
    assert_eq!(
        verdict(&SOCKET.without("Channel"), &Criteria::default()),
        "warn socket_selected"
    );
}

#[test]
fn a_host_whose_lines_are_missing_is_named() {
    assert_eq!(run(&NET.text(), &net()).notes, [""; 0]);
    let notes = run(&NET.without("n1:7:9"), &net()).notes;
    assert!(notes[0].contains("no line of NCCL's from n1"), "{notes:?}");
}
