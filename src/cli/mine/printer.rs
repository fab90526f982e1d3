//! Writes chunks of LCRs to standard output. JSON costs more than decoding, so it is made on threads of its own.

use std::{
    fs::File,
    io::Write,
    os::fd::AsFd,
    thread::{self, JoinHandle},
};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::{
    cli::print::output_error,
    error::{Error, IoContext, Result},
    lcr::json,
    pipeline::{Chunk, Sink},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// One LCR a line, in protobuf's standard JSON
    Json,
    /// Each LCR as the byte 0x0A, a varint length and its protobuf; together, one SubscribeResponse
    Proto,
    /// Statements in Oracle's dialect that repeat the changes
    Sql,
    /// Statements that take the changes back, the latest first
    UndoSql,
}

pub struct Printer(Vec<JoinHandle<Result<()>>>);

impl Printer {
    pub fn start(format: Format, threads: usize) -> Result<(Self, Box<dyn Sink>)> {
        // Standard output's own buffer would search every chunk for line ends.
        let out = File::from(std::io::stdout().as_fd().try_clone_to_owned().doing(|| "open standard output")?);
        if matches!(format, Format::Proto) {
            return Ok((Self(Vec::new()), Box::new(Direct(out))));
        }
        // The file goes round the threads in the order that the chunks do, and whoever has it writes.
        let turns: Vec<(Sender<File>, Receiver<File>)> = (0..threads).map(|_| bounded(1)).collect();
        let (spare, spares) = bounded(2 * threads);
        let mut inputs = Vec::new();
        let mut workers = Vec::new();
        for index in 0..threads {
            let (input, runs) = bounded::<Vec<u8>>(1);
            let turn = turns[index].1.clone();
            let next_turn = turns[(index + 1) % threads].0.clone();
            let spare = spare.clone();
            let work = move || {
                let mut lines = Vec::new();
                for run in runs {
                    lines.clear();
                    json::write_lines(&run, &mut lines)?;
                    let _ = spare.try_send(run);
                    // The thread before has failed, and reports why.
                    let Ok(mut out) = turn.recv() else { break };
                    out.write_all(&lines).map_err(output_error)?;
                    let _ = next_turn.send(out);
                }
                Ok(())
            };
            workers.push(thread::Builder::new().name("json".to_owned()).spawn(work).doing(|| "start a thread")?);
            inputs.push(input);
        }
        let _ = turns[0].0.send(out);
        Ok((Self(workers), Box::new(Dealer { inputs, next: 0, spares })))
    }

    /// Waits for what the sink was given. The sink must have been dropped.
    pub fn finish(self) -> Result<()> {
        self.0
            .into_iter()
            .map(|worker| worker.join().unwrap_or_else(|_| Err(Error::internal("a JSON thread panicked"))))
            .fold(Ok(()), Result::and)
    }
}

struct Direct(File);

impl Sink for Direct {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.0.write_all(&chunk.run).map_err(output_error)
    }

    /// What is printed cannot be taken back; the missing commit and the exit status tell.
    fn discard_unsealed(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Dealer {
    inputs: Vec<Sender<Vec<u8>>>,
    next: usize,
    spares: Receiver<Vec<u8>>,
}

impl Sink for Dealer {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        let run = std::mem::replace(&mut chunk.run, self.spares.try_recv().unwrap_or_default());
        let input = &self.inputs[self.next];
        self.next = (self.next + 1) % self.inputs.len();
        input.send(run).map_err(|_| Error::internal("cannot write to standard output"))
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        Ok(())
    }
}
