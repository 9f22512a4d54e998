//! A crate's modules as its source has them, and what each name in them refers to.

use std::collections::BTreeMap;
use std::path::Path;

use syn::{Item, UseTree};

use super::facts::{gates, is_public, name_of};

/// How many re-exports a name may pass through. It ends the search where globs lead in a circle.
const MOST_HOPS: usize = 6;

/// The names from the crate's root to a module.
pub type ModulePath = Vec<String>;

pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

#[derive(Default)]
pub struct Module {
    /// Whether other crates can name it.
    pub is_public: bool,
    /// The `cfg` attributes of it and of the modules around it.
    pub gates: String,
    pub items: Vec<Item>,
    imports: Vec<Import>,
}

/// One name, or one glob, that a `use` brings in.
struct Import {
    /// `*` for a glob.
    name: String,
    /// For a glob, the module.
    path: Vec<String>,
    is_public: bool,
    gates: String,
}

/// Where an item is declared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Definition {
    pub module: ModulePath,
    pub name: String,
}

/// A public name in a module.
pub struct Export {
    pub name: String,
    pub gates: String,
    pub origin: Origin,
}

pub enum Origin {
    Own(Definition),
    /// The path of another crate's item.
    Foreign(String),
}

impl Crate {
    /// Reads `lib.rs` in `source`, and all that it declares.
    pub fn read(source: &Path) -> Self {
        let mut this = Self { modules: BTreeMap::new() };
        this.add(Vec::new(), Module { is_public: true, ..Module::default() }, parse(&source.join("lib.rs")), source);
        this
    }

    fn add(&mut self, path: ModulePath, mut module: Module, items: Vec<Item>, folder: &Path) {
        for item in items {
            match item {
                Item::Mod(child) if gates(&child.attrs).contains("(test)") => {}
                Item::Mod(child) => {
                    let folder = folder.join(child.ident.to_string());
                    let beside = folder.with_extension("rs");
                    let items = match child.content {
                        Some((_, items)) => items,
                        None if beside.exists() => parse(&beside),
                        None => parse(&folder.join("mod.rs")),
                    };
                    let inner = Module {
                        is_public: module.is_public && is_public(&child.vis, &child.attrs),
                        gates: module.gates.clone() + &gates(&child.attrs),
                        ..Module::default()
                    };
                    self.add(joined(&path, &child.ident), inner, items, &folder);
                }
                Item::Use(it) => module.imports.extend(names_in(&it.tree, &[]).into_iter().map(|(name, path)| {
                    Import { name, path, is_public: is_public(&it.vis, &it.attrs), gates: gates(&it.attrs) }
                })),
                Item::Macro(it) if it.mac.path.is_ident("choice") => module.items.push(expand_choice(&it)),
                other => module.items.push(other),
            }
        }
        self.modules.insert(path, module);
    }

    /// The public names of a module, both declared and re-exported.
    pub fn exports(&self, path: &[String]) -> Vec<Export> {
        let module = &self.modules[path];
        let mut exports = Vec::new();
        for (name, _) in module.items.iter().filter_map(name_of).filter(|(_, is_public)| *is_public) {
            let origin = Origin::Own(Definition { module: path.to_vec(), name: name.clone() });
            exports.push(Export { name, gates: String::new(), origin });
        }
        for import in module.imports.iter().filter(|import| import.is_public) {
            let (name, gates) = (import.name.clone(), import.gates.clone());
            if name == "*"
                && let Some(inner) = self.module_at(path, &import.path)
            {
                exports.extend(
                    self.exports(&inner).into_iter().map(|it| Export { gates: gates.clone() + &it.gates, ..it }),
                );
                continue;
            }
            let origin = self.resolve(path, &import.path).map_or(Origin::Foreign(import.path.join("::")), Origin::Own);
            exports.push(Export { name, gates, origin });
        }
        exports
    }

    /// What `path` means in the module `from`, unless it is another crate's.
    pub fn resolve(&self, from: &[String], path: &[String]) -> Option<Definition> {
        self.follow(from, path, MOST_HOPS)
    }

    fn follow(&self, from: &[String], path: &[String], hops: usize) -> Option<Definition> {
        let (name, route) = path.split_last()?;
        let at = self.module_at(from, route)?;
        let module = &self.modules[&at];
        if module.items.iter().filter_map(name_of).any(|(declared, _)| declared == *name) {
            return Some(Definition { module: at, name: name.clone() });
        }
        let hops = hops.checked_sub(1)?;
        if let Some(import) = module.imports.iter().find(|import| import.name == *name) {
            return self.follow(&at, &import.path, hops);
        }
        let mut globs = module.imports.iter().filter(|import| import.name == "*");
        globs.find_map(|glob| self.follow(&at, &joined(&glob.path, name), hops))
    }

    fn module_at(&self, from: &[String], route: &[String]) -> Option<ModulePath> {
        let mut at = from.to_vec();
        for step in route {
            match step.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ => at.push(step.clone()),
            }
        }
        self.modules.contains_key(&at).then_some(at)
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap().items
}

fn joined(path: &[String], name: &impl ToString) -> Vec<String> {
    [path, &[name.to_string()]].concat()
}

/// Each name that a `use` brings in, with its path.
fn names_in(tree: &UseTree, path: &[String]) -> Vec<(String, Vec<String>)> {
    match tree {
        UseTree::Path(step) => names_in(&step.tree, &joined(path, &step.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|tree| names_in(tree, path)).collect(),
        UseTree::Name(it) => vec![(it.ident.to_string(), joined(path, &it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), joined(path, &it.ident))],
        UseTree::Glob(_) => vec![("*".to_owned(), path.to_vec())],
    }
}

/// `choice!` declares an enum of the config's values. What it derives is asserted in `traits.rs`.
fn expand_choice(call: &syn::ItemMacro) -> Item {
    let tokens = Vec::from_iter(call.mac.tokens.clone());
    let [.., name, variants] = &tokens[..] else { panic!("`choice!` has a new form") };
    syn::parse_quote! { #[non_exhaustive] pub enum #name #variants }
}
