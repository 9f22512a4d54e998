//! From tokens to entries.

use std::collections::HashMap;

use super::keywords::{AMBIGUOUS, VALUE_WORDS, is_clause};
use super::lexer::{Failure, Kind, MAX_WORD_BYTES, Token, failure};
use super::{Entry, Occurs, Place, Sign, Usage};

const MAX_ENTRIES: usize = 20_000;

/// The line that a [`Failure`] has reached if nothing is wrong but that the last period is missing.
pub(super) const AT_END: usize = usize::MAX;

/// The entries that take storage in a record. With `closed`, a missing last period fails [at the end](AT_END).
pub(super) fn parse(tokens: &[Token], closed: bool) -> Result<Vec<Entry>, Failure> {
    let mut parser = Parser { rest: data_division(tokens), last: Place::default(), constants: HashMap::new() };
    let mut entries = Vec::new();
    while let Some(token) = parser.next() {
        if token.kind == Kind::Period {
            continue;
        }
        if token.is_any(&["FD", "SD"]) || (is_name(token) && parser.rest.first().is_some_and(|next| next.is("SECTION")))
        {
            while parser.next().is_some_and(|token| token.kind != Kind::Period) {}
            continue;
        }
        let entry = parser.entry(token)?;
        if entry.level <= 49 {
            entries.push(entry);
        }
        if entries.len() > MAX_ENTRIES {
            return Err(failure(&token.place, format!("the copybook has more than {MAX_ENTRIES} items")));
        }
    }
    match tokens.last() {
        Some(last) if closed && last.kind != Kind::Period => Err((AT_END, last.place.error("no period follows"))),
        _ => Ok(entries),
    }
}

/// The data division of a whole program, or else everything.
fn data_division(tokens: &[Token]) -> &[Token] {
    let find = |name| tokens.windows(2).position(|pair| pair[0].is(name) && pair[1].is("DIVISION"));
    let start = find("DATA").map_or(0, |at| at + 2);
    tokens.get(start..find("PROCEDURE").unwrap_or(tokens.len())).unwrap_or(tokens)
}

