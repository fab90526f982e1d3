//! LCRs as protobuf's standard JSON, straight from their wire bytes.

use super::wire::Malformed;

/// Appends one line for each LCR of `run`.
pub fn write_lines(_run: &[u8], _out: &mut Vec<u8>) -> Result<(), Malformed> {
    Err(Malformed)
}
