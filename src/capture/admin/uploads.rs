//! Dictionary snapshots that arrive in pieces, kept in nameless files until a call uses them.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use crate::{
    capture::environment::Environment,
    error::{Class, Error, IoContext, Reason, Result},
    proto::{DictionarySnapshot, UploadDictionaryResponse, dictionary_snapshot::Content},
};

const MAX_UPLOAD_BYTES: u64 = 2 << 30;
/// Beyond either of these, the oldest upload is forgotten early.
const MAX_KEPT: usize = 128;
const MAX_KEPT_BYTES: u64 = 4 << 30;
const LIFETIME: Duration = Duration::from_secs(3600);

pub struct Upload {
    file: File,
    bytes: u64,
}

/// It has an offset of its own, because two calls can read one upload at once.
struct UploadReader {
    upload: Arc<Upload>,
    offset: u64,
}

impl Read for UploadReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.upload.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Upload {
    pub fn append(&mut self, data: &[u8]) -> Result<()> {
        self.bytes += data.len() as u64;
        if self.bytes > MAX_UPLOAD_BYTES {
            return Err(Error::new(
                Class::LimitExceeded,
                Reason::DictionaryTooLarge,
                "a dictionary can have at most 2 GiB",
            )
            .remedy("Take a snapshot of only the schemas that are to be captured"));
        }
        self.file.write_all(data).doing(|| "keep the upload in the spill directory")
    }
}

pub struct Uploads {
    environment: Arc<Environment>,
    /// With their ids and times of arrival, oldest first.
    kept: Mutex<VecDeque<(String, Instant, Arc<Upload>)>>,
}

impl Uploads {
    pub fn new(environment: Arc<Environment>) -> Self {
        Self { environment, kept: Mutex::default() }
    }

    pub fn begin(&self) -> Result<Upload> {
        let dir = self.environment.budget.spill_dir();
        Ok(Upload { file: tempfile::tempfile_in(dir).doing(|| format!("write to {}", dir.display()))?, bytes: 0 })
    }

    pub fn finish(&self, upload: Upload) -> Result<UploadDictionaryResponse> {
        let upload_id = (self.environment.new_id)()?;
        let size_bytes = upload.bytes;
        if size_bytes == 0 {
            return Err(Error::invalid("the dictionary is empty"));
        }
        self.kept.lock().push_back((upload_id.clone(), Instant::now(), Arc::new(upload)));
        self.expire();
        Ok(UploadDictionaryResponse { upload_id, size_bytes, expire_time: Some((SystemTime::now() + LIFETIME).into()) })
    }

    pub fn open<'a>(&self, snapshot: Option<&'a DictionarySnapshot>) -> Result<Box<dyn Read + 'a>> {
        let id = match snapshot.and_then(|snapshot| snapshot.content.as_ref()) {
            Some(Content::Data(data)) => return Ok(Box::new(&data[..])),
            Some(Content::UploadId(id)) => id,
            None => return Ok(Box::new(io::empty())),
        };
        self.expire();
        let upload = self.kept.lock().iter().find(|(other, ..)| other == id).map(|(.., upload)| Arc::clone(upload));
        let upload = upload.ok_or_else(|| {
            Error::new(
                Class::NotFound,
                Reason::UploadNotFound,
                "there is no such upload: it may have expired or been used",
            )
            .remedy("Upload the dictionary again")
        })?;
        Ok(Box::new(UploadReader { upload, offset: 0 }))
    }

    pub fn use_up(&self, snapshot: Option<&DictionarySnapshot>) {
        if let Some(Content::UploadId(id)) = snapshot.and_then(|snapshot| snapshot.content.as_ref()) {
            self.kept.lock().retain(|(other, ..)| other != id);
        }
    }

    pub fn expire(&self) {
        let mut kept = self.kept.lock();
        kept.retain(|(_, time, _)| time.elapsed() < LIFETIME);
        while kept.len() > MAX_KEPT || kept.iter().map(|(.., upload)| upload.bytes).sum::<u64>() > MAX_KEPT_BYTES {
            kept.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_byte_beyond_two_gibibytes_is_refused_and_not_written() {
        let mut upload = Upload { file: tempfile::tempfile().unwrap(), bytes: (2 << 30) - 2 };
        upload.append(b"ab").unwrap();
        assert_eq!(upload.append(b"c").unwrap_err().reason(), Reason::DictionaryTooLarge);
        assert_eq!(upload.file.metadata().unwrap().len(), 2);
    }
}
