//! Meeting the operating system's limits on open files and threads.

use super::Exit;
use crate::os_limits;

/// The usual soft limit of 1024 only protects programs that call `select`. The hard limit is the administrator's.
pub(super) fn raise_open_files() {
    #[cfg(unix)]
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

/// Libraries panic when the system refuses them a thread, and whoever waits for that thread may wait for ever. Such a
/// panic ends the process with an error, which is as safe as any crash.
pub(super) fn exit_on_thread_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str().and_then(os_limits::thread_panic) {
        Some(error) => std::process::exit(Exit::failed(None, &error).code().into()),
        None => usual(panic),
    }));
}
