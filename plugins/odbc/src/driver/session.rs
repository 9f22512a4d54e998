//! One open connection.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use highwater_core::{Error, Result};
use odbc_api::sys::{self, Handle, HandleType, SqlReturn};

use super::Target;
use super::connection_string::hide;
use super::diagnostic::Diagnostic;
use super::statement::{Row, Sql, Statement};
use crate::dialect::Dialect;

const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// A handle that may be used from any thread, as ODBC requires of drivers.
#[derive(Clone, Copy)]
struct Shared(Handle);

// SAFETY: a handle is an opaque token, and ODBC functions are thread-safe.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// Stops a session from another thread.
#[derive(Default)]
pub(crate) struct Interrupt {
    stopped: AtomicBool,
    executing: Mutex<Option<Shared>>,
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
                let _ = unsafe { sys::SQLCancel(statement.0.as_hstmt()) };
            }
            drop(done);
        });
        // The process may be about to exit, which would leave the statement running on the server.
        let _ = waiting.recv_timeout(CANCEL_WAIT);
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.stopped.load(Ordering::SeqCst) { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub(super) fn during<T>(&self, statement: Handle, call: impl FnOnce() -> T) -> Result<T> {
        *self.executing() = Some(Shared(statement));
        let result = self.check().map(|()| call());
        *self.executing() = None;
        result
    }

    fn executing(&self) -> MutexGuard<'_, Option<Shared>> {
        self.executing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection whose settings are those that its dialect's SQL assumes. Every call blocks.
pub(crate) struct Session {
    connection: Shared,
    secrets: Vec<String>,
    /// The pipeline's `query`. It may hold a secret, so it is not logged.
    query: Option<String>,
    pub(crate) dialect: Dialect,
    pub(crate) interrupt: Arc<Interrupt>,
}

impl Session {
    pub(crate) fn open(target: Target, timeout: Duration, query: Option<String>) -> Result<Self> {
        let mut session = Self {
            connection: Shared(allocate(HandleType::Dbc, environment()?)?),
            secrets: target.secrets,
            query,
            dialect: target.dialect,
            interrupt: Arc::default(),
        };
        session.connect(&target.string.expose(), timeout)?;
        let quote = session.info(sys::InfoType::IdentifierQuoteChar)?.trim().chars().next();
        session.dialect = Dialect::of_product(&session.info(sys::InfoType::DbmsName)?, quote);
        for setting in session.dialect.settings() {
            session.run(setting)?;
        }
        for setting in session.dialect.tuning() {
            if let Err(error) = session.run(setting) {
                tracing::debug!(setting, %error, "the database declined an optional setting");
            }
        }
        Ok(session)
    }

    fn connect(&self, string: &str, timeout: Duration) -> Result<()> {
        let length = i16::try_from(string.len()).map_err(|_| Error::config("the connection string is too long"))?;
        let handle = self.connection.0.as_hdbc();
        let seconds = timeout.as_secs() as usize + 1;
        // SAFETY: the handle is live, and `string` has `length` bytes.
        let outcome = unsafe {
            let _ = sys::SQLSetConnectAttr(handle, sys::ConnectionAttribute::LOGIN_TIMEOUT, seconds as sys::Pointer, 0);
            let silently = sys::DriverConnectOption::NoPrompt;
            sys::SQLDriverConnect(handle, null_mut(), string.as_ptr(), length, null_mut(), 0, &mut 0, silently)
        };
        self.check(outcome, HandleType::Dbc, self.connection.0)
    }

    fn info(&self, what: sys::InfoType) -> Result<String> {
        let mut text = [0_u8; 256];
        // SAFETY: the buffer has the length that is given.
        let outcome =
            unsafe { sys::SQLGetInfo(self.connection.0.as_hdbc(), what, text.as_mut_ptr().cast(), 255, &mut 0) };
        self.check(outcome, HandleType::Dbc, self.connection.0)?;
        Ok(terminated(&text))
    }

    pub(crate) fn statement(&self) -> Result<Statement<'_>> {
        Ok(Statement::new(self, allocate(HandleType::Stmt, self.connection.0)?))
    }

    pub(crate) fn execute(&self, sql: &Sql) -> Result<Statement<'_>> {
        tracing::trace!(sql = hide(&sql.text, self.query.as_slice()), parameters = ?sql.parameters, "executing");
        self.statement()?.execute(sql)
    }

    /// Executes a statement that has no parameters and no result.
    pub(crate) fn run(&self, sql: &str) -> Result<()> {
        self.execute(&Sql::new(sql)).map(drop)
    }

    /// The whole of a small result, as text.
    pub(crate) fn rows(&self, sql: &Sql) -> Result<Vec<Row>> {
        self.execute(sql)?.rows()
    }

    pub(super) fn check(&self, outcome: SqlReturn, kind: HandleType, handle: Handle) -> Result<()> {
        match outcome {
            SqlReturn::SUCCESS | SqlReturn::SUCCESS_WITH_INFO | SqlReturn::NO_DATA => Ok(()),
            _ => Err(self.fault(kind, handle)),
        }
    }

    /// What the driver has to say about the last call on `handle`.
    pub(super) fn fault(&self, kind: HandleType, handle: Handle) -> Error {
        let records: Vec<_> = (1..=8).map_while(|number| diagnostic(kind, handle, number)).collect();
        match records.iter().find(|record| record.is_error()).or(records.first()) {
            Some(record) => record.to_error(self.dialect, &self.secrets),
            None => Error::io("the ODBC driver failed without saying why"),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let handle = self.connection.0;
        // SAFETY: statements borrow the session, so none is left.
        unsafe {
            if sys::SQLDisconnect(handle.as_hdbc()) == SqlReturn::ERROR {
                let _ = sys::SQLEndTran(HandleType::Dbc, handle, sys::CompletionType::Rollback);
                let _ = sys::SQLDisconnect(handle.as_hdbc());
            }
            let _ = sys::SQLFreeHandle(HandleType::Dbc, handle);
        }
    }
}

