fn main() {
    // A cfg of the crate's own: a global `--cfg loom` would change other crates too.
    println!("cargo::rustc-cfg=ratecell_loom");
    println!("cargo::rerun-if-changed=build.rs");
}
