//! Finding the records: at the top level, in arrays, or in an array inside wrapping objects.

use crate::fault::Complaint;
use crate::scan::{Scanner, Step, Stop, is_blank};

/// What may stand between top-level values besides white space: the mark of a joined file, and RFC 7464's separator.
const SEPARATORS: [&[u8]; 2] = ["\u{feff}".as_bytes(), b"\x1e"];

/// What the next token is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Due {
    /// A top-level value.
    #[default]
    Top,
    FirstElement,
    Element,
    AfterElement,
    FirstMember,
    Member,
    AfterMember,
    /// The value at `records_path`.
    Records,
}

/// Where a step led.
pub(crate) enum Reached {
    /// The scanner is at a record.
    Record,
    /// The scanner has passed something that surrounds records.
    Structure,
    /// The scanner has passed NUL bytes, which a crash or a preallocated file leaves between records.
    Padding,
    /// The file does not have the shape that `records_path` says.
    NoRecords(Complaint),
}

/// The state between two records. A step that fails changes nothing, so it can be repeated with more input.
#[derive(Debug, Clone, Default)]
pub(crate) struct Framing {
    due: Due,
    /// For each open wrapping object, how much of the path leads to it.
    wrappers: Vec<usize>,
    /// The open top-level object had the path.
    found: bool,
    /// Its other keys.
    others: Vec<String>,
    /// How many records stood at the top level.
    pub top_level: u64,
}

impl Framing {
    pub fn at_top(&self) -> bool {
        self.due == Due::Top
    }

    /// To be called when the record that a step reached has been consumed.
    pub fn pass_record(&mut self) {
        match self.due {
            Due::Top => self.top_level += 1,
            Due::Records => self.due = Due::AfterMember,
            _ => self.due = Due::AfterElement,
        }
    }

    /// Takes one step from `first`, the byte at the scanner. `path` is `records_path`, or empty.
    #[inline(always)]
    pub fn step(&mut self, scanner: &mut Scanner, first: u8, path: &str, scratch: &mut Vec<u8>) -> Step<Reached> {
        if first == b'{' && (self.due == Due::Element || self.due == Due::Top && path.is_empty()) {
            return Ok(Reached::Record);
        }
        self.structure(scanner, first, path, scratch)
    }

    fn structure(&mut self, scanner: &mut Scanner, first: u8, path: &str, scratch: &mut Vec<u8>) -> Step<Reached> {
        let rest = &scanner.bytes[scanner.at..];
        if self.at_top() {
            if first == 0 {
                scanner.at += rest.iter().take_while(|&&byte| byte == 0).count();
                return Ok(Reached::Padding);
            }
            if let Some(separator) = SEPARATORS.iter().find(|separator| rest.starts_with(separator)) {
                scanner.at += separator.len();
                return Ok(Reached::Structure);
            } else if SEPARATORS[0].starts_with(rest) {
                return Err(Stop::End);
            }
        }
        self.due = match (self.due, first) {
            (Due::Top, b'{') => {
                (self.wrappers, self.found, self.others) = (vec![0], false, Vec::new());
                Due::FirstMember
            }
            (Due::Top, b'n') if b"null".iter().zip(rest).all(|(a, b)| a == b) => return Ok(Reached::Record),
            (Due::Top, _) if !path.is_empty() => {
                let reason = format!("`records_path` is `{path}`, but this value is not an object");
                return Ok(Reached::NoRecords(Complaint::new(reason, "for a bare array, leave `records_path` out")));
            }
            (Due::Top, b'[') if !opens_records(rest)? => return Ok(Reached::Record),
            (Due::Top | Due::Records, b'[') => Due::FirstElement,
            (Due::FirstElement | Due::AfterElement, b']') if self.wrappers.is_empty() => Due::Top,
            (Due::FirstElement | Due::AfterElement, b']') => Due::AfterMember,
            (Due::AfterElement, b',') => Due::Element,
            (Due::AfterElement, _) => return Err(scanner.unexpected("`,` or `]`")),
            (Due::FirstMember | Due::AfterMember, b'}') => {
                self.wrappers.pop();
                if self.wrappers.is_empty() && !self.found && !self.others.is_empty() {
                    let reason = format!("the object has nothing at `{path}`, which is `records_path`");
                    let hint = format!("correct `source.records_path`; the object has {}", self.others.join(", "));
                    return Ok(Reached::NoRecords(Complaint::new(reason, hint)));
                }
                if self.wrappers.is_empty() { Due::Top } else { Due::AfterMember }
            }
            (Due::AfterMember, b',') => Due::Member,
            (Due::AfterMember, _) => return Err(scanner.unexpected("`,` or `}`")),
            (Due::FirstMember | Due::Member, _) => return self.member(scanner, path, scratch),
            (Due::Records, b'n') => {
                scanner.word(b"null")?;
                self.due = Due::AfterMember;
                return Ok(Reached::Structure);
            }
            (Due::Top | Due::FirstElement | Due::Element | Due::Records, _) => return Ok(Reached::Record),
        };
        scanner.at += 1;
        Ok(Reached::Structure)
    }