fn diagnostic(kind: HandleType, handle: Handle, number: i16) -> Option<Diagnostic> {
    let (mut state, mut code, mut message) = ([0_u8; 6], 0, [0_u8; 2048]);
    // SAFETY: the handle is live, and the buffers have the lengths that ODBC expects or is given.
    let outcome = unsafe {
        sys::SQLGetDiagRec(kind, handle, number, state.as_mut_ptr(), &mut code, message.as_mut_ptr(), 2047, &mut 0)
    };
    matches!(outcome, SqlReturn::SUCCESS | SqlReturn::SUCCESS_WITH_INFO).then(|| Diagnostic {
        state: terminated(&state),
        code,
        message: terminated(&message),
    })
}

/// The text before the first NUL.
pub(super) fn terminated(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

fn allocate(kind: HandleType, parent: Handle) -> Result<Handle> {
    let mut handle = Handle::null();
    // SAFETY: `parent` is live, or null for an environment.
    match unsafe { sys::SQLAllocHandle(kind, parent, &mut handle) } {
        SqlReturn::SUCCESS | SqlReturn::SUCCESS_WITH_INFO => Ok(handle),
        _ => Err(Error::io(format!("the ODBC driver manager could not allocate a handle ({kind:?})"))),
    }
}

fn environment() -> Result<Handle> {
    static ENVIRONMENT: OnceLock<Result<Shared>> = OnceLock::new();
    let made = ENVIRONMENT.get_or_init(|| {
        let handle = allocate(HandleType::Env, Handle::null())?;
        let version = sys::AttrOdbcVersion::Odbc3.into();
        // SAFETY: the handle is live, and the attribute is passed by value.
        let _ = unsafe { sys::SQLSetEnvAttr(handle.as_henv(), sys::EnvironmentAttribute::OdbcVersion, version, 0) };
        Ok(Shared(handle))
    });
    made.clone().map(|shared| shared.0)
}
