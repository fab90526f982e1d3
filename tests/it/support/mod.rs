//! What the tests share: the program, the corpus and a running server.

use std::{path::PathBuf, process::Command};

pub fn tailrace() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tailrace"))
}

/// The corpus of real Oracle bytes, which is kept beside the repository.
pub fn corpus() -> Option<PathBuf> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus");
    if !path.is_dir() {
        // Straight to the descriptor, since the harness hides what a passing test prints.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), b"SKIPPED: no corpus in ../shared/corpus\n");
    }
    path.is_dir().then_some(path)
}
