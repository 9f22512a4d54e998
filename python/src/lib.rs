//! The native module of the Python package, `highwater_etl._native`.
//!
//! The engine's threads never touch Python. They send messages to the thread that made the call, which
//! logs, drives a source, and notices Ctrl-C. What is plain data crosses as JSON. `_native.pyi` describes both.

mod borrowed;
mod c_stream;
mod call;
mod export;
mod import;
mod logging;
mod operation;
mod records;
mod settings;
mod source;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(_native, Failure, pyo3::exceptions::PyException, "An error of the library, as JSON.");

fn failure(error: highwater::Error) -> PyErr {
    Failure::new_err(serde_json::json!(error).to_string())
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|error| failure(highwater::Error::config(error)))
}

/// Runs the command line, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| highwater::cli::main_with(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<Failure>())?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(call::stop_threads, module)?)?;
    module.add_class::<call::Call>()?;
    module.add_class::<export::Rows>()?;
    module.add_class::<import::ArrowStream>()?;
    module.add_class::<settings::Config>()?;
    module.add_class::<source::Reply>()
}
