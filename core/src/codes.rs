//! The codes of the warnings that the engine gives. Each plugin declares its own.

crate::warning_codes! {
    /// A plugin warned without a code of its own.
    pub(crate) OTHER = "other";
}
