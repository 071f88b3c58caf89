//! A look at a request before it is decoded. prost drops unknown fields in silence, and would turn 4 MiB of empty
//! messages into gigabytes.

use std::collections::BTreeMap;

use bytes::Buf;
use prost::{
    DecodeError,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_reflect::{Kind, MessageDescriptor};

use crate::validate::Violations;

/// Each is over twice what the largest valid request has.
const MAX_MESSAGES: usize = 25_000;
const MAX_FIELDS: usize = 400_000;

#[derive(Default)]
struct Walk {
    messages: usize,
    fields: usize,
}

enum Stop {
    /// With the path to its message, innermost first.
    Unknown(u32, Vec<String>),
    TooMuch,
    Malformed(DecodeError),
}

impl From<DecodeError> for Stop {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error)
    }
}

/// An error if the request must not be decoded. Otherwise its first unknown field, if it has any.
///
/// No message of the schema contains itself, so the schema also bounds the nesting.
pub(super) fn inspect(schema: &MessageDescriptor, bytes: &[u8]) -> Result<Option<Violations>, Violations> {
    match Walk::default().message(schema, bytes) {
        Ok(()) => Ok(None),
        Err(Stop::Unknown(number, mut path)) => {
            path.reverse();
            let path = if path.is_empty() { "request".into() } else { path.join(".") };
            Ok(Some(Violations::one(path, format_args!("Invalid value: unknown field number {number}"))))
        }
        Err(Stop::TooMuch) => Err(Violations::one(
            "request",
            format_args!("Too many: at most {MAX_MESSAGES} nested messages and {MAX_FIELDS} fields"),
        )),
        Err(Stop::Malformed(error)) => Err(Violations::one("request", error)),
    }
}

impl Walk {
    /// Goes on after an unknown field, so that all that will be decoded has been counted.
    fn message(&mut self, schema: &MessageDescriptor, mut bytes: &[u8]) -> Result<(), Stop> {
        let (mut unknown, mut seen) = (None, BTreeMap::<u32, usize>::new());
        self.messages += 1;
        while bytes.has_remaining() {
            self.fields += 1;
            if self.messages > MAX_MESSAGES || self.fields > MAX_FIELDS {
                return Err(Stop::TooMuch);
            }
            let (number, wire_type) = decode_key(&mut bytes)?;
            let mut value = bytes;
            skip_field(wire_type, number, &mut bytes, DecodeContext::default())?;
            let Some(field) = schema.get_field(number) else {
                unknown.get_or_insert(Stop::Unknown(number, Vec::new()));
                continue;
            };
            let (Kind::Message(inner), WireType::LengthDelimited) = (field.kind(), wire_type) else { continue };
            let index = field.is_list().then(|| *seen.entry(number).and_modify(|index| *index += 1).or_default());
            value = &value[..value.len() - bytes.len()];
            decode_varint(&mut value)?;
            match self.message(&inner, value) {
                Err(Stop::Unknown(number, mut path)) => {
                    path.push(index.map_or_else(|| field.name().into(), |index| format!("{}[{index}]", field.name())));
                    unknown.get_or_insert(Stop::Unknown(number, path));
                }
                other => other?,
            }
        }
        unknown.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use loam_proto::PUBLIC_DESCRIPTORS;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use prost_reflect::DescriptorPool;

    use super::*;

    fn create_template() -> MessageDescriptor {
        static POOL: std::sync::LazyLock<DescriptorPool> =
            std::sync::LazyLock::new(|| DescriptorPool::decode(PUBLIC_DESCRIPTORS).unwrap());
        POOL.get_message_by_name("substrate.ateapi.v1.CreateActorTemplateRequest").unwrap()
    }

    fn nested(number: u32, inner: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &inner.to_vec(), &mut bytes);
        bytes
    }

    fn verdict(bytes: &[u8]) -> Result<Option<String>, String> {
        inspect(&create_template(), bytes).map(|unknown| unknown.map(|u| u.to_string())).map_err(|e| e.to_string())
    }

    #[test]
    fn an_unknown_field_is_named_by_its_path() {
        let containers = [nested(3, &nested(1, b"first")), nested(3, &nested(6, &nested(99, b"")))].concat();
        assert_eq!(verdict(&nested(1, &nested(3, b""))), Ok(None));
        assert_eq!(
            verdict(&nested(1, &containers)).unwrap().unwrap(),
            "actor_template.containers[1].wakeup_probe: Invalid value: unknown field number 99"
        );
    }

    #[test]
    fn a_flood_of_messages_is_refused_even_behind_an_unknown_field_and_so_is_deep_nesting() {
        let flood = [nested(99, b""), nested(3, b"").repeat(1_000_000)].concat();
        assert!(verdict(&nested(1, &flood)).unwrap_err().contains("Too many"));
        let open_group = 15 << 3 | 3;
        assert!(verdict(&[open_group; 100_000]).unwrap_err().contains("recursion limit"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_prost_takes_is_taken(bytes in vec(0..40u8, 0..8)) {
            use prost::Message;
            let bytes = nested(1, &bytes);
            let decodes = loam_proto::v1::CreateActorTemplateRequest::decode(&bytes[..]).is_ok();
            prop_assert!(verdict(&bytes).is_ok() || !decodes);
        }
    }
}
