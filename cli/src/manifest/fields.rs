//! Reads a tree as the message that the schema describes.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use prost_reflect::{
    self as reflect, DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor,
};

use super::{
    Mistake, quantity,
    tree::{Entry, Node, Value},
};

/// The messages of a document that is one message, a sequence of them, or their List response.
pub(super) fn listed<'a>(document: &'a Node, item: &MessageDescriptor) -> Result<&'a [Node], Mistake> {
    let response =
        item.parent_pool().get_message_by_name(&format!("{}.List{}sResponse", item.package_name(), item.name()));
    let (entries, response) = match (&document.value, response) {
        (Value::List(items), _) => return Ok(items),
        (Value::Map(entries), Some(response)) => (entries, response),
        _ => return Ok(std::slice::from_ref(document)),
    };
    let holds_items = |entry: &&Entry| named(&response, &entry.key).is_some_and(|field| field.is_list());
    let Some(list) = entries.iter().find(holds_items) else { return Ok(std::slice::from_ref(document)) };
    known(entries, &response, "")?;
    match &list.node.value {
        Value::List(items) => Ok(items),
        _ => Err(list.mistake(format!("{} must be a list", list.key))),
    }
}

/// `path` is where the message is, for errors; empty at the top.
pub(super) fn message(node: &Node, descriptor: &MessageDescriptor, path: &str) -> Result<DynamicMessage, Mistake> {
    let Value::Map(entries) = &node.value else {
        let what = if path.is_empty() { "a manifest" } else { path };
        return Err(node.mistake(format!("{what} must be a mapping; {}", choices(descriptor))));
    };
    let mut message = DynamicMessage::new(descriptor.clone());
    for (field, node) in known(entries, descriptor, path)? {
        if !matches!(node.value, Value::Null) {
            let path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, field.json_name());
            message.set_field(&field, field_value(node, &field, &path)?);
        }
    }
    Ok(message)
}

fn named(descriptor: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    descriptor.get_field_by_json_name(key).or_else(|| descriptor.get_field_by_name(key))
}

/// Finds each entry's field, which must exist and be given once.
fn known<'a>(
    entries: &'a [Entry],
    descriptor: &MessageDescriptor,
    path: &str,
) -> Result<Vec<(FieldDescriptor, &'a Node)>, Mistake> {
    let mut seen = HashSet::new();
    let find = |entry: &'a Entry| match named(descriptor, &entry.key) {
        Some(field) if seen.insert(field.number()) => Ok((field, &entry.node)),
        Some(field) if path.is_empty() => {
            Err(entry.mistake(format!("{} is given twice; is a `---` missing between documents?", field.json_name())))
        }
        Some(field) => Err(entry.mistake(format!("{path}.{} is given twice", field.json_name()))),
        None => Err(entry.mistake(unknown(entry, descriptor, path))),
    };
    entries.iter().map(find).collect()
}

fn unknown(entry: &Entry, descriptor: &MessageDescriptor, path: &str) -> String {
    let place = if path.is_empty() { String::new() } else { format!(" in {path}") };
    let fields = descriptor.fields().map(|field| field.json_name().to_owned()).collect_vec();
    let near = nearest(&entry.key, &fields);
    // In `{name: KEY, value: a,b}` the end of the value reads as a field, and so can a line of one that slipped.
    let may_be_secret = descriptor.name() == "EnvVar" || matches!(entry.node.value, Value::Null);
    let is_slip = near.is_some_and(|near| strsim::damerau_levenshtein(near, &entry.key) <= 2);
    let is_word = entry.key.len() <= 64 && entry.key.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
    let key = if is_slip || is_word && !may_be_secret { format!(" {:?}", entry.key) } else { String::new() };
    let advice = match near {
        _ if path.is_empty() && ["apiVersion", "kind", "spec"].contains(&&*entry.key) => {
            format!("a manifest is not a Kubernetes object, and {}", choices(descriptor))
        }
        Some(near) => format!("did you mean {near:?}?"),
        None => choices(descriptor),
    };
    format!("unknown field{key}{place}; {advice}")
}

fn choices(descriptor: &MessageDescriptor) -> String {
    match descriptor.fields().map(|field| field.json_name().to_owned()).join(", ") {
        fields if fields.is_empty() => "it has no fields, so write {}".into(),
        fields => format!("its fields are {fields}"),
    }
}

