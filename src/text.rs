//! Text files as people save them.

use std::{borrow::Cow, fs, path::Path};

use crate::error::{Error, IoContext, Result};

/// UTF-8, unless a byte order mark says otherwise, as that of PowerShell's UTF-16 does. The mark is left out.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        return Err(Error::invalid("the file is not UTF-8").remedy("Save it as UTF-8"));
    }
    Ok(text)
}

pub fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).doing(|| format!("read {}", path.display()))?;
    decode(&bytes).map(Cow::into_owned).map_err(|error| error.at(path.display()))
}
