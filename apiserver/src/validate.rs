//! Turns the fields of requests into checked values. A complaint names its field by its path, as Kubernetes does.

mod template;

use std::fmt::{self, Display};

use loam_proto::{
    Name, Ref, is_label_key, is_label_value,
    v1::{DeleteOptions, ObjectRef, ResourceMetadata, Selector},
};

pub(crate) use self::template::template;
use crate::model::{Expected, Labels};

const MAX_REPORTED: usize = 10;
const MAX_QUOTED_CHARS: usize = 80;

#[derive(Debug, Default, PartialEq, thiserror::Error)]
pub(crate) struct Violations(Vec<String>);

impl Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("; "))
    }
}

impl Violations {
    pub fn one(path: impl Display, problem: impl Display) -> Self {
        Self(vec![format!("{path}: {problem}")])
    }

    pub fn invalid(path: impl Display, value: &str, rule: impl Display) -> Self {
        if value.is_empty() {
            return Self::one(path, "Required value");
        }
        let shown: String = value.chars().take(MAX_QUOTED_CHARS).collect();
        Self::one(path, format_args!("Invalid value: {shown:?}: {rule}"))
    }

    fn note<T>(&mut self, checked: Result<T, Self>) -> Option<T> {
        checked.map_err(|found| self.0.extend(found.0.into_iter().take(MAX_REPORTED.saturating_sub(self.0.len())))).ok()
    }

    fn require(&mut self, holds: bool, path: impl Display, problem: impl Display) {
        self.note(if holds { Ok(()) } else { Err(Self::one(path, problem)) });
    }

    fn require_valid(&mut self, holds: bool, path: impl Display, value: &str, rule: impl Display) {
        self.note(if holds { Ok(()) } else { Err(Self::invalid(path, value, rule)) });
    }

    fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

/// A message that names an object.
pub(crate) trait Names {
    /// Its atespace and its name.
    fn names(&self) -> (&str, &str);
}

impl Names for ObjectRef {
    fn names(&self) -> (&str, &str) {
        (&self.atespace, &self.name)
    }
}

impl Names for ResourceMetadata {
    fn names(&self) -> (&str, &str) {
        (&self.atespace, &self.name)
    }
}

pub(crate) fn name(path: impl Display, text: &str) -> Result<Name, Violations> {
    text.parse().map_err(|rule| Violations::invalid(path, text, rule))
}

pub(crate) fn required<T>(path: &str, field: Option<T>) -> Result<T, Violations> {
    field.ok_or_else(|| Violations::one(path, "Required value"))
}

/// The name of something that lives in an atespace.
pub(crate) fn scoped(path: &str, field: Option<&impl Names>) -> Result<Ref, Violations> {
    let (atespace, own) = required(path, field)?.names();
    Ok(Ref {
        atespace: name(format_args!("{path}.atespace"), atespace)?,
        name: name(format_args!("{path}.name"), own)?,
    })
}

/// The name of something that lives outside any atespace.
pub(crate) fn unscoped(path: &str, field: Option<&impl Names>) -> Result<Name, Violations> {
    match required(path, field)?.names() {
        ("", own) => name(format_args!("{path}.name"), own),
        _ => Err(Violations::one(format_args!("{path}.atespace"), "Forbidden: must be empty")),
    }
}

pub(crate) fn selector(path: &str, field: Option<&Selector>) -> Result<Labels, Violations> {
    let Some(Selector { match_labels }) = field else { return Ok(Labels::new()) };
    let (mut found, path) = (Violations::default(), format!("{path}.match_labels"));
    found.require((1..=10).contains(&match_labels.len()), &path, "must have 1 to 10 labels");
    for (key, value) in match_labels {
        found.require_valid(is_label_key(key), &path, key, "must be a Kubernetes label key");
        found.require_valid(is_label_value(value), &path, value, "must be a Kubernetes label value");
    }
    found.into_result().map(|()| match_labels.clone())
}

pub(crate) fn expected(options: Option<DeleteOptions>) -> Result<Expected, Violations> {
    let DeleteOptions { uid, version } = options.unwrap_or_default();
    if version < 0 {
        return Err(Violations::one("options.version", "must not be negative"));
    }
    let parsed = (!uid.is_empty()).then(|| uid.parse()).transpose();
    let uid = parsed.map_err(|_| Violations::invalid("options.uid", &uid, "must be a UUID"))?;
    Ok(Expected { uid, version: (version > 0).then_some(version) })
}
