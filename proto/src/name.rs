//! Names that have been checked once, at the door, and are then safe in keys, paths and headers.

use std::{fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::v1::ObjectRef;

/// A DNS label: the name of an atespace, actor, template, container or volume.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a name is 1 to 63 lowercase letters, digits or '-', and starts and ends with a letter or digit")]
pub struct NameError;

fn is_word(text: &str, at_ends: impl Fn(char) -> bool + Copy, inside: &str) -> bool {
    text.len() <= 63
        && text.starts_with(at_ends)
        && text.ends_with(at_ends)
        && text.chars().all(|c| at_ends(c) || inside.contains(c))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Whether `text` can be the value of a Kubernetes label.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether `text` can be the key of a Kubernetes label, such as `example.com/tier`.
pub fn is_label_key(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("local", text));
    is_dns_subdomain(domain) && !name.is_empty() && is_label_value(name)
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        if is_dns_label(&text) { Ok(Self(text)) } else { Err(NameError) }
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        text.to_owned().try_into()
    }
}

impl From<uuid::Uuid> for Name {
    fn from(id: uuid::Uuid) -> Self {
        Self(id.to_string())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The full name of something in an atespace, written `atespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ref {
    pub atespace: Name,
    pub name: Name,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RefError {
    #[error("expected ATESPACE/NAME")]
    Shape,
    #[error(transparent)]
    Name(#[from] NameError),
}

impl FromStr for Ref {
    type Err = RefError;

    fn from_str(text: &str) -> Result<Self, RefError> {
        let (atespace, name) = text.split_once('/').ok_or(RefError::Shape)?;
        Ok(Self { atespace: atespace.parse()?, name: name.parse()? })
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.atespace, self.name)
    }
}

impl From<&Ref> for ObjectRef {
    fn from(full: &Ref) -> Self {
        Self { atespace: full.atespace.to_string(), name: full.name.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_dns_label() {
        for good in ["a", "0", "counter-1", &"x".repeat(63)] {
            assert_eq!(&*good.parse::<Name>().unwrap(), good);
        }
        for bad in ["", "-a", "a-", "A", "a_b", "a.b", "a/b", "..", "a\0", "é", &"x".repeat(64)] {
            assert_eq!(bad.parse::<Name>(), Err(NameError), "{bad:?}");
        }
    }

    #[test]
    fn a_reference_has_exactly_two_names() {
        assert_eq!("demo/c1".parse::<Ref>().unwrap().to_string(), "demo/c1");
        for bad in ["demo", "demo/", "/c1", "a/b/c"] {
            assert!(bad.parse::<Ref>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn labels_follow_kubernetes() {
        assert!(["tier", "kagent.dev/worker-pool", "A_b.c"].into_iter().all(is_label_key));
        assert!(!["", "/a", "a/", "a/b/c", "Big.dev/a", "a b"].into_iter().any(is_label_key));
        assert!(is_label_value("") && !is_label_value("-x"));
    }
}
