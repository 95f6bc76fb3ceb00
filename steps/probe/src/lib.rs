//! What the checks of nodes share.
//!
//! A tool's output becomes a [`Reading`], whose findings each name a [`Part`]. A step is a
//! [`Survey`] of its nodes, and ends with a [`Roster`] of the good and the bad.

mod fields;
mod majority;
mod part;
pub mod paste;
pub mod pci;
mod reading;
mod roster;
mod survey;
pub mod sysfs;
pub mod text;

pub use fields::Fields;
pub use majority::majority;
pub use part::Part;
pub use reading::Reading;
pub use roster::Roster;
pub use survey::{Answer, Counters, Survey, given, hardware_of, peers};
