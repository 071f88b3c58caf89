//! One stored object: `format byte, nonce, AES-256-GCM(zstd(data))`.
//!
//! The object's path is authenticated with it, so one object cannot be passed off as another.

use std::{fmt, io};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::BucketError;

const FORMAT: u8 = 1;
const ZSTD_LEVEL: i32 = 1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BundleKey(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl BundleKey {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.0).expect("the key has the cipher's length"))
    }

    pub(crate) fn seal(&self, path: &Path, data: &[u8]) -> io::Result<Bytes> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut body = zstd::bulk::compress(data, ZSTD_LEVEL)?;
        let aad = Aad::from(path.as_ref());
        self.cipher()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), aad, &mut body)
            .map_err(io::Error::other)?;
        Ok([&[FORMAT], &nonce[..], &body].concat().into())
    }

    /// The data, which is at most `limit` bytes long.
    pub(crate) fn unseal(&self, path: &Path, object: Bytes, limit: usize) -> Result<Vec<u8>, BucketError> {
        let damaged = || BucketError::Damaged(path.clone());
        let mut object = Vec::from(object);
        let (&mut [format, ref nonce @ ..], body) =
            object.split_first_chunk_mut::<{ 1 + NONCE_LEN }>().ok_or_else(damaged)?;
        if format != FORMAT {
            return Err(BucketError::NewerFormat { path: path.clone(), found: format });
        }
        let opened = self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(path.as_ref()), body);
        zstd::bulk::decompress(opened.map_err(|_| damaged())?, limit).map_err(|_| damaged())
    }
}

impl fmt::Debug for BundleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BundleKey(..)")
    }
}
