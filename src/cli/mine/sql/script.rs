//! Prints the steps of a script as they come, or keeps them in a file and prints them in reverse.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use super::literal;
use crate::{
    cli::print::{output_error, printable},
    error::{IoContext, Result},
};

/// They take 18 MiB.
const MAX_REPLACED_ROWS: usize = 1 << 20;
const COMMENT_BYTES: usize = 2000;
/// Begins the comment that stands in place of a statement.
const NO_STATEMENT: &str = "NO STATEMENT";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Redo,
    Undo,
}

/// What a statement has to do with a row's ROWID, which is given as a hash.
#[derive(Clone, Copy, Default)]
pub enum RowIdUse {
    #[default]
    None,
    /// It inserts the row, which gets another.
    Replaces(u64),
    Needs(u64),
}

/// Whole lines: a statement or a comment.
pub struct Step {
    pub text: String,
    pub row_id: RowIdUse,
}

impl Step {
    pub fn plain(text: String) -> Self {
        Self { text, row_id: RowIdUse::None }
    }

    /// Says why there is no statement, and shows what there is of one.
    pub fn refused(obstacle: &str, shown: &str) -> Self {
        let mut text = comment(&format!("{NO_STATEMENT}: {obstacle}"));
        shown.lines().for_each(|line| text.push_str(&comment(&format!("  {line}"))));
        Self::plain(text)
    }
}

/// No character of the text can end the comment.
pub fn comment(text: &str) -> String {
    // SQL*Plus joins the next line to one that ends with a hyphen.
    let line = |part: &str| format!("-- {part}{}\n", if part.trim_end().ends_with('-') { "." } else { "" });
    literal::parts(&printable(text), COMMENT_BYTES).map(line).collect()
}

pub struct Script {
    printer: Printer,
    /// For an undo.
    stack: Option<Stack>,
}

impl Script {
    pub fn new(out: Box<dyn Write + Send>, direction: Direction, spill_dir: &Path) -> Result<Self> {
        let create = || tempfile::tempfile_in(spill_dir).doing(|| format!("create a file in {}", spill_dir.display()));
        let file = (direction == Direction::Undo).then(create).transpose()?;
        let printer = Printer { out: BufWriter::new(out), replaced: HashSet::new(), is_define_off: false, refused: 0 };
        Ok(Self { printer, stack: file.map(|file| Stack { file: BufWriter::new(file), preparation_bytes: 0 }) })
    }

    /// Adds to what runs right before the next step.
    pub fn prepare(&mut self, text: &str) -> Result<()> {
        match &mut self.stack {
            Some(stack) => stack.prepare(text).doing(stacking),
            None => self.printer.out.write_all(text.as_bytes()).map_err(output_error),
        }
    }

    pub fn add(&mut self, step: Step) -> Result<()> {
        match &mut self.stack {
            Some(stack) => stack.push(&step).doing(stacking),
            None => self.printer.print(step),
        }
    }

    /// Prints what is left, and returns how many changes have no statement.
    pub fn finish(&mut self) -> Result<u64> {
        if let Some(stack) = self.stack.take() {
            let mut file = stack.file.into_inner().map_err(io::IntoInnerError::into_error).doing(stacking)?;
            let mut end = file.stream_position().doing(stacking)?;
            while end > 0 {
                let (preparation, step) = Stack::pop(&file, end).doing(stacking)?;
                if !preparation.is_empty() {
                    file.seek(SeekFrom::Start(preparation.start)).doing(stacking)?;
                    let mut bytes = Read::by_ref(&mut file).take(preparation.end - preparation.start);
                    io::copy(&mut bytes, &mut self.printer.out).map_err(output_error)?;
                }
                self.printer.print(step)?;
                end = preparation.start;
            }
        }
        self.printer.out.flush().map_err(output_error)?;
        Ok(self.printer.refused)
    }
}

fn stacking() -> &'static str {
    "keep the undo statements in the spill directory"
}

/// It sees the steps in the order in which they will run.
struct Printer {
    out: BufWriter<Box<dyn Write + Send>>,
    /// The rows that the script has inserted. Once it is full, any row may be one.
    replaced: HashSet<u64>,
    is_define_off: bool,
    refused: u64,
}

impl Printer {
    fn print(&mut self, mut step: Step) -> Result<()> {
        let is_full = self.replaced.len() >= MAX_REPLACED_ROWS;
        match step.row_id {
            RowIdUse::Replaces(row) if !is_full => drop(self.replaced.insert(row)),
            RowIdUse::Needs(row) if is_full || self.replaced.contains(&row) => {
                let why = "the log lacks the row's key, and an INSERT above may have given the row another ROWID";
                step = Step::refused(why, &step.text);
            }
            _ => {}
        }
        self.refused += u64::from(step.text.strip_prefix("-- ").is_some_and(|text| text.starts_with(NO_STATEMENT)));
        // No value has one, but a name has no other spelling.
        if !self.is_define_off && step.text.contains('&') {
            self.is_define_off = true;
            step.text.insert_str(0, "SET DEFINE OFF\n");
        }
        self.out.write_all(step.text.as_bytes()).map_err(output_error)
    }
}

/// Each entry is a preparation, a step, and a trailer by which the file is read from its end.
struct Stack {
    file: BufWriter<File>,
    /// Of the entry that is being written.
    preparation_bytes: u64,
}

/// The bytes of the preparation and of the step, then the number of the kind of `RowIdUse`, and its hash.
type Trailer = [[u8; 8]; 4];

impl Stack {
    fn prepare(&mut self, text: &str) -> io::Result<()> {
        self.preparation_bytes += text.len() as u64;
        self.file.write_all(text.as_bytes())
    }

    fn push(&mut self, step: &Step) -> io::Result<()> {
        let (kind, row) = match step.row_id {
            RowIdUse::None => (0, 0),
            RowIdUse::Replaces(row) => (1, row),
            RowIdUse::Needs(row) => (2, row),
        };
        let trailer: Trailer =
            [std::mem::take(&mut self.preparation_bytes), step.text.len() as u64, kind, row].map(u64::to_ne_bytes);
        self.file.write_all(step.text.as_bytes())?;
        self.file.write_all(trailer.as_flattened())
    }

    /// The entry that ends at `end`: where its preparation is, and its step.
    fn pop(file: &File, end: u64) -> io::Result<(Range<u64>, Step)> {
        let mut trailer = Trailer::default();
        let text_end = end - size_of::<Trailer>() as u64;
        file.read_exact_at(trailer.as_flattened_mut(), text_end)?;
        let [preparation_bytes, text_bytes, kind, row] = trailer.map(u64::from_ne_bytes);
        let text_start = text_end - text_bytes;
        let mut text = vec![0; text_bytes as usize];
        file.read_exact_at(&mut text, text_start)?;
        let row_id = match kind {
            1 => RowIdUse::Replaces(row),
            2 => RowIdUse::Needs(row),
            _ => RowIdUse::None,
        };
        let text = String::from_utf8(text).map_err(io::Error::other)?;
        Ok((text_start - preparation_bytes..text_start, Step { text, row_id }))
    }
}
