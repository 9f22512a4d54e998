//! The public API of a crate or of the workspace, as sorted lines of `PATH  FACT`, and the comparison of two.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::{GenericArgument, Item, ItemImpl, PathArguments, Type};

use super::facts::{self, REQUIRES};
use super::modules::{Crate, Definition, Origin};

pub type Listing = BTreeSet<String>;

/// What `now` breaks for a program that was written against `released`.
pub fn breaks(released: &Listing, now: &Listing) -> Vec<String> {
    let is_requirement = |line: &str| split(line).1.starts_with(REQUIRES);
    let was_released = |line: &str| released.iter().any(|old| split(old).0 == split(line).0);
    let gone = released.difference(now).filter(|line| !is_requirement(line));
    let demanded = now.difference(released).filter(|line| is_requirement(line) && was_released(line));
    gone.map(|line| format!("no longer true: {line}")).chain(demanded.map(|line| format!("new: {line}"))).collect()
}

/// The path and the fact in a line.
pub fn split(line: &str) -> (&str, &str) {
    line.split_once("  ").unwrap()
}

pub fn of_workspace(root: &Path) -> Listing {
    let inside = |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let folders = [root.to_owned()].into_iter().chain(inside(root)).chain(inside(&root.join("plugins")));
    folders.filter(|folder| folder.join("src/lib.rs").exists()).flat_map(|folder| of_crate(&folder)).collect()
}

pub fn of_crate(folder: &Path) -> Listing {
    let manifest: toml_edit::DocumentMut = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap();
    let name = manifest["package"]["name"].as_str().unwrap().replace('-', "_");
    let source = Crate::read(&folder.join("src"));
    let known = facts_by_item(&source);

    let mut lines: Listing = features(&manifest).iter().map(|fact| format!("{name}  {fact}")).collect();
    for (path, module) in &source.modules {
        lines.extend(module.items.iter().filter_map(facts::exported_macro).map(|it| format!("{name}::{it}  macro")));
        if !module.is_public {
            continue;
        }
        let prefix = path.iter().fold(name.clone(), |prefix, step| format!("{prefix}::{step}"));
        lines.insert(format!("{prefix}  {}module", module.gates));
        for export in source.exports(path) {
            let facts = match &export.origin {
                Origin::Own(definition) => known[definition].clone(),
                Origin::Foreign(path) => vec![format!("use {path}")],
            };
            lines
                .extend(facts.iter().map(|fact| format!("{prefix}::{}  {}{}", export.name, export.gates, fact.trim())));
        }
    }
    lines
}

/// Each feature, and the other features of the crate that it turns on.
fn features(manifest: &toml_edit::DocumentMut) -> Vec<String> {
    let mut facts = Vec::new();
    for (feature, enabled) in manifest.get("features").and_then(|it| it.as_table()).into_iter().flatten() {
        let enabled = enabled.as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        facts.extend(enabled.filter(|it| !it.contains([':', '/'])).map(|it| format!("feature {feature} enables {it}")));
        facts.push(format!("feature {feature}"));
    }
    facts
}

fn facts_by_item(source: &Crate) -> BTreeMap<Definition, Vec<String>> {
    let mut known: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (path, module) in &source.modules {
        for item in &module.items {
            if let Some((name, _)) = facts::name_of(item) {
                known.entry(Definition { module: path.clone(), name }).or_default().extend(facts::of_item(item));
            } else if let Item::Impl(block) = item
                && let Some((owner, facts)) = attribute(source, path, block)
            {
                // A block may lie in a module that only some features have.
                let is_elsewhere = source.modules[&owner.module].gates != module.gates;
                let gates = if is_elsewhere { module.gates.as_str() } else { "" };
                known.entry(owner).or_default().extend(facts.iter().map(|fact| format!("{gates}{fact}")));
            }
        }
    }
    known
}

/// The item of this crate that an `impl` block tells about, and what it tells. That is its type, or else its trait or
/// the trait's argument, as in `impl From<Ours> for Theirs`.
fn attribute(source: &Crate, module: &[String], block: &ItemImpl) -> Option<(Definition, Vec<String>)> {
    let resolve = |path: &syn::Path| {
        source.resolve(module, &path.segments.iter().map(|step| step.ident.to_string()).collect::<Vec<_>>())
    };
    let resolve_type = |ty: &Type| match ty {
        Type::Path(ty) => resolve(&ty.path),
        _ => None,
    };
    if let Some(owner) = resolve_type(&block.self_ty) {
        return Some((owner, facts::of_impl(block)));
    }
    let (_, implemented, _) = block.trait_.as_ref()?;
    let argument = match &implemented.segments.last()?.arguments {
        PathArguments::AngleBracketed(arguments) => match arguments.args.first() {
            Some(GenericArgument::Type(ty)) => resolve_type(ty),
            _ => None,
        },
        _ => None,
    };
    let facts =
        facts::of_impl(block).iter().map(|fact| format!("{fact} for {}", facts::text(&block.self_ty))).collect();
    Some((resolve(implemented).or(argument)?, facts))
}
