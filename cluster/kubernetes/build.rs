//! Tells the tests whether the reference data is at hand.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(has_shared)");
    if std::path::Path::new("../../../shared/field").is_dir() {
        println!("cargo::rustc-cfg=has_shared");
    }
}
