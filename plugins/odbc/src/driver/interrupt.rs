//! Stopping a session from another thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use highwater_core::{Error, Result};
use odbc_api::sys::{self, HStmt};

const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// A statement that is being executed.
#[derive(Clone, Copy)]
struct Executing(HStmt);

// SAFETY: it is only given to `SQLCancel`, which ODBC defines for use from another thread.
unsafe impl Send for Executing {}

/// Stops a session from another thread.
#[derive(Default)]
pub(crate) struct Interrupt {
    stopped: AtomicBool,
    executing: Mutex<Option<Executing>>,
}

impl Interrupt {
    /// Fails the session's next call, and asks the database to abandon the statement that it is running.
    pub(crate) fn stop(self: &Arc<Self>) {
        if self.stopped.swap(true, Ordering::SeqCst) || self.executing().is_none() {
            return;
        }
        let this = Arc::clone(self);
        let (done, waiting) = mpsc::channel::<()>();
        // Cancelling goes over the network, so it may block.
        let _ = std::thread::Builder::new().name("odbc-cancel".to_owned()).spawn(move || {
            if let Some(statement) = *this.executing() {
                // SAFETY: the statement is not freed before `during` gets the lock that is held here.
                let _ = unsafe { sys::SQLCancel(statement.0) };
            }
            drop(done);
        });
        // The process may be about to exit, which would leave the statement running on the server.
        let _ = waiting.recv_timeout(CANCEL_WAIT);
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.stopped.load(Ordering::SeqCst) { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub(super) fn during<T>(&self, statement: HStmt, call: impl FnOnce() -> T) -> Result<T> {
        *self.executing() = Some(Executing(statement));
        let result = self.check().map(|()| call());
        *self.executing() = None;
        result
    }

    fn executing(&self) -> MutexGuard<'_, Option<Executing>> {
        self.executing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
