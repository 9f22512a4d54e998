//! A snapshot of the public Rust API, which later releases may only add to.
//!
//! It is read from the source, since rustdoc's JSON needs a nightly compiler.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, ImplItem, Item, TraitItem, UseTree, Visibility};

use crate::support::*;

#[derive(Default)]
struct Module {
    items: Vec<Item>,
    children: BTreeMap<String, (bool, Module)>,
}

fn text(tokens: &impl ToTokens) -> String {
    let tight = [
        (" :: ", "::"),
        (" ,", ","),
        (" <", "<"),
        ("< ", "<"),
        (" >", ">"),
        ("& ", "&"),
        (" :", ":"),
        (" (", "("),
        ("# [", "#["),
        (" ;", ";"),
    ];
    tight.iter().fold(tokens.to_token_stream().to_string(), |text, (loose, tight)| text.replace(loose, tight))
}

fn has(attributes: &[Attribute], word: &str) -> bool {
    attributes.iter().any(|attribute| text(attribute) == word)
}

fn is_public(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    matches!(visibility, Visibility::Public(_)) && !has(attributes, "#[doc(hidden)]")
}

/// The attributes that a program can depend on.
fn promises(attributes: &[Attribute]) -> String {
    let kept = attributes
        .iter()
        .filter(|attribute| ["derive", "non_exhaustive", "cfg"].iter().any(|name| attribute.path().is_ident(name)));
    kept.map(|attribute| text(attribute) + " ").collect()
}

fn load(file: &Path, folder: &Path) -> Module {
    let mut module = Module::default();
    for item in syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items {
        match item {
            Item::Mod(child) if child.content.is_none() && !has(&child.attrs, "#[cfg(test)]") => {
                let inner = folder.join(child.ident.to_string());
                let file =
                    Some(inner.with_extension("rs")).filter(|file| file.exists()).unwrap_or(inner.join("mod.rs"));
                module
                    .children
                    .insert(child.ident.to_string(), (is_public(&child.vis, &child.attrs), load(&file, &inner)));
            }
            item => module.items.push(item),
        }
    }
    module
}

