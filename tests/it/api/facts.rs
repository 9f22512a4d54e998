//! What a program may rely on in an item, as lines of text.
//!
//! The lines are so chosen that a compatible change only adds lines. What forbids an addition is therefore a line too: a
//! struct that programs can build lists all its fields in one.

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Fields, FnArg, Generics, ImplItem, Item, ItemEnum, ItemImpl, ItemTrait, Signature, Token, TraitItem,
    Visibility,
};

/// Starts the line of a trait's member that has no default. It is the one kind of line that may go, and may not come.
pub const REQUIRES: &str = "requires ";

pub fn text(tokens: &impl ToTokens) -> String {
    let mut text = tokens.to_token_stream().to_string();
    for loose in [" :: ", " ,", " <", "< ", " >", "& ", " :", " (", " ;"] {
        text = text.replace(loose, loose.trim());
    }
    // A trailing comma comes and goes with the length of a line.
    text.replace("# [", "#[").replace(",)", ")").replace(",>", ">").trim_end_matches(',').to_owned()
}

fn has(attributes: &[Attribute], attribute: &str) -> bool {
    attributes.iter().any(|it| text(it) == attribute)
}

pub fn is_public(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    matches!(visibility, Visibility::Public(_)) && !has(attributes, "#[doc(hidden)]")
}

/// The `cfg` attributes, each with a space after it.
pub fn gates(attributes: &[Attribute]) -> String {
    attributes.iter().filter(|it| it.path().is_ident("cfg")).map(|it| text(it) + " ").collect()
}

struct Header<'a> {
    name: &'a syn::Ident,
    visibility: &'a Visibility,
    attributes: &'a [Attribute],
}

fn header(item: &Item) -> Option<Header<'_>> {
    let (name, visibility, attributes) = match item {
        Item::Struct(it) => (&it.ident, &it.vis, &it.attrs),
        Item::Enum(it) => (&it.ident, &it.vis, &it.attrs),
        Item::Trait(it) => (&it.ident, &it.vis, &it.attrs),
        Item::Fn(it) => (&it.sig.ident, &it.vis, &it.attrs),
        Item::Const(it) => (&it.ident, &it.vis, &it.attrs),
        Item::Static(it) => (&it.ident, &it.vis, &it.attrs),
        Item::Type(it) => (&it.ident, &it.vis, &it.attrs),
        _ => return None,
    };
    Some(Header { name, visibility, attributes })
}

/// The name that an item declares, and whether it is public.
pub fn name_of(item: &Item) -> Option<(String, bool)> {
    header(item).map(|it| (it.name.to_string(), is_public(it.visibility, it.attributes)))
}

/// The name of a macro that the item exports.
pub fn exported_macro(item: &Item) -> Option<String> {
    match item {
        Item::Macro(it) if has(&it.attrs, "#[macro_export]") => it.ident.as_ref().map(ToString::to_string),
        _ => None,
    }
}

pub fn of_item(item: &Item) -> Vec<String> {
    let Some(Header { attributes, .. }) = header(item) else { return Vec::new() };
    let mut facts = match item {
        Item::Struct(it) => {
            [vec![format!("struct{}", generics(&it.generics))], of_fields(&it.fields, attributes)].concat()
        }
        Item::Enum(it) => of_enum(it),
        Item::Trait(it) => of_trait(it),
        Item::Fn(it) => vec![signature(&it.sig)],
        Item::Const(it) => vec![format!("const: {}", text(&it.ty))],
        Item::Static(it) => vec![format!("static{}: {}", text(&it.mutability), text(&it.ty))],
        Item::Type(it) => vec![format!("type{} = {}", generics(&it.generics), text(&it.ty))],
        _ => Vec::new(),
    };
    for attribute in attributes {
        if attribute.path().is_ident("derive") {
            let traits = attribute.parse_args_with(Punctuated::<syn::Path, Token![,]>::parse_terminated).unwrap();
            facts.extend(traits.iter().map(|it| format!("impl {}", last_segment(it))));
        } else if attribute.path().is_ident("repr") {
            facts.push(text(attribute));
        }
    }
    facts.into_iter().map(|fact| gates(attributes) + &fact).collect()
}

/// `owner` has the attributes of the struct or variant.
fn of_fields(fields: &Fields, owner: &[Attribute]) -> Vec<String> {
    let mut facts = Vec::new();
    for (field, name) in fields.iter().zip(fields.members()) {
        if is_public(&field.vis, &field.attrs) {
            facts.push(format!("{}field {}: {}", gates(&field.attrs), text(&name), text(&field.ty)));
        }
    }
    if facts.len() == fields.len() && !has(owner, "#[non_exhaustive]") {
        let names = sorted_list(fields.members().map(|name| text(&name)));
        facts.push(match fields {
            Fields::Named(_) => format!("is built from exactly {{{names}}}"),
            Fields::Unnamed(_) => format!("is built from exactly ({names})"),
            Fields::Unit => "is built from nothing".to_owned(),
        });
    }
    facts
}