/// The name that `typed` most resembles, if it resembles any.
pub(super) fn nearest<'a>(typed: &str, names: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let fold = |name: &str| name.chars().take(64).filter(|c| !"_- ".contains(*c)).collect::<String>().to_lowercase();
    let typed = fold(typed);
    let likeness = |name: &str| {
        let is_part = typed.len() >= 3 && (name.contains(&typed) || typed.contains(name));
        strsim::normalized_damerau_levenshtein(&typed, name).max(if is_part { 0.6 } else { 0.0 })
    };
    let scored = names.iter().map(|name| (likeness(&fold(name.as_ref())), name.as_ref()));
    scored.filter(|(likeness, _)| *likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

fn field_value(node: &Node, field: &FieldDescriptor, path: &str) -> Result<reflect::Value, Mistake> {
    match (&node.value, field.kind()) {
        (Value::Map(entries), Kind::Message(pair)) if field.is_map() => map(entries, &pair, path),
        _ if field.is_map() => Err(node.mistake(format!("{path} must be a mapping, as in {{key: value}}"))),
        (Value::List(items), kind) if field.is_list() => {
            let read = |(index, item)| value(item, &kind, &format!("{path}[{index}]"));
            items.iter().enumerate().map(read).try_collect().map(reflect::Value::List)
        }
        _ if field.is_list() => Err(node.mistake(format!("{path} must be a list, as in [a, b]"))),
        (_, kind) => value(node, &kind, path),
    }
}

fn map(entries: &[Entry], pair: &MessageDescriptor, path: &str) -> Result<reflect::Value, Mistake> {
    let (kind, mut map) = (pair.map_entry_value_field().kind(), HashMap::new());
    for entry in entries {
        let value = match entry.node.value {
            Value::Null => reflect::Value::default_value(&kind),
            _ => value(&entry.node, &kind, &format!("a value of {path}"))?,
        };
        if map.insert(MapKey::String(entry.key.clone()), value).is_some() {
            return Err(entry.mistake(format!("this key of {path} is given twice")));
        }
    }
    Ok(reflect::Value::Map(map))
}

fn value(node: &Node, kind: &Kind, path: &str) -> Result<reflect::Value, Mistake> {
    match kind {
        Kind::Message(inner) if inner.package_name() != "google.protobuf" => {
            message(node, inner, path).map(reflect::Value::Message)
        }
        _ => node
            .text()
            .ok_or_else(|| "must be a single value; put it in quotes if it is meant as text".to_owned())
            .and_then(|text| scalar(text, kind))
            .map_err(|rule| node.mistake(format!("{path} {rule}"))),
    }
}

fn scalar(text: &str, kind: &Kind) -> Result<reflect::Value, String> {
    match kind {
        Kind::String => Ok(reflect::Value::String(text.into())),
        Kind::Bool => text.to_lowercase().parse().map(reflect::Value::Bool).or(Err("must be true or false".into())),
        Kind::Int32 => integer(text).map(reflect::Value::I32),
        Kind::Int64 => integer(text).map(reflect::Value::I64),
        Kind::Uint32 => integer(text).map(reflect::Value::U32),
        Kind::Uint64 => integer(text).map(reflect::Value::U64),
        Kind::Enum(values) => variant(text, values).map(reflect::Value::EnumNumber),
        Kind::Message(time) => DynamicMessage::deserialize(time.clone(), serde_json::Value::from(text))
            .map(reflect::Value::Message)
            .map_err(|_| format!("must be a {} in its JSON form", time.full_name())),
        _ => Err("cannot be set in a manifest".into()),
    }
}

fn integer<T: TryFrom<i128>>(text: &str) -> Result<T, String> {
    let number = quantity::whole(text).ok_or("must be a whole number, written without a unit")?;
    number.try_into().or(Err("is out of range".into()))
}

fn variant(text: &str, values: &EnumDescriptor) -> Result<i32, String> {
    let found = values.get_value_by_name(text).or_else(|| values.get_value(text.parse().ok()?));
    found.map(|value| value.number()).ok_or_else(|| {
        let names =
            values.values().filter(|value| value.number() != 0).map(|value| value.name().to_owned()).collect_vec();
        let guess = nearest(text, &names).map(|near| format!("; did you mean {near}?")).unwrap_or_default();
        format!("must be one of {}{guess}", names.join(", "))
    })
}
