//! The build script of the labs that read `../shared`. It tells their tests whether that is there.

#![expect(
    clippy::print_stdout,
    reason = "a build script speaks to cargo on standard output"
)]

fn main() {
    println!("cargo::rerun-if-changed=../has_shared.rs");
    println!("cargo::rustc-check-cfg=cfg(has_shared)");
    if std::path::Path::new("../../../shared/field").is_dir() {
        println!("cargo::rustc-cfg=has_shared");
    }
}
