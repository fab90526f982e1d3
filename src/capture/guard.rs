//! The right to change a source or a capture, which one call has at a time.

use std::{ops::Deref, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

/// Held for the whole of a call. A function that takes one cannot be called without it.
pub struct Admin<'a, T> {
    subject: &'a Arc<T>,
    is_removed: MutexGuard<'a, bool>,
}

#[derive(Default)]
pub struct AdminLock(Mutex<bool>);

impl AdminLock {
    /// `None` if a call that held the lock earlier has removed the subject.
    pub fn take<'a, T>(&'a self, subject: &'a Arc<T>) -> Option<Admin<'a, T>> {
        let is_removed = self.0.lock();
        (!*is_removed).then_some(Admin { subject, is_removed })
    }
}

impl<T> Admin<'_, T> {
    pub fn mark_removed(&mut self) {
        *self.is_removed = true;
    }
}

impl<T> Deref for Admin<'_, T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.subject
    }
}
