//! Compiles the schemas with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const PUBLIC: [&str; 2] = ["api/ateapi/v1/ateapi.proto", "loam/v1/loam.proto"];
const INTERNAL: [&str; 2] = ["loam/node/v1/node.proto", "loam/store/v1/store.proto"];

const SERDE: &str = "#[derive(serde::Serialize, serde::Deserialize)]";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut compiler = protox::Compiler::new(["schema"])?;
    compiler.include_imports(true).include_source_info(true).open_files(PUBLIC)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("public.bin"), compiler.encode_file_descriptor_set())?;

    compiler.open_files(INTERNAL)?;
    fs::write(out.join("all.bin"), compiler.encode_file_descriptor_set())?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        .include_file("packages.rs")
        .build_transport(false)
        .generate_default_stubs(true)
        .use_arc_self(true)
        .btree_map(".")
        .bytes(".")
        .message_attribute(".loam.store.v1.Roll", SERDE)
        .message_attribute(".loam.store.v1.Member", SERDE)
        .skip_debug([".substrate.ateapi.v1.EnvVar", ".substrate.ateapi.v1.MintActorJwtResponse"])
        .skip_debug([".loam.node.v1.SandboxSpec", ".loam.node.v1.StoredSnapshot"])
        .skip_debug([".loam.v1.JoinToken", ".loam.v1.JoinRequest"])
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
