//! Runs `tailrace simulate` and `tailrace mine`.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::{Command, Stdio},
};

use prost::Message;
use tailrace::proto::CommandType;

use crate::{
    OWNER, Result, Workload, check_rows,
    process::{Running, Sample, cores, measure},
};

/// A batch of LCRs, of which only enough is decoded to count the rows.
#[derive(Message)]
struct Batch {
    #[prost(message, repeated, tag = "1")]
    lcrs: Vec<Lcr>,
}

#[derive(Message)]
struct Lcr {
    #[prost(message, optional, tag = "11")]
    row: Option<Row>,
}

#[derive(Message)]
struct Row {
    #[prost(enumeration = "CommandType", tag = "1")]
    command_type: i32,
}

impl Batch {
    /// Adds its inserts, updates and deletes.
    fn add_to(&self, counts: &mut [u64; 3]) {
        for row in self.lcrs.iter().filter_map(|lcr| lcr.row.as_ref()) {
            match row.command_type() {
                CommandType::Insert => counts[0] += 1,
                CommandType::Update => counts[1] += 1,
                CommandType::Delete => counts[2] += 1,
                _ => {}
            }
        }
    }
}

pub struct Tailrace {
    pub binary: PathBuf,
    pub scratch: PathBuf,
}

impl Tailrace {
    pub fn command(&self) -> Command {
        Command::new(&self.binary)
    }

    pub fn simulate(&self, flags: &[&str], rows: u64) -> Result<Workload> {
        let dir = tempfile::tempdir_in(&self.scratch)?.keep();
        measure(
            self.command().args(["simulate", "--no-truth", "--rows", &rows.to_string(), "--out"]).arg(&dir).args(flags),
        )?;
        let mut logs = fs::read_dir(dir.join("redo"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        // The names differ only in the sequence, which is not padded.
        logs.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        let mut bytes = 0;
        for log in &logs {
            let file = fs::File::open(log)?;
            // Otherwise the kernel writes the redo back during a timed run.
            file.sync_all()?;
            bytes += file.metadata()?.len();
        }
        Ok(Workload { dir, tables: &[], rows, logs, bytes })
    }

    pub fn mine(&self, mut command: Command, workload: &Workload, format: &str) -> Command {
        command.args(["mine", "--format", format, "--dictionary"]).arg(workload.dir.join("dictionary.json"));
        command.args(workload.tables.iter().map(|table| format!("--table={OWNER}.{table}")));
        command.arg(workload.dir.join("redo")).stdout(Stdio::null());
        command
    }

    /// Inserts, updates and deletes.
    pub fn count_rows(&self, workload: &Workload) -> Result<[u64; 3]> {
        let mut command = self.mine(self.command(), workload, "proto");
        let mut running = Running::spawn(command.stdout(Stdio::piped()))?;
        let mut output = BufReader::with_capacity(1 << 20, running.0.stdout.take().ok_or("mine has no output")?);
        let (mut rows, mut field) = ([0; 3], Vec::new());
        while !output.fill_buf()?.is_empty() {
            // One byte of tag, then a length whose last byte has its top bit clear.
            field.clear();
            while field.len() < 2 || field[field.len() - 1] >= 0x80 {
                let mut byte = [0];
                output.read_exact(&mut byte)?;
                field.extend(byte);
            }
            let length = prost::decode_length_delimiter(&field[1..])?;
            output.by_ref().take(length as u64).read_to_end(&mut field)?;
            Batch::decode(&field[..])?.add_to(&mut rows);
        }
        running.succeed(&command)?;
        Ok(rows)
    }

    pub fn mine_proto(&self, workload: &Workload) -> Result<Sample> {
        measure(&mut self.mine(self.command(), workload, "proto"))
    }

    pub fn mine_json(&self, workload: &Workload) -> Result<Sample> {
        let output = tempfile::NamedTempFile::new_in(&self.scratch)?;
        let sample = measure(self.mine(self.command(), workload, "json").stdout(output.reopen()?))?;
        let mut rows = 0;
        for line in BufReader::new(output).lines() {
            rows += u64::from(line?.contains(r#""row":"#));
        }
        check_rows("Tailrace's JSON", rows, workload.rows)?;
        Ok(sample)
    }

    pub fn mine_nothing(&self, workload: &Workload) -> Result<Sample> {
        check_rows("Tailrace's filter", self.count_rows(workload)?.iter().sum(), 0)?;
        self.mine_proto(workload)
    }

    pub fn mine_on_cores(&self, workload: &Workload, count: usize) -> Result<Sample> {
        let cores = cores()?;
        let list: Vec<_> = cores.get(..count).ok_or("this needs two cores")?.iter().map(u32::to_string).collect();
        let mut pinned = Command::new("taskset");
        pinned.args(["--cpu-list", &list.join(",")]).arg(&self.binary);
        measure(self.mine(pinned, workload, "proto").args(["--parallelism", &count.to_string()]))
    }
}
