//! Arrow fields in JSON, for `#[serde(with = ...)]`. Tasks carry them in the same form as state documents do.
//!
//! They are a flat list, since both JSON and Arrow's own format refuse nesting as deep as a source's may be.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Serialize, Deserialize)]
struct Node {
    name: String,
    kind: String,
    nullable: bool,
    children: usize,
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    metadata: HashMap<String, String>,
}

fn flatten(field: &Field, nodes: &mut Vec<Node>) {
    let (kind, children) = match field.data_type() {
        DataType::Struct(children) => ("struct".to_owned(), &children[..]),
        DataType::List(item) => ("list".to_owned(), std::slice::from_ref(item)),
        DataType::Map(entries, _) => ("map".to_owned(), std::slice::from_ref(entries)),
        leaf => (leaf.to_string(), &[][..]),
    };
    let (name, nullable, metadata) = (field.name().clone(), field.is_nullable(), field.metadata().clone());
    nodes.push(Node { name, kind, nullable, children: children.len(), metadata });
    children.iter().for_each(|child| flatten(child, nodes));
}

fn rebuild(nodes: &mut std::vec::IntoIter<Node>) -> Option<Field> {
    let node = nodes.next()?;
    let mut children = (0..node.children).map(|_| rebuild(nodes)).collect::<Option<Vec<_>>>()?;
    let data_type = match node.kind.as_str() {
        "struct" => DataType::Struct(children.into()),
        "list" => DataType::List(Arc::new(children.pop()?)),
        "map" => DataType::Map(Arc::new(children.pop()?), false),
        leaf => leaf.parse().ok()?,
    };
    Some(Field::new(node.name, data_type, node.nullable).with_metadata(node.metadata))
}

pub fn serialize<S: Serializer>(fields: &Fields, serializer: S) -> Result<S::Ok, S::Error> {
    let mut nodes = Vec::new();
    fields.iter().for_each(|field| flatten(field, &mut nodes));
    nodes.serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
    let mut nodes = Vec::<Node>::deserialize(deserializer)?.into_iter();
    let mut fields = Vec::new();
    while nodes.len() > 0 {
        fields.push(rebuild(&mut nodes).ok_or_else(|| de::Error::custom("a schema is damaged"))?);
    }
    Ok(fields.into())
}
