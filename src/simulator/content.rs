//! Made-up prose, and LOB contents that are generated as a stream and never held whole.

use std::{
    io::{self, Write},
    sync::Arc,
};

use fastrand::Rng;

use super::{charset::Charset, document::Document};

const CHUNK: usize = 16 << 10;
const WORDS: [&str; 32] = [
    "please", "deliver", "before", "noon", "leave", "at", "the", "side", "door", "gift", "wrap", "call", "on",
    "arrival", "fragile", "invoice", "to", "head", "office", "second", "floor", "ring", "twice", "repeat", "order",
    "pallet", "loading", "dock", "weekdays", "only", "keep", "dry",
];

/// Words that take at most `limit` bytes, in `charset` as in UTF-8, and at least one letter.
pub fn prose(rng: &mut Rng, charset: Charset, limit: usize) -> String {
    let unit = if charset == Charset::Al16Utf16 { 2 } else { 1 };
    let mut text = String::with_capacity(limit);
    let mut used = 0;
    loop {
        let (word, size) = if rng.u8(..12) == 0 {
            let word = charset.words()[rng.usize(..charset.words().len())];
            (word, 2 * word.len())
        } else {
            let word = WORDS[rng.usize(..WORDS.len())];
            (word, unit * word.len())
        };
        used += size + unit;
        if used > limit {
            return if text.is_empty() { "x".to_owned() } else { text };
        }
        if !text.is_empty() {
            text.push(' ');
        }
        text.push_str(word);
    }
}

/// A recipe for a LOB's content, which gives the same bytes each time it is followed.
#[derive(Clone)]
pub struct Content {
    /// How text is stored; `None` for a BLOB.
    pub charset: Option<Charset>,
    /// In stored bytes.
    pub size: usize,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Seed(u64),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    Document(Arc<Document>),
}

impl Content {
    pub fn random(rng: &mut Rng, charset: Option<Charset>, size: usize) -> Self {
        let size = if charset == Some(Charset::Al16Utf16) { size & !1 } else { size };
        Self { charset, size, source: Source::Seed(rng.u64(..)) }
    }

    pub fn text(text: &str, charset: Charset) -> Self {
        Self { charset: Some(charset), size: charset.encode(text).len(), source: Source::Text(text.into()) }
    }

    pub fn bytes(bytes: &[u8]) -> Self {
        Self { charset: None, size: bytes.len(), source: Source::Bytes(bytes.into()) }
    }

    pub fn document(document: Document) -> Self {
        Self { charset: None, size: document.stored.len(), source: Source::Document(Arc::new(document)) }
    }

    /// The content in order: stored bytes, and for text what they spell.
    fn chunks(&self) -> impl Iterator<Item = (Vec<u8>, String)> {
        let mut rng = Rng::with_seed(if let Source::Seed(seed) = self.source { seed } else { 0 });
        let mut left = self.size;
        std::iter::from_fn(move || {
            let size = Some(left.min(CHUNK)).filter(|&size| size > 0)?;
            let chunk = match (&self.source, self.charset) {
                (Source::Bytes(bytes), _) => (bytes.to_vec(), String::new()),
                (Source::Document(document), _) => (document.stored.clone(), String::new()),
                (Source::Text(text), Some(charset)) => (charset.encode(text), text.to_string()),
                (_, Some(charset)) => {
                    let mut text = prose(&mut rng, charset, size);
                    let mut stored = charset.encode(&text);
                    let stop = charset.encode(".");
                    while left <= CHUNK && stored.len() < size {
                        text.push('.');
                        stored.extend_from_slice(&stop);
                    }
                    (stored, text)
                }
                (_, None) => {
                    let mut stored = vec![0; size];
                    rng.fill(&mut stored);
                    (stored, String::new())
                }
            };
            left -= chunk.0.len();
            Some(chunk)
        })
    }

    /// The stored bytes, cut into pages of `size`. The last may be shorter.
    pub fn pages(&self, size: usize) -> impl Iterator<Item = Vec<u8>> {
        let mut chunks = self.chunks();
        let mut ready = Vec::new();
        std::iter::from_fn(move || {
            while ready.len() < size
                && let Some((stored, _)) = chunks.next()
            {
                ready.extend_from_slice(&stored);
            }
            let rest = ready.split_off(size.min(ready.len()));
            Some(std::mem::replace(&mut ready, rest)).filter(|page| !page.is_empty())
        })
    }

    pub fn write_truth(&self, out: &mut impl Write) -> io::Result<()> {
        if let Source::Document(document) = &self.source {
            return write!(out, "{}", serde_json::json!({document.kind: document.text}));
        }
        write!(out, r#"{{"{}":""#, if self.charset.is_some() { "text" } else { "raw" })?;
        for (stored, text) in self.chunks() {
            if self.charset.is_some() {
                let quoted = serde_json::to_vec(&text)?;
                out.write_all(&quoted[1..quoted.len() - 1])?;
            } else {
                out.write_all(hex::encode(stored).as_bytes())?;
            }
        }
        out.write_all(b"\"}")
    }
}
