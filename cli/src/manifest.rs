//! API messages as the YAML and JSON that people read and write.

use std::{io::Read, path::Path, sync::LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use loam_proto::{MAX_REQUEST_BYTES, PUBLIC_DESCRIPTORS};
use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(PUBLIC_DESCRIPTORS).expect("the descriptors are compiled in"));

fn descriptor<M: Name>() -> Result<MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name()).with_context(|| format!("{} is not a public message", M::NAME))
}

/// Reads a file, or with `-` standard input.
pub(crate) fn read<M: Name + Default>(file: &Path) -> Result<M> {
    let source: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(fs_err::File::open(file)?) };
    let parsed = || {
        let text = std::io::read_to_string(source.take(MAX_REQUEST_BYTES as u64 + 1))?;
        ensure!(text.len() <= MAX_REQUEST_BYTES, "it is larger than {} MiB", MAX_REQUEST_BYTES >> 20);
        parse(&text)
    };
    parsed().with_context(|| format!("cannot read the manifest {}", file.display()))
}

pub fn parse<M: Name + Default>(text: &str) -> Result<M> {
    let descriptor = descriptor::<M>()?;
    let message = serde_saphyr::with_deserializer_from_str(text, |yaml| DynamicMessage::deserialize(descriptor, yaml));
    let explain = |error: serde_saphyr::Error| match error.to_string() {
        text if text.contains("invalid digit") => {
            anyhow!("a number must be written in digits alone, without a unit: {text}")
        }
        text => anyhow!(text),
    };
    Ok(message.map_err(explain)?.transcode_to()?)
}

/// With sorted keys. Unless `complete`, fields that have their zero value are left out.
pub(crate) fn to_json<M: Name>(message: &M, complete: bool) -> Result<serde_json::Value> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic.transcode_from(message)?;
    let options = SerializeOptions::new().skip_default_fields(!complete);
    Ok(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?)
}
