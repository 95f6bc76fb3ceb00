//! `iperf3 -J`, over the nodes' ordinary network, which the fabric's faults do not touch.

use std::time::Duration;

use super::{Devices, Tool};
use crate::Reply;
use crate::degraded::BuiltIn;

/// The rate of one TCP stream, which is limited by one CPU core.
const STREAM_GBPS: f64 = 18.0;

/// The rate of the ordinary network.
const NETWORK_GBPS: f64 = 94.0;

const ROUND_TRIP_MICROS: f64 = 110.0;

pub(super) fn run(tool: &Tool) -> Reply {
    let port = tool.number("-p", 5201);
    let Some(address) = tool.address().filter(|_| tool.has("-c")) else {
        return tool.listen(port, Devices::default());
    };
    let Some(server) = tool.connect(address, port) else {
        // Version 3.12 exits 0 on failure.
        return Reply::ok(
            r#"{"start": {"connected": [], "version": "iperf 3.12"}, "intervals": [], "end": {}, "error": "unable to connect to server: Connection refused"}"#,
        );
    };
    let ends = [(tool.call.node, None), (server.node, None)];
    let degradation = |metric| tool.model.worst_degradation(metric, ends);
    let streams: u32 = tool.number("-P", 1);
    let (seconds, omitted): (u32, u32) = (tool.number("-t", 10), tool.number("-O", 0));
    let free = (STREAM_GBPS * f64::from(streams)).min(NETWORK_GBPS)
        * 1e9
        * tool.noise()
        * degradation(BuiltIn::TCP_BANDWIDTH);
    let received = free.min(tool.number("-b", f64::INFINITY));
    let sent = received * 1.002;
    let rtt = ROUND_TRIP_MICROS * tool.noise() * degradation(BuiltIn::TCP_LATENCY);
    let text = format!(
        r#"{{
	"start":	{{"version": "iperf 3.12", "connecting_to": {{"host": "{address}", "port": {port}}},
		"test_start": {{"protocol": "TCP", "num_streams": {streams}, "omit": {omitted}, "duration": {seconds}}}}},
	"intervals":	[],
	"end":	{{
		"streams":	[{{"sender": {{"mean_rtt": {rtt:.0}, "sender": true}}}}],
		"sum_sent":	{{"seconds": {seconds}, "bits_per_second": {sent:.1}, "retransmits": 0}},
		"sum_received":	{{"seconds": {seconds}, "bits_per_second": {received:.1}}}
	}}
}}
"#
    );
    Reply::ok(text).taking(Duration::from_secs(u64::from(seconds) + u64::from(omitted)))
}