fn of_enum(item: &ItemEnum) -> Vec<String> {
    let mut facts = vec![format!("enum{}", generics(&item.generics))];
    if !has(&item.attrs, "#[non_exhaustive]") {
        facts.push(format!("has exactly {}", sorted_list(item.variants.iter().map(|it| it.ident.to_string()))));
    }
    let can_be_cast = item.variants.iter().all(|it| it.fields.is_empty());
    let mut number = 0;
    for variant in item.variants.iter().filter(|it| !has(&it.attrs, "#[doc(hidden)]")) {
        let name = format!("{}variant {}", gates(&variant.attrs), variant.ident);
        let mut fields = variant.fields.clone();
        fields.iter_mut().for_each(|field| field.vis = syn::parse_quote!(pub));
        facts.extend(of_fields(&fields, &variant.attrs).iter().map(|fact| format!("{name} {fact}")));
        if let Some((_, given)) = &variant.discriminant {
            number = text(given).replace([' ', '_'], "").parse::<i128>().unwrap();
        }
        facts.push(if can_be_cast { format!("{name} = {number}") } else { name });
        number += 1;
    }
    facts
}

fn of_trait(item: &ItemTrait) -> Vec<String> {
    let bounds = sorted_list(item.supertraits.iter().map(text));
    let mut facts = vec![format!("trait{}: {bounds} {}", generics(&item.generics), text(&item.unsafety))];
    for member in &item.items {
        let (attributes, name, fact, has_default) = match member {
            TraitItem::Fn(it) => (&it.attrs, &it.sig.ident, signature(&it.sig), it.default.is_some()),
            TraitItem::Const(it) => {
                (&it.attrs, &it.ident, format!("const {}: {}", it.ident, text(&it.ty)), it.default.is_some())
            }
            TraitItem::Type(it) => (&it.attrs, &it.ident, text(it), it.default.is_some()),
            other => panic!("cannot describe {}", text(other)),
        };
        if !has(attributes, "#[doc(hidden)]") {
            facts.push(gates(attributes) + &fact);
        }
        if !has_default {
            facts.push(format!("{REQUIRES}{name}"));
        }
    }
    facts
}

/// The facts that an `impl` block adds to the type that it is for.
pub fn of_impl(block: &ItemImpl) -> Vec<String> {
    let mut facts = Vec::new();
    let implemented = block.trait_.as_ref().map(|(_, path, _)| format!("impl {}", last_segment(path)));
    for member in &block.items {
        match (member, &implemented) {
            (ImplItem::Fn(it), None) if is_public(&it.vis, &it.attrs) => {
                facts.push(gates(&it.attrs) + &signature(&it.sig))
            }
            (ImplItem::Const(it), None) if is_public(&it.vis, &it.attrs) => {
                facts.push(format!("{}const {}: {}", gates(&it.attrs), it.ident, text(&it.ty)));
            }
            (ImplItem::Type(it), Some(implemented)) => {
                facts.push(format!("{implemented} {} = {}", it.ident, text(&it.ty)))
            }
            _ => {}
        }
    }
    facts.extend(implemented);
    let has_bounds = block.generics.type_params().next().is_some();
    let bounds = if has_bounds { format!(" given {}", generics(&block.generics)) } else { String::new() };
    facts.into_iter().map(|fact| format!("{}{fact}{bounds}", gates(&block.attrs))).collect()
}

/// A signature without the names of its parameters, which no caller sees.
fn signature(signature: &Signature) -> String {
    let mut signature = signature.clone();
    for parameter in &mut signature.inputs {
        match parameter {
            FnArg::Receiver(receiver) if receiver.reference.is_none() => receiver.mutability = None,
            FnArg::Receiver(_) => {}
            FnArg::Typed(typed) => *typed.pat = syn::parse_quote!(_),
        }
    }
    text(&signature).replace("_: ", "")
}

fn generics(generics: &Generics) -> String {
    format!("{} {}", text(generics), text(&generics.where_clause)).trim_end().to_owned()
}

/// A trait reads the same whether it is derived or written out, and however it is imported.
fn last_segment(path: &syn::Path) -> String {
    text(&path.segments.last()).replace("<'de>", "")
}

fn sorted_list(names: impl Iterator<Item = String>) -> String {
    let mut names: Vec<_> = names.collect();
    names.sort();
    names.join(", ")
}
