//! What the client, the scheduler and the executors agree on.

use std::error::Error as StdError;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use highwater_core::Error;
use tonic::transport::Endpoint;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// On each of the scheduler's responses: its version of highwater.
pub(crate) const VERSION_HEADER: &str = "highwater-version";
/// On each of the scheduler's responses: how many tasks its executors run at once. Ballista has no call for it.
pub(crate) const SLOTS_HEADER: &str = "highwater-slots";
/// On a request: the job that its sender is still waiting for.
pub(crate) const JOB_HEADER: &str = "highwater-job";
/// On an executor's request, once for each: a job of which it is running a task.
pub(crate) const BUSY_HEADER: &str = "highwater-busy";

/// The largest gRPC message, in place of Ballista's 16 MiB. It is the most that protobuf allows.
pub(crate) const MESSAGE_BYTES: u32 = i32::MAX as u32;

/// How long any party may be silent or absent before it counts as lost.
pub(crate) const LOST_AFTER: Duration = Duration::from_secs(15);

const ERROR_MARK: &str = "highwater-error:";

/// Makes a connection notice a peer that has gone silent, without limiting how long a call may take.
pub(crate) fn with_keep_alive(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(LOST_AFTER / 3)
        .http2_keep_alive_interval(LOST_AFTER / 3)
        .keep_alive_timeout(LOST_AFTER * 2 / 3)
        .http2_adaptive_window(true)
        .tcp_nodelay(true)
}

/// An error as one word, which survives the quoting that Ballista wraps a task's failure in.
pub(crate) fn encode_error(error: &Error) -> String {
    format!("{ERROR_MARK}{} ", URL_SAFE_NO_PAD.encode(serde_json::to_vec(error).unwrap_or_default()))
}

/// The error that [`encode_error`] put somewhere in `message`.
pub(crate) fn decode_error(message: &str) -> Option<Error> {
    let sealed = message.rsplit_once(ERROR_MARK)?.1.split(' ').next()?;
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(sealed).ok()?).ok()
}

/// The innermost cause, since transports wrap "connection refused" in layers that say nothing.
pub(crate) fn cause(error: &(dyn StdError + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().map(ToString::to_string).unwrap_or_default()
}
