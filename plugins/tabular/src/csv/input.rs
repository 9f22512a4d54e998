//! The text of a file as UTF-8, a piece at a time.

use std::io::Read;

use highwater_core::files::{FileReader, TextReader};
use highwater_core::{Error, Result};

/// How much text is read at a time. The first piece decides the layout.
const PIECE_BYTES: usize = 1 << 20;
const MOST_ROW_BYTES: usize = 64 << 20;

pub(super) struct Input {
    pub reader: TextReader,
    /// What was read and not yet consumed.
    pub text: Vec<u8>,
    /// The file has nothing more.
    pub complete: bool,
}

impl Input {
    pub fn new(reader: FileReader, encoding: Option<&str>) -> Result<Self> {
        Ok(Self { reader: TextReader::new(reader, encoding)?, text: Vec::new(), complete: false })
    }

    /// Reads on, the more so the longer the unfinished row on `line` is.
    pub fn read_more(&mut self, line: u64) -> Result<()> {
        if self.text.len() > MOST_ROW_BYTES {
            let message = format!("the row on line {line} is larger than the limit of {} MiB", MOST_ROW_BYTES >> 20);
            return Err(
                Error::data(message).with_hint("look for a quote that is never closed, or set `source.quote: none`")
            );
        }
        let wanted = PIECE_BYTES.max(self.text.len()).min(MOST_ROW_BYTES + 2 - self.text.len());
        if !self.complete {
            self.complete = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.text)? < wanted;
        }
        Ok(())
    }
}
