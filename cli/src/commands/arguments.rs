//! Arguments that several commands share.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use clap::{Args, ValueEnum, ValueHint};
use loam_proto::{Name, Ref, RefError, v1};

use super::label;

/// One thing in an atespace.
#[derive(Args)]
pub(super) struct Named {
    name: Name,
    /// The atespace that it is in
    #[arg(short, long)]
    atespace: Name,
}

impl From<Named> for Ref {
    fn from(Named { name, atespace }: Named) -> Self {
        Self { atespace, name }
    }
}

impl From<Named> for v1::ObjectRef {
    fn from(named: Named) -> Self {
        (&Ref::from(named)).into()
    }
}

/// The name of something that is in no atespace.
pub(super) fn unscoped(name: &str) -> v1::ObjectRef {
    v1::ObjectRef { name: name.into(), ..Default::default() }
}

pub(super) fn metadata(name: &Ref) -> v1::ResourceMetadata {
    v1::ResourceMetadata { atespace: name.atespace.to_string(), name: name.name.to_string(), ..Default::default() }
}

/// `NAME` or `ATESPACE/NAME`.
#[derive(Clone)]
pub(super) struct Relative(Option<Name>, Name);

impl Relative {
    pub fn seen_from(&self, atespace: &Name) -> v1::ObjectRef {
        (&Ref { atespace: self.0.as_ref().unwrap_or(atespace).clone(), name: self.1.clone() }).into()
    }
}

impl FromStr for Relative {
    type Err = RefError;

    fn from_str(text: &str) -> Result<Self, RefError> {
        Ok(match text.split_once('/') {
            Some((atespace, name)) => Self(Some(atespace.parse()?), name.parse()?),
            None => Self(None, text.parse()?),
        })
    }
}

/// `KEY=VALUE,...`, or nothing at all.
#[derive(Clone)]
pub(super) struct Labels(Vec<(String, String)>);

impl Labels {
    /// Of a flag that was given several times.
    pub fn joined(all: &[Self]) -> BTreeMap<String, String> {
        all.iter().flat_map(|labels| labels.0.clone()).collect()
    }

    pub fn selector(all: &[Self]) -> Option<v1::Selector> {
        Some(v1::Selector { match_labels: Self::joined(all) }).filter(|selector| !selector.match_labels.is_empty())
    }
}

impl FromStr for Labels {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_terminator(',').map(|pair| label(pair.trim())).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Args)]
pub(super) struct ManifestFile {
    /// A YAML or JSON manifest, or - for standard input
    #[arg(short, long, alias = "filename", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
}

#[derive(Args)]
pub(super) struct Guards {
    /// Only if it has this uid
    #[arg(long)]
    uid: Option<String>,
    /// Only if it has this version
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    version: Option<i64>,
}

impl From<Guards> for v1::DeleteOptions {
    fn from(Guards { uid, version }: Guards) -> Self {
        Self { uid: uid.unwrap_or_default(), version: version.unwrap_or_default() }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum TagScope {
    /// Only actors of its own atespace can start from it
    Atespace,
    /// Actors of any atespace can start from it
    Published,
}

impl TagScope {
    pub fn number(self) -> i32 {
        match self {
            Self::Atespace => v1::TagScope::Atespace.into(),
            Self::Published => v1::TagScope::Published.into(),
        }
    }
}
