//! A few simulated logs, and ways to spoil them.

use std::{fs, path::PathBuf};

use tempfile::TempDir;

use crate::{
    simulator::truth::Case,
    support::{Server, arg, run, simulate, tailrace},
};

pub struct Logs {
    pub _dir: TempDir,
    pub case: Case,
    /// In order.
    pub files: Vec<PathBuf>,
    /// What `mine` prints while nothing is wrong.
    pub sound: String,
}

impl Logs {
    pub fn new(flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let out = dir.path().join("case");
        simulate(&out, &[&["--rows", "600", "--log-size", "64KiB", "--open-transactions", "3"], flags].concat());
        let mut files: Vec<PathBuf> =
            fs::read_dir(out.join("redo")).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort_by_key(|path| (arg(path).len(), path.clone()));
        assert!(files.len() >= 4);
        let case = Case::open(&out);
        case.assert_mined(&[]);
        Self { sound: case.mine(&[]).stdout, _dir: dir, case, files }
    }

    /// It must fail with these words, after exactly the transactions that commit in the first `whole` logs or more,
    /// and with none from after the next log.
    pub fn assert_stops(&self, whole: usize, words: &[&str]) {
        let outcome = self.case.mine(&[]);
        assert!(
            !outcome.status.success() && words.iter().all(|word| outcome.stderr.contains(word)),
            "{}",
            outcome.stderr
        );
        assert!(self.sound.starts_with(&outcome.stdout) && outcome.stdout.ends_with("\"commit\":{}}\n"));
        let before = run(tailrace()
            .args(["mine", "--dictionary"])
            .arg(self.case.dir.join("dictionary.json"))
            .args(&self.files[..whole]));
        assert!(
            outcome.stdout.len() >= before.succeeded().stdout.len() && outcome.stdout.len() < self.sound.len() * 3 / 4
        );
    }

    pub fn of_thread(&self, thread: u16) -> Vec<usize> {
        (0..self.files.len()).filter(|index| arg(&self.files[*index]).contains(&format!("arch{thread}_"))).collect()
    }

    /// A server whose capture `c` reads these logs.
    pub fn serve(&self) -> Server {
        let server = Server::start();
        let (dictionary, redo) = (arg(self.case.dir.join("dictionary.json")), arg(self.case.dir.join("redo")));
        server.cli(&["capture", "create", "c", "--dictionary", &dictionary, "--archive-dir", &redo]);
        server.cli(&["rule", "add", "c", "--schema", "app"]);
        server.cli(&["capture", "start", "c"]);
        server
    }

    pub fn assert_sound(&self) {
        assert!(self.case.mine(&[]).succeeded().stdout == self.sound);
    }

    pub fn edit(&self, index: usize, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let original = fs::read(&self.files[index]).unwrap();
        let mut bytes = original.clone();
        edit(&mut bytes);
        fs::write(&self.files[index], bytes).unwrap();
        original
    }
}

/// Changes bytes of a 512-byte block and mends its checksum.
pub fn patch(bytes: &mut [u8], at: usize, with: &[u8]) {
    for (at, byte) in (at..).zip(with) {
        bytes[at / 512 * 512 + 14 + at % 2] ^= bytes[at] ^ byte;
        bytes[at] = *byte;
    }
}
