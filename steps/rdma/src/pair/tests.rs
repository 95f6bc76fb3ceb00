use flow_engine::Status;
use serde_json::{Value, json};

use super::*;

const SETTINGS: &str = "                    RDMA_Write BW Test
 Dual-port       : OFF\t\tDevice         : mlx5_4
 Number of qps   : 2\t\tTransport type : IB
 Link type       : IB
";

fn bandwidth(unit: &str, rows: &str) -> String {
    format!(
        "{SETTINGS} #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]\n{rows}"
    )
}

fn judged(text: &str) -> (&'static str, Status, Value) {
    let reading = inspect(text).unwrap();
    (reading.tool, reading.status, reading.facts)
}

#[test]
fn a_good_test_hides_no_other_of_its_file() {
    let test = |row| bandwidth("Gb/sec", row);
    let good = test(" 65536 1000 391.0 390.5 0.74\n");
    let ping = "  local address:  LID 0x1\n  remote address: LID 0x2\n";
    let pong = format!("{ping}10 iters in 0.00 seconds = 9.50 usec/iter\n");
    for (good, bad, want) in [
        (&good, test(""), Status::Error),
        (&good, test(" 65536 1000 0.00 0.00 0.00\n"), Status::Fail),
        (&pong, ping.to_owned(), Status::Error),
    ] {
        assert_eq!(judged(&good.repeat(2)).1, Status::Pass);
        assert_eq!(judged(&format!("{good}{bad}")).1, want, "{bad}");
        assert_eq!(judged(&format!("{bad}{good}")).1, want, "{bad}");
    }
}

#[test]
fn megabytes_are_mebibytes() {
    for (unit, average, want) in [
        ("Gb/sec", 390.5, 390.5),
        ("MiB/sec", 46_000.0, 385.876),
        ("MB/sec", 46_000.0, 385.876),
    ] {
        let run = perftest::parse(&bandwidth(
            unit,
            &format!(" 65536 5000 0.00 {average} \t 0.7\n"),
        ));
        assert!((run.gbps.unwrap() - want).abs() < 0.001, "{unit}: {run:?}");
        assert_eq!((run.device.as_deref(), run.qps), (Some("mlx5_4"), Some(2)));
    }
}

#[test]
fn only_a_whole_row_under_its_header_is_a_bandwidth() {
    for text in [
        format!("{SETTINGS} 65536 5000 0.00 390.5 0.7\n"),
        bandwidth("Gb/sec", "allocated a buffer 2097152 bytes\n"),
        bandwidth("Gb/sec", " 65536 5000 0.00 39"),
        bandwidth("Gb/sec", " 65536 5000 0.00 inf 0.7\n"),
        bandwidth("Gb/sec", " 65536 5000 0.00 -nan 0.7\n"),
        bandwidth("Gb/sec", " 32768 5000 0.00 390.5 0.7\n 65536 5000 0.00"),
        bandwidth("Tb/sec", " 65536 5000 0.00 0.39 0.7\n"),
    ] {
        let (_, status, facts) = judged(&text);
        assert_eq!(
            (status, &facts["gbps"]),
            (Status::Error, &Value::Null),
            "{text}"
        );
    }
}

#[test]
fn good_rows_do_not_outweigh_a_failed_completion() {
    for failure in [
        "Failed status 12: wr_id 0 syndrom 0x81",
        "Failed status-transport retry counter exceeded (12): wr_id 0",
    ] {
        let rows = format!(" 2 5000 0.1 0.1 6.2\n Completion with error at client\n {failure}\n");
        let (_, status, facts) = judged(&bandwidth("Gb/sec", &rows));
        assert_eq!(
            (status, &facts["gbps"], &facts["wc_status"]),
            (Status::Fail, &Value::Null, &json!(12))
        );
    }
}

#[test]
fn the_unit_of_a_json_file_follows_from_its_message_rate() {
    for average in ["393.2", "46875.0"] {
        let text = format!(
            "{{\n\"test_info\": {{\n\"test\": \"RDMA_Write_BW_Test\"\n}},\n\"results\": {{\n\"MsgSize\": 65536,\n\"BW_average\": {average},\n\"MsgRate\": 0.75\n}}\n}}"
        );
        assert!((perftest::parse(&text).gbps.unwrap() - 393.2).abs() < 0.1);
    }
}

