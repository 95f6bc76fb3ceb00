//! The step types.

mod ping;
mod rdma;
mod roster;
mod split;
mod switches;
mod tcp;

use flow_cluster::Task;
use flow_engine::{Duration, Invalid};
use flow_rdma::{LinkLayer, Rail};

pub(crate) use self::ping::Ping;
pub(crate) use self::rdma::Rdma;
pub(crate) use self::roster::Roster;
pub(crate) use self::split::Split;
pub(crate) use self::switches::FindSwitches;
pub(crate) use self::tcp::Tcp;
use crate::locator::Pattern;
use crate::pair_test::{Member, Participants};

/// The key in `images.yaml` of an image with perftest for CUDA, and the InfiniBand tools.
const RDMA_IMAGE: &str = "rdma-tools";

/// Declares the parameters of a test of pairs: those that all share, then its own. Flattening a
/// shared struct would stop serde and the schema from refusing unknown keys.
macro_rules! pair_params {
    ($(#[$about:meta])* struct Params { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct Params {
            /// `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step, or the `remaining`
            /// nodes of an earlier test. Only nodes of one type are paired.
            nodes: Vec<flow_cluster::Node>,
            /// Names of nodes to leave out, such as the `bad` of an earlier step.
            #[serde(default)]
            exclude: Vec<String>,
            /// Who is tested against whom.
            #[serde(default)]
            pattern: crate::locator::Pattern,
            /// The server of a star. Giving it asks for a star. Default: the first node.
            server: Option<String>,
            /// The clients of a star. Giving them asks for a star. Default: all other nodes.
            #[serde(default)]
            clients: Vec<String>,
            /// The image that holds the tools. On Slurm, it asks for a container.
            image: Option<String>,
            /// The first of the TCP ports on which the servers listen.
            port: Option<std::num::NonZeroU16>,
            $($own)*
        }

        impl Params {
            fn arrangement(&self) -> crate::pair_test::Arrangement<'_> {
                crate::pair_test::Arrangement { pattern: self.pattern, server: super::given(self.server.as_ref()), clients: &self.clients }
            }

            fn roll(&self) -> Result<crate::pair_test::Participants<'_>, flow_engine::Problem> {
                crate::pair_test::Participants::of(&self.nodes, &self.exclude).arranged(&self.arrangement())
            }

            fn untested(&self) -> crate::pair_test::NodeVerdicts {
                crate::pair_test::NodeVerdicts::untested(&crate::pair_test::Participants::of(&self.nodes, &self.exclude))
            }

            fn port(&self, default: u16, offset: usize) -> String {
                (usize::from(self.port.map_or(default, std::num::NonZeroU16::get)) + offset).to_string()
            }

            fn validate_shared(&self) -> Result<(), flow_engine::Invalid> {
                if self.port.is_some_and(|port| port.get() > super::LAST_FIRST_PORT) {
                    let message = format!("`port` must be at most {}, to leave room for one server a test", super::LAST_FIRST_PORT);
                    return Err(flow_engine::Invalid::new("port", message));
                }
                self.arrangement().validate()
            }
        }
    };
}
use pair_params;

const LAST_FIRST_PORT: u16 = 60_000;

/// The longest that one test may last.
const MOST_SECONDS: u64 = 600;

/// An optional input is passed on as `""`, which counts as left out.
fn given(text: Option<&String>) -> Option<&str> {
    text.map(String::as_str).filter(|text| !text.is_empty())
}

/// A task in the user's image, or else in the one called `default`.
fn task(name: &str, image: Option<&String>, default: &str) -> Task {
    let image = given(image);
    Task {
        image: Some(image.unwrap_or(default).to_owned()),
        container: image.is_some(),
        ..Task::new(name)
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// The GID index that a NIC needs. RoCE's differs from one device to the next.
fn gid_index(rail: &Rail, chosen: Option<u32>) -> Option<String> {
    let index = match rail.link_layer {
        LinkLayer::Ib => None,
        LinkLayer::Roce => chosen.or(rail.gid_index),
        LinkLayer::Efa => Some(0),
    };
    index.map(|index| index.to_string())
}

/// A RoCE GID belongs to a network device, and so works only in the node's own network.
fn needs_host_network(members: &[Member]) -> bool {
    let mut rails = members.iter().flat_map(Member::rails);
    rails.any(|rail| rail.link_layer == LinkLayer::Roce)
}

/// What a step's plan says first.
fn action(what: &str, roll: &Participants, pattern: Pattern) -> String {
    let nodes = flow_engine::text::count(roll.nodes.len(), "node");
    format!("{what} among {nodes}, {pattern}; then retest what is bad against good partners")
}

fn validate_share(key: &str, share: Option<f64>) -> Result<(), Invalid> {
    match share {
        Some(share) if !(share > 0.0 && share <= 1.0) => Err(Invalid::new(
            key,
            format!("`{key}` is a share above 0 and up to 1"),
        )
        .with_hint("write 90% as 0.9")),
        _ => Ok(()),
    }
}

fn validate_seconds(key: &str, duration: Option<Duration>) -> Result<(), Invalid> {
    match duration {
        Some(Duration(duration))
            if duration.subsec_nanos() > 0 || !(1..=MOST_SECONDS).contains(&duration.as_secs()) =>
        {
            Err(Invalid::new(
                key,
                format!("`{key}` must be a whole number of seconds, from 1 to {MOST_SECONDS}"),
            ))
        }
        _ => Ok(()),
    }
}
