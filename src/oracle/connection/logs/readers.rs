//! Sessions that read pieces of logs in parallel, each on its own thread.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
    time::Duration,
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::place::Remote;
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::connection::{
        Bind, Login, Session,
        failure::{codes_in, ora_code, refusal},
        login::Link,
        sql,
    },
    threads,
};

/// A RAW holds 32,767 bytes. This is the most that is a multiple of every block size.
pub const PIECE_BYTES: u64 = 7 * 4096;
/// RMAN cannot delete a log that is open in ASM.
const CLOSE_AFTER: Duration = Duration::from_secs(2);

const NO_SUCH_DIRECTORY: u32 = 22285;
const NO_DIRECTORY_PRIVILEGE: u32 = 22286;
const NO_SUCH_ASM_FILE: [u32; 2] = [15012, 15173];

pub struct Piece {
    /// Fewer than were asked for at the end of the file.
    pub bytes: Vec<u8>,
    pub file_length: u64,
}

struct Request {
    file: Arc<Remote>,
    range: Range<u64>,
    reply: Sender<Result<Piece>>,
}

/// A piece that is on its way.
pub struct Pending(Receiver<Result<Piece>>);

impl Pending {
    pub fn wait(&self) -> Result<Piece> {
        self.0.recv().map_err(|_| Error::internal("a log reader has ended"))?
    }
}

/// The threads end when the last clone is dropped. None connects before it has something to read.
#[derive(Clone)]
pub struct Readers {
    requests: Sender<Request>,
    pub count: usize,
}

impl Readers {
    /// A refused login is put in `fatal`, after which none is tried: trying on would lock the account.
    pub fn start(count: usize, database: &Login, asm: Option<&Login>, fatal: &Arc<OnceLock<Error>>) -> Result<Self> {
        let (requests, queue) = crossbeam_channel::unbounded();
        for _ in 0..count {
            let reader = Reader {
                database: Link::new(database.clone()),
                asm: asm.cloned().map(Link::new),
                open: None,
                fatal: Arc::clone(fatal),
            };
            let queue = queue.clone();
            threads::spawn("oracle-log", move || reader.serve(&queue))?;
        }
        Ok(Self { requests, count })
    }

    /// `range` does not cross a multiple of [`PIECE_BYTES`].
    pub fn request(&self, file: &Arc<Remote>, range: Range<u64>) -> Pending {
        let (reply, piece) = crossbeam_channel::bounded(1);
        let _ = self.requests.send(Request { file: Arc::clone(file), range, reply });
        Pending(piece)
    }
}

struct Reader {
    database: Link,
    asm: Option<Link>,
    open: Option<AsmFile>,
    fatal: Arc<OnceLock<Error>>,
}