#[test]
fn iperf3_gives_what_arrived_and_nothing_after_an_error() {
    let run = |error: &str| {
        format!(
            r#"warning: this system is old
{{"start": {{"version": "iperf 3.12"}}, "intervals": [], "end": {{"streams": [{{"sender": {{"mean_rtt": 250}}}}],
"sum_sent": {{"bits_per_second": 9.9e9, "retransmits": 3}}, "sum_received": {{"bits_per_second": 9.5e9}}}}{error}}}
trailing words"#
        )
    };
    let (_, status, facts) = judged(&run(""));
    assert_eq!(
        (status, &facts["gbps"], &facts["rtt_ms"]),
        (Status::Pass, &json!(9.5), &json!(0.25))
    );
    let (_, status, facts) = judged(&run(r#", "error": "error - the server has terminated""#));
    assert_eq!(
        (status, &facts["gbps"], &facts["error"]),
        (
            Status::Fail,
            &Value::Null,
            &json!("the server has terminated")
        )
    );
    assert_eq!(judged(&run("")[..120]).1, Status::Error);
}

#[test]
fn a_lost_message_fails_fi_pingpong() {
    let table = |acked: &str| {
        format!(
            "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n1.5k    1k      {acked}      2.9m        0.03s    102.40      15.00       0.07\n"
        )
    };
    let (tool, status, facts) = judged(&table("=1k"));
    assert_eq!(
        (tool, status, &facts["message_bytes"], &facts["iters"]),
        ("fi_pingpong", Status::Pass, &json!(1536), &json!(1000))
    );
    let (_, status, facts) = judged(&table("+3"));
    assert_eq!((status, &facts["lost"]), (Status::Fail, &json!(3)));
    let (_, status, facts) =
        judged("fi_getinfo(): util/pingpong.c:1489, ret=-61 (No data available)\n");
    assert_eq!((status, &facts["cause"]), (Status::Fail, &json!("device")));
}

#[test]
fn a_ping_that_stops_after_the_handshake_is_no_pass() {
    let text = "  local address:  LID 0x0004, QPN 0x1, PSN 0x2, GID ::\n  remote address: LID 0x0005, QPN 0x1, PSN 0x2, GID ::\n";
    let (tool, status, facts) = judged(text);
    assert_eq!(
        (tool, status, &facts["handshake"]),
        ("ibv_rc_pingpong", Status::Error, &json!(true))
    );
    assert_eq!(judged(&text.replace("  ", " ")).0, tool);
}

#[test]
fn switches_of_one_name_are_told_apart() {
    let text = r#"# Topology file: generated on some day
Switch	65 "S-0a"		# "Quantum-2" base port 0 lid 5 lmc 0
[1]	"H-01"[1](01) 		# "gpu-1 mlx5_0" lid 7 4xNDR
[9]	"S-0c"[1]		# "MF0;spine:MQM9700/U1" lid 8 4xNDR

Switch	65 "S-0b"		# "Quantum-2" base port 0 lid 6 lmc 0
[2]	"H-02"[1](02) 		# "gpu-2 mlx5_0" lid 9 2xNDR

Switch	65 "S-0c"		# "MF0;spine:MQM9700/U1" enhanced port 0 lid 8 lmc 0
[3]	"H-03"[2](03) 		# "MT4129 ConnectX7 Mellanox Technologies" lid 10 4xNDR

Ca	1 "H-01"		# "gpu-1 mlx5_0"
[1](01) 	"S-0a"[1]		# lid 7 lmc 0 "Quantum-2" lid 5 4xNDR
"#;
    let fabric = flow_cabling::ibnetdiscover::parse(text);
    let cables: Vec<_> = fabric
        .host_cables
        .iter()
        .map(|cable| {
            let nic = Some(cable.host.as_str()).zip(cable.device.as_deref());
            (cable.guid.unwrap(), cable.switch.as_str(), nic)
        })
        .collect();
    assert_eq!(
        cables,
        [
            (1, "Quantum-2 (S-0a)", Some(("gpu-1", "mlx5_0"))),
            (2, "Quantum-2 (S-0b)", Some(("gpu-2", "mlx5_0"))),
            (3, "spine", None)
        ]
    );
    let findings = inspect(text).unwrap().findings;
    assert_eq!(
        findings
            .iter()
            .map(|finding| finding.node.as_deref())
            .collect::<Vec<_>>(),
        [Some("gpu-2")]
    );
}

#[test]
fn only_a_dead_port_or_lost_packets_speak_of_the_hardware() {
    for (text, is_of_setup) in [
        (" SRD not detected in libibverbs\n", true),
        ("Write verb is not supported with this EFA device\n", true),
        ("IB device mlx5_3 not found\n", true),
        (" Couldn't get context for the device\n", true),
        ("Couldn't allocate MR\n", true),
        ("cuInit(0) returned 803\n", true),
        ("can't read sgid of index 7\n", true),
        ("Couldn't listen to port 18515\n", true),
        ("Couldn't connect to 10.0.0.2:18515\n", true),
        (
            " Port number 1 state is Down\n Couldn't get context for the device\n",
            false,
        ),
        ("Couldn't get local LID\n", false),
        (
            " Completion with error at client\n Failed status 12: wr_id 0\n",
            false,
        ),
    ] {
        let trouble = perftest::parse(text).trouble.unwrap();
        assert_eq!(trouble.is_of_setup(), is_of_setup, "{text}");
    }
    assert_eq!(judged(" SRD not detected in libibverbs\n").1, Status::Error);
    let busy = "iperf3: error - unable to start listener for connections: Address already in use\n";
    assert_eq!(judged(busy).1, Status::Error);
}
