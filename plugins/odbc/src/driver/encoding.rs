//! Text on its way into and out of ODBC's functions.
//!
//! Each function that takes text has a narrow form and a wide one, whose name ends in `W`. If a driver lacks the form
//! that is called, unixODBC converts byte by byte, which damages all but ASCII. So we call the form that the driver has.

use std::path::Path;

use highwater_core::arrow::buffer::MutableBuffer;
use highwater_core::{Error, Result};

use super::Wire;
use crate::dialect::Dialect;

/// The functions through which a driver takes text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Interface {
    /// The narrow ones, with UTF-8.
    Utf8,
    /// The narrow ones, with an encoding that is not known.
    Narrow,
    /// The wide ones, with UTF-16.
    Wide,
    /// The narrow ones to connect, and the wide ones once the size of the driver's characters is measured.
    Both,
}

impl Interface {
    /// Looks at what the driver in `library` exports.
    pub(super) fn of(library: &Path, dialect: Dialect) -> Result<Self> {
        // SAFETY: the driver manager is about to load the same library, and so to run the same initialisers.
        let loaded = unsafe { libloading::Library::new(library) };
        let library = match loaded {
            Ok(library) => library,
            // The driver manager may look in a folder of its own.
            Err(_) if !library.is_absolute() => return Ok(Self::Narrow),
            Err(error) => {
                let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
                return Err(Error::config(format!("the ODBC driver does not load: {reason}")).with_hint(
                    "check that it is built for this machine, and that the libraries it needs are installed",
                ));
            }
        };
        // SAFETY: the symbol is not used.
        let exports = |name: &str| unsafe { library.get::<*const ()>(name).is_ok() };
        let (has_narrow, has_wide) = (exports("SQLDriverConnect"), exports("SQLDriverConnectW"));
        // Not every driver survives being unloaded.
        std::mem::forget(library);
        Ok(match dialect {
            _ if !has_narrow => Self::Wide,
            Dialect::Postgres | Dialect::Sqlite | Dialect::MySql => Self::Utf8,
            _ if !has_wide => Self::Narrow,
            Dialect::Other(_) => Self::Both,
            _ => Self::Wide,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Utf16,
    Utf32,
}

impl Encoding {
    /// The encoding in which `bytes` are the wide form of some ASCII text.
    pub(super) fn of_wide_ascii(bytes: &[u8]) -> Self {
        match bytes.first_chunk() {
            Some(first) if bytes.len() > 4 && u32::from_ne_bytes(*first) < 0x80 => Self::Utf32,
            _ => Self::Utf16,
        }
    }

    /// The bytes of a code unit.
    fn unit(self) -> usize {
        self.wire().terminator()
    }

    pub(super) fn wire(self) -> Wire {
        match self {
            Self::Utf8 => Wire::Text,
            Self::Utf16 => Wire::Wide,
            Self::Utf32 => Wire::Wide32,
        }
    }

    /// Replaces what is not valid.
    pub(super) fn decode(self, bytes: &[u8]) -> String {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            Self::Utf16 => {
                let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect();
                String::from_utf16_lossy(&units)
            }
            Self::Utf32 => {
                let units = bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
                units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
            }
        }
    }
}

/// Text that a driver reads or writes. It is aligned, and has a terminator after its [`units`](Self::units), which some
/// drivers look for whatever length they are given.
pub(super) struct Text {
    encoding: Encoding,
    bytes: MutableBuffer,
}

impl Text {
    pub(super) fn new(encoding: Encoding, text: &str) -> Self {
        let characters = text.chars().chain(['\0']);
        let bytes = match encoding {
            Encoding::Utf8 => MutableBuffer::from_iter(text.bytes().chain([0])),
            Encoding::Utf16 => MutableBuffer::from_iter(text.encode_utf16().chain([0])),
            Encoding::Utf32 => MutableBuffer::from_iter(characters.map(u32::from)),
        };
        Self { encoding, bytes }
    }

    /// Room for a driver to write `units` code units.
    pub(super) fn with_room(encoding: Encoding, units: i16) -> Self {
        let units = usize::from(units.unsigned_abs()) + 1;
        Self { encoding, bytes: MutableBuffer::from_len_zeroed(units * encoding.unit()) }
    }

    /// The length, in the type that a function takes.
    pub(super) fn units<T: TryFrom<usize>>(&self) -> Result<T> {
        let units = self.bytes.len() / self.encoding.unit() - 1;
        units.try_into().map_err(|_| Error::config(format!("{units} characters are more than ODBC takes here")))
    }

    pub(super) fn as_ptr<T>(&self) -> *const T {
        self.bytes.as_ptr().cast()
    }

    pub(super) fn as_mut_ptr<T>(&mut self) -> *mut T {
        self.bytes.as_mut_ptr().cast()
    }

    /// The text before the first terminator.
    pub(super) fn read(&self) -> String {
        let unit = self.encoding.unit();
        let units = self.bytes.chunks(unit).take_while(|bytes| bytes.iter().any(|byte| *byte != 0)).count();
        self.encoding.decode(&self.bytes[..units * unit])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_aligned_and_terminated_and_reads_back() {
        for (encoding, units) in [(Encoding::Utf8, 7), (Encoding::Utf16, 4), (Encoding::Utf32, 3)] {
            let text = Text::new(encoding, "aé😀");

            assert_eq!((text.read().as_str(), text.units()), ("aé😀", Ok(units)));
            assert_eq!(text.bytes[units * encoding.unit()..], vec![0; encoding.unit()]);
            assert!(text.bytes.as_ptr().addr().is_multiple_of(encoding.unit()));
        }
    }

    #[test]
    fn the_size_of_a_wide_character_is_told_from_ascii() {
        for encoding in [Encoding::Utf16, Encoding::Utf32] {
            assert_eq!(Encoding::of_wide_ascii(&Text::new(encoding, "varchar").bytes), encoding);
        }
    }
}
