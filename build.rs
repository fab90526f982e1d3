//! Compiles `proto/` with protox, so that building needs no system protoc.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use prost::Message;

const CORPUS: &str = "../shared/corpus";
/// Release 0.1.0, which scripts/setup.sh builds.
const RELEASED_COMMIT: &str = "3915504b3cf5db9b404b1824f6f237938953335f";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    // The tests that read the corpus of real Oracle bytes are ignored where it is absent.
    println!("cargo::rustc-check-cfg=cfg(corpus)");
    if Path::new(CORPUS).is_dir() {
        println!("cargo::rustc-cfg=corpus");
        println!("cargo::rerun-if-changed={CORPUS}");
    }
    // So are those that upgrade from the last release, in a shallow clone or a packaged crate.
    println!("cargo::rustc-check-cfg=cfg(released_commit)");
    if Command::new("git").args(["cat-file", "-e", RELEASED_COMMIT]).output().is_ok_and(|git| git.status.success()) {
        println!("cargo::rustc-cfg=released_commit");
    }
    let mut files: Vec<PathBuf> =
        fs::read_dir("proto/tailrace/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let descriptors = protox::compile(files, ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .btree_map(".")
        // Enums and oneofs gain variants. Messages stay exhaustive, or no other crate could write one as a literal.
        .enum_attribute(".", "#[non_exhaustive]")
        // Each new call adds a method to these traits, so they are no part of the crate's interface.
        .server_mod_attribute(".", "#[doc(hidden)]")
        .compile_fds(descriptors)?;
    Ok(())
}
