//! The public Rust API, which later releases may only add to. `scripts/check-api` runs these tests.
//!
//! It is read from the source, since rustdoc's JSON needs a nightly compiler and a build of its own. What the source does
//! not show, the compiler checks in `traits.rs`.

mod facts;
mod listing;
mod modules;
#[cfg(feature = "default")]
mod traits;

use std::path::{Path, PathBuf};

use self::listing::{Listing, breaks};
use crate::support::*;

/// The API of the last release. `scripts/check-api --record` writes it.
const RELEASED: &str = "tests/it/api/released.txt";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn as_text(listing: &Listing) -> String {
    listing.iter().map(|line| format!("{line}\n")).collect()
}

fn released() -> Listing {
    std::fs::read_to_string(root().join(RELEASED)).unwrap().lines().map(String::from).collect()
}

#[test]
fn the_public_api_is_the_one_in_the_snapshot() {
    assert_snapshot("tests/it/snapshots/api.txt", &as_text(&listing::of_workspace(root())));
}

#[test]
fn a_program_written_against_the_release_still_compiles() {
    if let Some(release) = std::env::var_os("HW_RECORD_API_OF").map(PathBuf::from) {
        std::fs::write(root().join(RELEASED), as_text(&listing::of_workspace(&release))).unwrap();
    }

    let breaks = breaks(&released(), &listing::of_workspace(root()));

    assert!(breaks.is_empty(), "the API breaks that of the release:\n{}", breaks.join("\n"));
}

#[test]
fn the_compiler_checks_every_released_type_and_trait() {
    let words: Vec<_> = include_str!("traits.rs").split([' ', '\n', ',', '<', ';', ')']).collect();
    let released = released();
    let is_declaration =
        |fact: &str| ["struct", "enum", "trait"].iter().any(|kind| fact.split(['<', ':']).next() == Some(kind));
    let declared = released.iter().map(|line| listing::split(line)).filter(|(_, fact)| is_declaration(fact));

    let unchecked: Vec<_> = declared.filter(|(path, _)| !words.contains(&path.split_once("::").unwrap().1)).collect();

    assert!(unchecked.is_empty(), "add these to traits.rs: {unchecked:?}");
}

/// What a crate whose `lib.rs` changes from `before` to `after` breaks.
fn breaks_between(before: &str, after: &str) -> Vec<String> {
    let list = |source| {
        let project = Project::new();
        project.write("Cargo.toml", "package.name = 'sample'");
        project.write("src/lib.rs", source);
        listing::of_crate(project.root())
    };
    breaks(&list(before), &list(after))
}

#[test]
fn each_kind_of_break_is_found() {
    for (before, after) in [
        ("pub fn f() {}", "pub(crate) fn f() {}"),
        ("pub fn f() {}", "#[doc(hidden)] pub fn f() {}"),
        ("pub fn f() {}", "#[cfg(feature = \"x\")] pub fn f() {}"),
        ("pub fn f() {}", "pub unsafe fn f() {}"),
        ("pub const fn f() {}", "pub fn f() {}"),
        ("pub fn f(a: u8) {}", "pub fn f(a: u16) {}"),
        ("pub fn f<T>(a: T) {}", "pub fn f<T>(a: T) where T: Send {}"),
        ("pub const C: u8 = 1;", "pub static C: u8 = 1;"),
        ("pub mod m { pub fn f() {} }", "#[cfg(feature = \"x\")] pub mod m { pub fn f() {} }"),
        ("mod m { pub fn f() {} } pub use m::*;", "mod m { pub fn f() {} }"),
        ("#[macro_export] macro_rules! m { () => {} }", "macro_rules! m { () => {} }"),
        ("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, pub b: u8 }"),
        ("pub struct S { pub a: u8 }", "pub struct S { pub a: u8, b: u8 }"),
        ("pub struct S { pub a: u8 }", "#[non_exhaustive] pub struct S { pub a: u8 }"),
        ("pub struct S(u8, pub u8);", "pub struct S(pub u8, u8);"),
        ("pub struct S;", "pub struct S {}"),
        ("#[derive(Clone, Copy)] pub struct S;", "#[derive(Clone)] pub struct S;"),
        ("pub struct S; impl S { pub fn f(&self) {} }", "pub struct S; impl S { pub fn f(&mut self) {} }"),
        ("pub struct S; impl S { pub fn f() {} }", "pub struct S; mod m { enum S {} impl S { pub fn f() {} } }"),
        ("pub struct S; impl From<S> for u8 {}", "pub struct S;"),
        ("pub enum E { A }", "pub enum E { A, B }"),
        ("pub enum E { A { x: u8 } }", "pub enum E { A { x: u8, y: u8 } }"),
        ("pub enum E { A }", "pub enum E { #[non_exhaustive] A }"),
        ("#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { B, A }"),
        ("pub trait T {}", "pub trait T { fn f(); }"),
        ("pub trait T {}", "pub trait T { #[doc(hidden)] fn f(); }"),
        ("pub trait T {}", "pub trait T { type A; }"),
        ("pub trait T { fn f() {} }", "pub trait T { fn f(); }"),
        ("pub trait T { fn f(); }", "pub trait T {}"),
        ("pub trait T {}", "pub trait T: Send {}"),
        ("pub trait T {} impl<F: Fn()> T for F {}", "pub trait T {}"),
    ] {
        assert!(!breaks_between(before, after).is_empty(), "{before} -> {after}");
    }
}

#[test]
fn additions_and_moves_are_no_break() {
    for (before, after) in [
        ("pub fn f(a: u8) {}", "pub fn f(mut b: u8,) {} pub trait New { fn f(); }"),
        ("pub struct S { a: u8 }", "#[derive(Clone)] pub struct S { a: u8, pub b: u8 }"),
        ("#[non_exhaustive] pub struct S { pub a: u8 }", "#[non_exhaustive] pub struct S { pub a: u8, pub b: u8 }"),
        ("#[non_exhaustive] pub enum E { A }", "#[non_exhaustive] pub enum E { A, B }"),
        ("#[derive(Debug)] pub struct S;", "pub struct S; impl fmt::Debug for S {}"),
        ("pub trait T { fn f(); }", "pub trait T { fn f() {} fn g() {} }"),
        (
            "pub mod a { pub struct S; impl S { pub fn f() {} } }",
            "pub mod a { pub use crate::b::R as S; } mod b { pub struct R; } mod c { use super::a::S; impl S { pub fn f() {} } }",
        ),
    ] {
        assert_eq!(breaks_between(before, after), [""; 0], "{before} -> {after}");
    }
}
