//! References to images. Loam runs an image by its digest only, so that a snapshot always meets the same files.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// The host in the reference of an image that was imported into the cluster.
pub const IMPORTED_HOST: &str = "loam.local";

/// A SHA-256 digest, written `sha256:<hex>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

/// `repository@digest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRef {
    pub repository: String,
    pub digest: Digest,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ImageRefError {
    #[error("must be NAME@sha256:DIGEST, as `loam image import` prints it")]
    Shape,
    #[error("a digest is \"sha256:\" and 64 hexadecimal digits")]
    Digest,
}

impl Digest {
    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl FromStr for Digest {
    type Err = ImageRefError;

    fn from_str(text: &str) -> Result<Self, ImageRefError> {
        let digits = text.strip_prefix("sha256:").ok_or(ImageRefError::Digest)?;
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| ImageRefError::Digest)
    }
}

impl TryFrom<String> for Digest {
    type Error = ImageRefError;

    fn try_from(text: String) -> Result<Self, ImageRefError> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl FromStr for ImageRef {
    type Err = ImageRefError;

    fn from_str(text: &str) -> Result<Self, ImageRefError> {
        match text.split_once('@') {
            Some((repository, digest))
                if !repository.is_empty() && repository.chars().all(|c| c.is_ascii_graphic()) =>
            {
                Ok(Self { repository: repository.to_owned(), digest: digest.parse()? })
            }
            _ => Err(ImageRefError::Shape),
        }
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.repository, self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_needs_a_whole_digest() {
        let good = format!("example.com/app:1@sha256:{}", "ab".repeat(32));
        assert_eq!(good.parse::<ImageRef>().unwrap().to_string(), good);
        assert_eq!("python:3".parse::<ImageRef>(), Err(ImageRefError::Shape));
        assert_eq!("python@sha256:../x".parse::<ImageRef>(), Err(ImageRefError::Digest));
    }
}
