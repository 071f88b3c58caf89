//! API messages as the YAML and JSON that people read and write.
//!
//! Text becomes a [`tree`] that knows its lines, [`older`] spellings in it are rewritten, and its [`fields`] are read
//! against the schema. No error quotes a value, since any of them may be a secret.

mod fields;
mod older;
mod quantity;
#[cfg(test)]
mod tests;
mod tree;

use std::{io::Read, path::Path, sync::LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use loam_proto::{MAX_REQUEST_BYTES, PUBLIC_DESCRIPTORS, v1};
use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};

use self::tree::Node;

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(PUBLIC_DESCRIPTORS).expect("the descriptors are compiled in"));

/// What is wrong with a manifest, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
struct Mistake {
    line: usize,
    problem: String,
}

fn descriptor<M: Name>() -> Result<MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name()).with_context(|| format!("{} is not a public message", M::NAME))
}

/// Every message in a file, or with `-` on standard input. There is at least one.
pub(crate) fn read_all<M: Name + Default>(file: &Path) -> Result<Vec<M>> {
    read_with(file, parse_all)
}

/// The only message in a file, or with `-` on standard input.
pub(crate) fn read<M: Name + Default>(file: &Path) -> Result<M> {
    read_with(file, parse)
}

fn read_with<T>(file: &Path, parse: fn(&str) -> Result<T>) -> Result<T> {
    let (source, called): (Box<dyn Read>, _) = if file == "-" {
        (Box::new(std::io::stdin()), "on standard input".into())
    } else {
        (Box::new(fs_err::File::open(file)?), file.to_string_lossy())
    };
    text(source).and_then(|text| parse(&text)).with_context(|| format!("cannot read the manifest {called}"))
}

fn text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_REQUEST_BYTES, "it is larger than {} MiB; split it", MAX_REQUEST_BYTES >> 20);
    // A byte order mark overrides UTF-8.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let bad = text.lines().position(|line| line.contains('\0') || malformed && line.contains('\u{fffd}'));
    match bad {
        Some(index) => Err(Mistake { line: index + 1, problem: "this is not UTF-8 text; save it as UTF-8".into() })?,
        None => Ok(text.into_owned()),
    }
}

pub fn parse<M: Name + Default>(text: &str) -> Result<M> {
    let all = parse_all(text)?.into_iter();
    all.exactly_one().map_err(|all| anyhow!("it must hold one {}, and holds {}", M::NAME, all.len()))
}

/// Each document is one message, a sequence of them, or their List response.
pub fn parse_all<M: Name + Default>(text: &str) -> Result<Vec<M>> {
    let (descriptor, (documents, broken)) = (descriptor::<M>()?, tree::documents(text));
    let several = documents.len() + usize::from(broken.is_some()) > 1;
    let within = |index: usize, mistake: Mistake| {
        if several { anyhow!("document {}, {mistake}", index + 1) } else { mistake.into() }
    };
    let mut messages = Vec::new();
    for (index, document) in documents.iter().enumerate() {
        for message in read_document(document, &descriptor).map_err(|mistake| within(index, mistake))? {
            messages.push(message.transcode_to()?);
        }
    }
    if let Some(mistake) = broken {
        return Err(within(documents.len(), mistake));
    }
    ensure!(!messages.is_empty(), "it holds no {}", M::NAME);
    Ok(messages)
}

fn read_document(document: &Node, descriptor: &MessageDescriptor) -> Result<Vec<DynamicMessage>, Mistake> {
    let read = |item: &Node| match descriptor.name() {
        v1::ActorTemplate::NAME => fields::message(&older::template(item.clone())?, descriptor, ""),
        _ => fields::message(item, descriptor, ""),
    };
    fields::listed(document, descriptor)?.iter().map(read).collect()
}

/// With sorted keys. Unless `complete`, fields that have their zero value are left out.
pub(crate) fn to_json<M: Name>(message: &M, complete: bool) -> Result<serde_json::Value> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic.transcode_from(message)?;
    let options = SerializeOptions::new().skip_default_fields(!complete);
    Ok(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?)
}
