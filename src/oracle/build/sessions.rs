//! The user of each session, which only the session's first transaction names.

use rustc_hash::FxHashMap;

use crate::oracle::{prepare::SessionEvent, value::Charset};

/// A thread and a session number.
type SessionId = (u16, u32);

/// With each session's serial number, which tells it from an earlier one of the same number.
pub struct Sessions(FxHashMap<SessionId, (u16, String)>);

impl Sessions {
    pub fn restore(stored: Vec<(SessionId, u16, String)>) -> Self {
        Self(stored.into_iter().map(|(session, serial, user)| (session, (serial, user))).collect())
    }

    pub fn to_stored(&self) -> Vec<(SessionId, u16, String)> {
        let mut stored: Vec<_> =
            self.0.iter().map(|(session, (serial, user))| (*session, *serial, user.clone())).collect();
        stored.sort();
        stored
    }

    /// `named` is the user that the event itself names, if any.
    #[inline]
    pub fn user(&mut self, event: &SessionEvent, named: &[u8], charset: Charset) -> &String {
        let (serial, user) = self.0.entry(event.session).or_default();
        if *serial != event.serial || (!named.is_empty() && user.as_bytes() != named) {
            *serial = event.serial;
            *user = charset.decode_lossy(named);
        }
        user
    }
}
