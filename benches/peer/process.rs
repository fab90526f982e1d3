//! What a child process costs, from Linux's /proc.

use std::{
    fs,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::Result;

/// The unit of CPU times in /proc, which is the same on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;
/// The peak is gone once a process has ended, so it is read this often until then.
const PEAK_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub struct Sample {
    pub wall: f64,
    pub cpu: f64,
    pub peak_mib: f64,
}

impl Sample {
    pub fn median(samples: &[Self]) -> Option<Self> {
        let median = |value: fn(&Self) -> f64| {
            let mut values: Vec<_> = samples.iter().map(value).collect();
            values.sort_by(f64::total_cmp);
            Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
        };
        Some(Self { wall: median(|one| one.wall)?, cpu: median(|one| one.cpu)?, peak_mib: median(|one| one.peak_mib)? })
    }
}

/// A child that is killed when it is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        Ok(Self(child.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?))
    }

    pub fn succeed(&mut self, command: &Command) -> Result<()> {
        let status = self.0.wait()?;
        if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command that has to succeed.
pub fn measure(command: &mut Command) -> Result<Sample> {
    let start = Instant::now();
    let mut running = Running::spawn(command)?;
    let id = running.0.id();
    let (ended, end) = mpsc::channel::<()>();
    let watcher = thread::spawn(move || {
        let mut peak = 0.0;
        while end.recv_timeout(PEAK_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            peak = peak_mib(id).unwrap_or(peak);
        }
        peak
    });
    // Not reaping it yet keeps its CPU time readable.
    waitid(WaitId::Pid(Pid::from_child(&running.0)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let wall = start.elapsed().as_secs_f64();
    drop(ended);
    let sample = Sample { wall, cpu: cpu_seconds(id)?, peak_mib: watcher.join().map_err(|_| "cannot watch memory")? };
    running.succeed(command)?;
    Ok(sample)
}

/// User and system time, of all threads.
pub fn cpu_seconds(id: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit_once(") ").ok_or("cannot read /proc")?.1;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<std::result::Result<f64, _>>()? / TICKS_PER_SECOND)
}

pub fn peak_mib(id: u32) -> Result<f64> {
    Ok(status(id, "VmHWM:")?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// The processors that this process may use.
pub fn cores() -> Result<Vec<u32>> {
    let mut cores = Vec::new();
    for range in status(std::process::id(), "Cpus_allowed_list:")?.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>()?..=last.parse()?);
    }
    Ok(cores)
}

fn status(id: u32, key: &str) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    Ok(status.lines().find_map(|line| line.strip_prefix(key)).ok_or("cannot read /proc")?.trim().to_owned())
}