impl Reader {
    fn serve(mut self, queue: &Receiver<Request>) {
        loop {
            match queue.recv_timeout(CLOSE_AFTER) {
                Ok(request) => drop(request.reply.send(self.read(&request.file, request.range))),
                Err(RecvTimeoutError::Timeout) => self.open = None,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn read(&mut self, file: &Remote, range: Range<u64>) -> Result<Piece> {
        if let Some(error) = self.fatal.get() {
            return Err(error.clone());
        }
        let read = match (file, &mut self.asm) {
            (Remote::Bfile { directory, file }, _) => {
                self.database.with(|session, _| read_bfile(session, directory, file, range))
            }
            (Remote::Asm { name }, Some(asm)) => asm.with(|session, is_new| {
                let kept = self.open.take().filter(|open| !is_new && open.name == *name);
                let open = kept.map_or_else(|| AsmFile::open(session, name), Ok)?;
                let piece = open.read(range)?;
                self.open = Some(open);
                Ok(piece)
            }),
            (Remote::Asm { .. }, None) => Err(Error::internal("there is no login for ASM")),
        };
        read.inspect_err(|error| {
            if matches!(error.reason(), Reason::OracleLoginFailed | Reason::OracleDriverFailed) {
                let _ = self.fatal.set(error.clone());
            }
        })
    }
}

fn read_bfile(session: &Session, directory: &str, file: &str, range: Range<u64>) -> Result<Piece> {
    let amount = range.end - range.start;
    let room = Bind::Bytes(vec![0; amount as usize]);
    let binds = [directory.into(), file.into(), 0.into(), room, amount.into(), (range.start + 1).into()];
    let row = session.call(sql::READ_BFILE, &binds).map_err(|error| match ora_code(&error) {
        Some(NO_SUCH_DIRECTORY | NO_DIRECTORY_PRIVILEGE) => {
            error.remedy(format!("Tailrace's user needs READ ON DIRECTORY {directory}"))
        }
        _ => error,
    })?;
    // An OUT bind that was not assigned is NULL, or keeps its value.
    let file_length = row.get::<Option<u64>>(0)?.filter(|length| *length > 0).ok_or_else(no_such_file)?;
    let bytes = row.get::<Option<Vec<u8>>>(1)?.unwrap_or_default();
    whole(Piece { bytes, file_length }, range)
}

/// A short answer must not pass for the end of the file.
fn whole(piece: Piece, range: Range<u64>) -> Result<Piece> {
    let expected = range.end.min(piece.file_length).saturating_sub(range.start);
    if piece.bytes.len() as u64 == expected {
        return Ok(piece);
    }
    let cause = format!("Oracle gave {} bytes at offset {}, instead of {expected}", piece.bytes.len(), range.start);
    Err(refusal(Reason::OracleError, cause))
}

fn no_such_file() -> Error {
    Error::new(Class::NotFound, Reason::FileNotFound, "the database's host has no such file")
}

struct AsmFile {
    session: Session,
    name: String,
    handle: u64,
    /// Block 0 included.
    blocks: u64,
    block_size: u64,
}

impl AsmFile {
    fn open(session: &Session, name: &str) -> Result<Self> {
        let row = session.call(sql::OPEN_ASM_FILE, &[name.into(), 0.into(), 0.into(), 0.into()]).map_err(|error| {
            // The telling code is below a general one.
            let is_missing = codes_in(error.cause()).any(|code| NO_SUCH_ASM_FILE.contains(&code));
            if is_missing { no_such_file() } else { error }
        })?;
        let file = Self {
            session: session.clone(),
            name: name.to_owned(),
            handle: row.get(0)?,
            blocks: u64::from(row.get::<u32>(1)?) + 1,
            block_size: row.get(2)?,
        };
        if !PIECE_BYTES.is_multiple_of(file.block_size) {
            return Err(refusal(Reason::OracleError, format!("ASM gives it blocks of {} bytes", file.block_size)));
        }
        Ok(file)
    }

    fn read(&self, range: Range<u64>) -> Result<Piece> {
        let first = range.start / self.block_size;
        let end = range.end.div_ceil(self.block_size).min(self.blocks);
        // ASM makes block 0 up, and gives it only alone.
        let mut bytes = if first == 0 { self.read_blocks(0..1)? } else { Vec::new() };
        bytes.extend(self.read_blocks(first.max(1)..end)?);
        bytes.truncate((range.end - first * self.block_size) as usize);
        bytes.drain(..bytes.len().min((range.start % self.block_size) as usize));
        whole(Piece { bytes, file_length: self.blocks * self.block_size }, range)
    }

    fn read_blocks(&self, blocks: Range<u64>) -> Result<Vec<u8>> {
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        let amount = (blocks.end - blocks.start) * self.block_size;
        let room = Bind::Bytes(vec![0; amount as usize]);
        let row =
            self.session.call(sql::READ_ASM_FILE, &[amount.into(), self.handle.into(), blocks.start.into(), room])?;
        // The buffer is the last of the binds that come back.
        let mut bytes: Vec<u8> = row.get(row.column_names().count().saturating_sub(1))?;
        bytes.truncate(amount as usize);
        Ok(bytes)
    }
}

impl Drop for AsmFile {
    fn drop(&mut self) {
        self.session.call_later(sql::CLOSE_ASM_FILE, &[self.handle.into()]);
    }
}
