//! The operating system's limits on threads and open files, and what to tell a user who reaches one.
//!
//! The command line shares it. It is not part of the API.

use std::fmt::Display;

use crate::Error;

/// How the standard library and tokio word a refused thread. Both only panic with it.
const THREAD_PANICS: [&str; 2] = ["failed to spawn thread", "OS can't spawn worker thread"];

const THREADS_HINT: &str = "lower `runtime.threads` or `--jobs`, or raise the limit on threads (`ulimit -u`, a \
                            container's pids limit) or on address space (`ulimit -v`)";

/// The error for a thread that the system refused to start.
pub fn no_thread(cause: impl Display) -> Error {
    Error::io(format!("cannot start a thread: {cause}")).with_hint(THREADS_HINT)
}

/// The error that a panic with this message stands for, if a refused thread caused it.
pub fn thread_panic(message: &str) -> Option<Error> {
    let (wording, cause) = message.split_once(": ")?;
    THREAD_PANICS.contains(&wording).then(|| no_thread(cause))
}

/// Gives the right kind and hint to an error that one of the limits caused. Any call may meet them, and most would blame
/// the file or the setting that they were working on.
pub fn explain(error: Error) -> Error {
    // Libraries hand the cause on as text. These are EMFILE and ENFILE, which every Unix numbers alike.
    let message = error.message();
    if cfg!(unix) && (message.contains("(os error 24)") || message.contains("(os error 23)")) {
        return Error::io(message).with_hint(format!(
            "this process may have {} open files; raise that (`ulimit -n`, or `LimitNOFILE` in systemd), or lower \
             `runtime.threads` or `--jobs`",
            open_files()
        ));
    }
    if error.hint() == Some(THREADS_HINT) { Error::io(message).with_hint(THREADS_HINT) } else { error }
}

/// How many files and sockets the process may have open.
pub(crate) fn open_files() -> usize {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[cfg(unix)]
    #[test]
    fn a_lack_of_file_descriptors_is_not_blamed_on_the_file() {
        let blamed =
            |code| Error::data(std::io::Error::from_raw_os_error(code)).at("a.parquet").with_hint("replace it");

        let explained = explain(blamed(24));

        assert_eq!((explained.kind(), explained.message()), (ErrorKind::Io, blamed(24).message()));
        assert!(explained.hint().unwrap().contains("ulimit -n"));
        assert_eq!(explain(blamed(2)), blamed(2));
    }
}
