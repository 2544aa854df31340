//! Sets how the shared library is named and loaded, and on request writes the header.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libratecell.so.0");
        // The thread that renews permits outlives the last of them, so `dlclose` must leave its code.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    #[cfg(feature = "header")]
    {
        for input in ["src", "cbindgen.toml", "include"] {
            println!("cargo::rerun-if-changed={input}");
        }
        let config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
        let header = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate();
        header.expect("cbindgen can read the source").write_to_file("include/ratecell.h");
    }
}