    /// Enters a member of a wrapping object if it is on the path, and otherwise passes it.
    fn member(&mut self, scanner: &mut Scanner, path: &str, scratch: &mut Vec<u8>) -> Step<Reached> {
        const MOST_LISTED: usize = 20;
        let mut key = Vec::new();
        scanner.key(&mut key)?;
        let first = scanner.peek()?;
        let (walked, ahead) = path.split_at(self.wrappers.last().copied().unwrap_or(0));
        match ahead.as_bytes().strip_prefix(&key[..]) {
            Some([]) => (self.due, self.found) = (Due::Records, true),
            Some([b'.', ..]) if first == b'{' => {
                scanner.at += 1;
                self.wrappers.push(walked.len() + key.len() + 1);
                self.due = Due::FirstMember;
            }
            on_path => {
                scanner.raw(self.wrappers.len(), scratch)?;
                self.found |= first == b'n' && matches!(on_path, Some([b'.', ..]));
                if self.others.len() < MOST_LISTED {
                    self.others.push(format!("`{walked}{}`", crate::fault::excerpt(&key)));
                }
                self.due = Due::AfterMember;
            }
        }
        Ok(Reached::Structure)
    }
}

/// Whether the `[` that `rest` starts with opens an array of records. Otherwise it is a stray line such as `[INFO] ok`
/// or `[1, 2]`, which is one malformed record.
fn opens_records(rest: &[u8]) -> Step<bool> {
    const MOST_AHEAD: usize = 4096;
    for &byte in rest[1..].iter().take(MOST_AHEAD) {
        match byte {
            b'\n' | b'{' => return Ok(true),
            b']' => return Ok(rest[1..].trim_ascii_start().starts_with(b"]")),
            _ => {}
        }
    }
    if rest.len() > MOST_AHEAD { Ok(true) } else { Err(Stop::End) }
}

/// Checks that a top-level record is followed by the end of its line or by another value, and not by its own remains.
#[inline(always)]
pub(crate) fn ends_cleanly(scanner: &mut Scanner, complete: bool) -> Step {
    let rest = &scanner.bytes[scanner.at..];
    match rest.iter().position(|&byte| !matches!(byte, b' ' | b'\t')) {
        None if complete => Ok(()),
        None => Err(Stop::End),
        Some(next) if matches!(rest[next], b'\n' | b'\r' | b'{' | b'[' | 0xEF | 0x1E | 0) => Ok(()),
        Some(next) => {
            scanner.at += next;
            Err(scanner.unexpected("the end of the line"))
        }
    }
}

/// The length of the broken top-level record that `bytes` start with, or `None` if that cannot be told.
///
/// It is the first line, and those after it that can only be its remains. Guessing further would load nested objects as
/// rows, or drop sound records with the broken one. `complete` says that no input follows `bytes`.
pub(crate) fn broken_extent(bytes: &[u8], complete: bool) -> Step<Option<usize>> {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let indented = first.trim_ascii() == b"{";
    let mut end = first.trim_ascii_end().len();
    let mut at = first.len();
    loop {
        let line = lines.next();
        if !complete && line.is_none_or(|line| !line.ends_with(b"\n")) {
            return Err(Stop::End);
        }
        let Some(line) = line else { break };
        let (content, margin) = (line.trim_ascii(), is_blank(line[0]));
        let value_due = matches!(bytes[..end].last(), Some(b'[' | b',' | b':'));
        match content.first() {
            None => {}
            Some(b'{') if !value_due => break,
            Some(b'{') if !margin && (indented || content.ends_with(b"},")) => return Ok(None),
            Some(b'{') if !margin => break,
            Some(b'"' | b'}' | b']' | b',') => end = at + line.trim_ascii_end().len(),
            Some(_) if margin || indented => end = at + line.trim_ascii_end().len(),
            Some(_) => break,
        }
        at += line.len();
    }
    let extent = &bytes[..end];
    let joined = memchr::memchr_iter(b'}', extent).any(|at| extent[at + 1..].trim_ascii_start().starts_with(b"{\""));
    Ok((!joined).then_some(end.max(1)))
}
