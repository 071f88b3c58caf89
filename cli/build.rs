//! Builds the demo's actor as a static program, so that `loam demo` needs no file but `loam` itself.

use std::{env, error::Error, path::Path, process::Command};

const SOURCE: &str = "../demos/counter/src/main.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["--edition=2024", "-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["--target", &env::var("TARGET")?, SOURCE, "-o"]).arg(Path::new(&env::var("OUT_DIR")?).join("counter"));
    if rustc.status()?.success() { Ok(()) } else { Err("cannot build the demo's actor".into()) }
}
