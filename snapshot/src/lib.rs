//! All access to the bucket: snapshots, compressed and encrypted, backups, and the blobs of imported images.

mod archive;
mod blob;
mod bucket;
mod bundle;
mod seal;

pub use bucket::{Bucket, BucketError};
pub use bundle::{Bundle, Uploaded};
pub use seal::BundleKey;
