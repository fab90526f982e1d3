//! For tests that pin the JSON which a release has stored. It is derived from types, so a rename would change it.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// `T` may have gained fields, but must read all that `stored` holds. Never edit a sample to make this pass.
pub fn assert_still_read<T: Serialize + DeserializeOwned>(stored: Value) {
    let read = serde_json::to_value(T::deserialize(&stored).unwrap()).unwrap();
    assert!(holds(&read, &stored), "{stored} was read as {read}");
}

fn holds(read: &Value, stored: &Value) -> bool {
    match (read, stored) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, value)| holds(&read[name], value)),
        (Value::Array(read), Value::Array(stored)) => {
            read.len() == stored.len() && read.iter().zip(stored).all(|(read, stored)| holds(read, stored))
        }
        _ => read == stored,
    }
}
