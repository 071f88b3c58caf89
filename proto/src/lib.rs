//! What Loam's parts say to each other and to clients: schemas, generated code and validated names.

mod chain;
mod image;
mod name;
mod node_ext;
mod redact;

#[allow(clippy::all, clippy::pedantic, unused_qualifications)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use chain::chain;
/// The protocol between servers, agents, workers and routers.
pub use generated::loam::node::v1 as node;
/// The state store's protocol and stored records.
pub use generated::loam::store::v1 as store;
/// Loam's own public API.
pub use generated::loam::v1 as loam;
/// The Agent Substrate v1 API.
pub use generated::substrate::ateapi::v1;
pub use image::{Digest, IMPORTED_HOST, ImageRef, ImageRefError};
pub use name::{Name, NameError, Ref, RefError, is_dns_subdomain, is_label_key, is_label_value};
pub use node_ext::{CLAIM_HEADER, REFUSED_HEADER, SAVE_TIMEOUT};

/// The encoded descriptors of the two public APIs.
pub const PUBLIC_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));

/// Those, and the descriptors of what Loam's own roles say to each other.
pub const ALL_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/all.bin"));

/// The largest message that a client may send.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;

/// The largest message that a client or one of Loam's roles must be ready to receive.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
