//! Rebuilds the binary when `workflows/` changes, and tells the tests whether the reference data is at hand.

use std::env;
use std::path::PathBuf;

fn main() {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    // `include_dir!` embeds this folder, but does not notice a new file in it. The folder is a link
    // to the one at the repository's root; `cargo package` copies what it leads to.
    let workflows = package.join("workflows");
    println!("cargo::rerun-if-changed={}", workflows.display());

    println!("cargo::rustc-check-cfg=cfg(has_shared)");
    if package.join("../../shared/field").is_dir() {
        println!("cargo::rustc-cfg=has_shared");
    }
}