/// The name of a public item, and a line for it and for each of its parts.
fn describe(item: &Item) -> Option<(String, Vec<String>)> {
    let (visibility, attributes, name, head, parts) = match item {
        Item::Struct(it) => {
            let fields = it.fields.iter().filter(|field| is_public(&field.vis, &field.attrs));
            let fields = fields.map(|field| format!("{}: {}", text(&field.ident), text(&field.ty)));
            (&it.vis, &it.attrs, &it.ident, format!("struct{}", text(&it.generics)), fields.collect())
        }
        Item::Enum(it) => (
            &it.vis,
            &it.attrs,
            &it.ident,
            "enum".into(),
            it.variants.iter().map(|it| text(&it.ident) + &text(&it.fields)).collect(),
        ),
        Item::Trait(it) => {
            let methods = it.items.iter().map(|member| match member {
                TraitItem::Fn(method) => {
                    format!("{} {}", if method.default.is_some() { "provided" } else { "required" }, text(&method.sig))
                }
                other => text(other),
            });
            (&it.vis, &it.attrs, &it.ident, format!("trait: {}", text(&it.supertraits)), methods.collect())
        }
        Item::Fn(it) => (&it.vis, &it.attrs, &it.sig.ident, text(&it.sig), Vec::new()),
        Item::Const(it) => {
            (&it.vis, &it.attrs, &it.ident, format!("const {} = {}", text(&it.ty), text(&it.expr)), Vec::new())
        }
        Item::Type(it) => {
            (&it.vis, &it.attrs, &it.ident, format!("type{} = {}", text(&it.generics), text(&it.ty)), Vec::new())
        }
        // It declares an enum of the config's values.
        Item::Macro(it) if it.mac.path.is_ident("choice") => {
            let tokens = Vec::from_iter(it.mac.tokens.clone());
            let [.., name, variants] = &tokens[..] else { return None };
            return describe(&syn::parse_quote! { #[non_exhaustive] pub enum #name #variants });
        }
        _ => return None,
    };
    is_public(visibility, attributes).then(|| (name.to_string(), [vec![promises(attributes) + &head], parts].concat()))
}

/// Calls `visit` with the path of each name that a `use` brings in.
fn each_use(tree: &UseTree, path: &[String], visit: &mut dyn FnMut(&[String])) {
    let and = |name: String| [path, &[name]].concat();
    match tree {
        UseTree::Path(step) if step.ident == "self" => each_use(&step.tree, path, visit),
        UseTree::Path(step) => each_use(&step.tree, &and(step.ident.to_string()), visit),
        UseTree::Group(group) => group.items.iter().for_each(|tree| each_use(tree, path, visit)),
        leaf => visit(&and(text(leaf))),
    }
}

impl Module {
    fn exports(&self) -> Vec<(String, Vec<String>)> {
        let mut exports: Vec<_> = self.items.iter().filter_map(describe).collect();
        for item in &self.items {
            let Item::Use(item) = item else { continue };
            each_use(&item.tree, &[], &mut |path| {
                let (name, route) = path.split_last().unwrap();
                match route.iter().try_fold(self, |module, step| Some(&module.children.get(step)?.1)) {
                    _ if !is_public(&item.vis, &item.attrs) => {}
                    Some(module) if !route.is_empty() => {
                        exports.extend(module.exports().into_iter().filter(|(found, _)| name == "*" || found == name))
                    }
                    _ => {
                        exports.push((name.clone(), vec![format!("{}use {}", promises(&item.attrs), path.join("::"))]))
                    }
                }
            });
        }
        exports
    }

    /// The public methods and the traits of the public type `name`.
    fn implementations(&self, name: &str) -> Vec<String> {
        let is_namesake =
            |item: &Item| matches!(item, Item::Struct(it) if it.ident == name) && describe(item).is_none();
        let mut lines: Vec<_> = self.children.values().flat_map(|(_, child)| child.implementations(name)).collect();
        for item in self.items.iter().filter(|_| !self.items.iter().any(is_namesake)) {
            match item {
                Item::Impl(block) if text(&block.self_ty).split('<').next() == Some(name) => match &block.trait_ {
                    Some((_, implemented, _)) => lines.push(format!("impl {}", text(implemented))),
                    None => lines.extend(block.items.iter().filter_map(|member| match member {
                        ImplItem::Fn(method) if is_public(&method.vis, &method.attrs) => Some(text(&method.sig)),
                        _ => None,
                    })),
                },
                _ => {}
            }
        }
        lines
    }

    fn list(&self, root: &Self, path: &str, lines: &mut BTreeSet<String>) {
        for (name, parts) in self.exports() {
            lines.extend(
                parts.into_iter().chain(root.implementations(&name)).map(|part| format!("{path}::{name}  {part}\n")),
            );
        }
        for (name, (_, child)) in self.children.iter().filter(|(_, (is_public, _))| *is_public) {
            child.list(root, &format!("{path}::{name}"), lines);
        }
    }
}

#[test]
fn the_public_api_is_the_one_in_the_snapshot() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let plugins = std::fs::read_dir(root.join("plugins"))
        .unwrap()
        .map(|entry| format!("plugins/{}", entry.unwrap().file_name().display()));
    let mut lines = BTreeSet::new();
    for folder in plugins.chain([".", "core", "cluster", "formats"].map(String::from)) {
        let (source, name) = (root.join(&folder).join("src"), folder.rsplit('/').next().unwrap());
        let module = load(&source.join("lib.rs"), &source);
        module.list(&module, format!("highwater_{name}").replace('-', "_").trim_end_matches("_."), &mut lines);
    }

    assert_snapshot("tests/it/snapshots/api.txt", &String::from_iter(lines));
}