fn is_number(token: &Token) -> bool {
    let is_part = |byte: u8| byte.is_ascii_digit() || b"+-.,Ee".contains(&byte);
    token.kind == Kind::Word && token.text.bytes().all(is_part) && token.text.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_name(token: &Token) -> bool {
    token.kind == Kind::Word && token.text.contains(char::is_alphabetic) && !is_clause(&token.text.to_uppercase())
}

struct Parser<'a> {
    rest: &'a [Token],
    /// The place of the token taken last.
    last: Place,
    /// The values of level 78 entries, by name in upper case.
    constants: HashMap<String, String>,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<&'a Token> {
        self.next_if(|_| true)
    }

    fn next_if(&mut self, wanted: impl FnOnce(&Token) -> bool) -> Option<&'a Token> {
        let (token, rest) = self.rest.split_first().filter(|(token, _)| wanted(token))?;
        self.rest = rest;
        self.last = token.place.clone();
        Some(token)
    }

    fn take(&mut self, words: &[&str]) -> bool {
        self.next_if(|token| token.is_any(words)).is_some()
    }

    fn expected(&self, what: &str) -> Failure {
        match self.rest.first() {
            Some(token) => failure(&token.place, format!("expected {what}, not `{}`", token.text.escape_debug())),
            None => failure(&self.last, format!("expected {what}, but the copybook ends")),
        }
    }

    fn word(&mut self, what: &str) -> Result<&'a Token, Failure> {
        self.next_if(|token| matches!(token.kind, Kind::Word | Kind::Literal)).ok_or_else(|| self.expected(what))
    }

    fn entry(&mut self, first: &Token) -> Result<Entry, Failure> {
        let level = first.text.parse().ok().filter(|level| matches!(level, 1..=49 | 66 | 77 | 78 | 88));
        let Some(level) = level.filter(|_| first.kind == Kind::Word && first.text.len() <= 2) else {
            let found = first.text.escape_debug();
            return Err(failure(
                &first.place,
                format!("expected a level number (01 to 49, 66, 77 or 88), not `{found}`"),
            ));
        };
        let mut entry = Entry { place: first.place.clone(), level, name: self.name(), ..Entry::default() };
        while let Some(token) = self.next().filter(|token| token.kind != Kind::Period) {
            self.clause(token, &mut entry)?;
        }
        match &entry.picture {
            Some((_, place)) if matches!(level, 66 | 78 | 88) => {
                Err(failure(place, format!("a level {level} entry has no picture: is the period before it missing?")))
            }
            _ => Ok(entry),
        }
    }

    fn name(&mut self) -> Option<String> {
        let starts_storage = |token: &Token| token.is_any(&["PIC", "PICTURE", "OCCURS", "REDEFINES"]);
        let next = self.rest.get(1);
        let is_misused = |token: &Token| {
            let is_bare =
                next.is_some_and(|next| next.kind == Kind::Period) && token.is_any(&["VALUE", "VALUES", "SIGN"]);
            is_bare || (token.is_any(AMBIGUOUS) && next.is_some_and(starts_storage))
        };
        let name = self.next_if(|token| is_name(token) || is_misused(token) || token.kind == Kind::Literal)?;
        (!name.is("FILLER") && name.text.contains(char::is_alphanumeric)).then(|| name.text.clone())
    }

    fn clause(&mut self, token: &Token, entry: &mut Entry) -> Result<(), Failure> {
        let word = if token.kind == Kind::Word { token.text.to_uppercase() } else { String::new() };
        let is_repeat = match word.as_str() {
            "PIC" | "PICTURE" => self.picture(entry)?,
            "REDEFINES" => {
                let name = self.word("the name of the item that is redefined")?;
                entry.redefines.replace((name.text.clone(), name.place.clone())).is_some()
            }
            "OCCURS" => entry.occurs.replace(self.occurs()?).is_some(),
            "DEPENDING" => {
                self.take(&["ON"]);
                let counter = self.qualified_name()?;
                let occurs = entry.occurs.as_mut().ok_or_else(|| failure(&token.place, "DEPENDING ON needs OCCURS"))?;
                occurs.depending_on.replace(counter).is_some()
            }
            "LEADING" | "TRAILING" => {
                let separate = self.take(&["SEPARATE"]);
                self.take(&["CHARACTER"]);
                entry.sign.replace(Sign { leading: word == "LEADING", separate }).is_some()
            }
            _ => match Usage::named(&word) {
                Some(usage) => entry.usage.replace(self.usage(usage)).is_some_and(|other| other != usage),
                None => return self.minor_clause(token, &word, entry),
            },
        };
        if is_repeat {
            return Err(failure(&token.place, format!("`{word}` repeats a clause: is the period before it missing?")));
        }
        Ok(())
    }

    /// A clause that may repeat, or a word that only leads into one.
    fn minor_clause(&mut self, token: &Token, word: &str, entry: &mut Entry) -> Result<(), Failure> {
        match word {
            "IS" | "USAGE" | "GROUP-USAGE" | "EXTERNAL" | "GLOBAL" | "VOLATILE" => {}
            "SIGN" => {
                self.take(&["IS"]);
                if self.take(&["SEPARATE"]) {
                    self.take(&["CHARACTER"]);
                    entry.sign = Some(Sign { leading: false, separate: true });
                }
            }
            "VALUE" | "VALUES" => self.values(entry)?,
            "SYNC" | "SYNCHRONIZED" | "SYNCHRONISED" => {
                self.take(&["LEFT", "RIGHT"]);
                entry.synchronized = true;
            }
            "JUST" | "JUSTIFIED" => drop(self.take(&["RIGHT"])),
            "BLANK" => {
                self.take(&["WHEN"]);
                entry.blank_when_zero = self.take(&["ZERO", "ZEROS", "ZEROES"]);
                if !entry.blank_when_zero {
                    return Err(self.expected("BLANK WHEN ZERO"));
                }
            }
            "ASCENDING" | "DESCENDING" | "INDEXED" | "RENAMES" => {
                while self.next_if(|token| is_name(token) || token.is("IS")).is_some() {}
            }
            "DATE" if self.take(&["FORMAT"]) => {
                self.take(&["IS"]);
                self.word("a date format")?;
            }
            _ if token.text.parse::<u8>().is_ok() => {
                return Err(failure(&token.place, format!("expected a period before `{}`", token.text)));
            }
            _ => {
                let found = token.text.escape_debug();
                return Err(failure(
                    &token.place,
                    format!("expected a clause such as PIC, or a period, not `{found}`"),
                ));
            }
        }
        Ok(())
    }

    fn usage(&mut self, usage: Usage) -> Usage {
        match usage {
            Usage::Sized { bytes, .. } if self.take(&["UNSIGNED"]) => Usage::Sized { bytes, signed: false },
            _ => {
                self.take(&["SIGNED", "NATIVE"]);
                usage
            }
        }
    }

    /// Returns whether the entry had a picture already.
    fn picture(&mut self, entry: &mut Entry) -> Result<bool, Failure> {
        self.take(&["IS"]);
        if let Some(usage) = self.rest.first().and_then(|token| Usage::named(&token.text.to_uppercase())) {
            self.next();
            entry.usage = Some(usage);
        }
        let first = self.word("a picture")?;
        let mut text = first.text.to_uppercase();
        // Pictures are met with spaces in them: `X (10)`, `9( 5 )`, `S9(7) V99`.
        while let Some(part) = self.next_if(|next| {
            let is_open = text.matches('(').count() > text.matches(')').count();
            let goes_on = next.text.starts_with('(') || next.text.to_uppercase().starts_with("V9");
            next.kind == Kind::Word && text.len() < MAX_WORD_BYTES && (is_open || goes_on)
        }) {
            text += &part.text.to_uppercase();
        }
        if let Some((at, usage)) = text.find(")COMP").and_then(|at| Some((at + 1, Usage::named(&text[at + 1..])?))) {
            entry.usage = Some(usage);
            text.truncate(at);
        }
        let resolve = |piece: &str| match piece.strip_suffix(')').and_then(|name| self.constants.get(name)) {
            Some(value) => format!("{value})"),
            None => piece.to_owned(),
        };
        let text = text.split_inclusive(['(', ')']).map(resolve).collect();
        Ok(entry.picture.replace((text, first.place.clone())).is_some())
    }

    fn occurs(&mut self) -> Result<Occurs, Failure> {
        let first = self.count()?;
        let (min, max) = if self.take(&["TO"]) { (first, self.count()?) } else { (0, first) };
        if max == 0 || min > max {
            return Err(failure(&self.last, format!("a table cannot have from {min} to {max} entries")));
        }
        self.take(&["TIMES", "TIME"]);
        Ok(Occurs { min, max, depending_on: None })
    }

    fn count(&mut self) -> Result<usize, Failure> {
        if let Some(token) = self.rest.first().filter(|token| token.is("UNBOUNDED")) {
            let message = "OCCURS UNBOUNDED is not supported: write the most entries that a record may have instead";
            return Err(failure(&token.place, message));
        }
        let text = self.rest.first().map_or("", |token| &token.text);
        let count = self.constants.get(&text.to_uppercase()).map_or(text, String::as_str).parse();
        let count = count.map_err(|_| self.expected("the number of entries"))?;
        self.next();
        Ok(count)
    }

    fn qualified_name(&mut self) -> Result<(String, Place), Failure> {
        let first = self.word("the name of the field that counts the entries")?;
        let mut path = first.text.clone();
        while path.len() < 50 * MAX_WORD_BYTES && self.take(&["OF", "IN"]) {
            path = format!("{}.{path}", self.word("the name of a group")?.text);
        }
        Ok((path, first.place.clone()))
    }

    fn values(&mut self, entry: &Entry) -> Result<(), Failure> {
        self.take(&["IS", "ARE"]);
        let first = self.next_if(|token| token.kind != Kind::Period).ok_or_else(|| self.expected("a value"))?;
        let mut alone = true;
        while self
            .next_if(|token| token.kind == Kind::Literal || is_number(token) || token.is_any(VALUE_WORDS))
            .is_some()
        {
            alone = false;
        }
        if let (78, true, Some(name)) = (entry.level, alone, &entry.name) {
            self.constants.insert(name.to_uppercase(), first.text.clone());
        }
        Ok(())
    }
}
