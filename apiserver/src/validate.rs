//! Turns the fields of requests into checked values. A complaint names its field by its path, as Kubernetes does.

mod egress;
mod policy;
mod template;
mod volume;
mod worker;

use std::{
    collections::HashSet,
    fmt::{self, Display},
    hash::Hash,
    time::Duration,
};

use loam_proto::{
    Name, Ref, is_label_key, is_label_value,
    v1::{DeleteOptions, ObjectRef, ResourceMetadata, Selector},
};

pub(crate) use self::{
    egress::{egress_rules, token_terms},
    policy::bindings,
    template::template,
    worker::{same_worker, worker},
};
use crate::model::{Expected, Labels, SINGLETON};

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

    /// Checks a list's length. Gives each item that is worth a look, with its path.
    fn listed<'i, T>(&mut self, path: impl Display, items: &'i [T], most: usize) -> Vec<(String, &'i T)> {
        self.require(items.len() <= most, &path, format_args!("Too many: at most {most}"));
        items.iter().take(most).enumerate().map(|(index, item)| (format!("{path}[{index}]"), item)).collect()
    }

    /// As [`Self::listed`], for items whose keys must be unique.
    fn items<'i, T, K: Eq + Hash>(
        &mut self,
        path: impl Display,
        items: &'i [T],
        most: usize,
        key: impl Fn(&'i T) -> K,
    ) -> Vec<(String, &'i T)> {
        let (listed, mut seen) = (self.listed(path, items, most), HashSet::new());
        for (path, item) in &listed {
            self.require(seen.insert(key(item)), path, "Duplicate value");
        }
        listed
    }

    /// As [`Self::items`], for a list that must not be empty.
    fn some_items<'i, T, K: Eq + Hash>(
        &mut self,
        path: impl Display,
        items: &'i [T],
        most: usize,
        key: impl Fn(&'i T) -> K,
    ) -> Vec<(String, &'i T)> {
        self.require(!items.is_empty(), &path, "Required value");
        self.items(path, items, most, key)
    }

    fn labels(&mut self, path: &str, labels: &Labels, most: usize) {
        self.require(labels.len() <= most, path, format_args!("Too many: at most {most}"));
        for (key, value) in labels.iter().take(most) {
            self.require_valid(is_label_key(key), path, key, "must be a Kubernetes label key");
            self.require_valid(is_label_value(value), path, value, "must be a Kubernetes label value");
        }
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
    found.require(!match_labels.is_empty(), &path, "Required value");
    found.labels(&path, match_labels, 10);
    found.into_result().map(|()| match_labels.clone())
}

/// A delete's guards, of which either may be left out.
pub(crate) fn expected(options: Option<DeleteOptions>) -> Result<Expected, Violations> {
    let DeleteOptions { uid, version } = options.unwrap_or_default();
    given_guards("options", &uid, version)
}

/// An update's guards.
pub(crate) fn guards(path: &str, metadata: Option<&ResourceMetadata>) -> Result<Expected, Violations> {
    let ResourceMetadata { uid, version, .. } = required(path, metadata)?;
    let given = given_guards(path, uid, *version)?;
    required(&format!("{path}.uid"), given.uid)?;
    required(&format!("{path}.version"), given.version).map(|_| given)
}

fn given_guards(path: &str, uid: &str, version: i64) -> Result<Expected, Violations> {
    if version < 0 {
        return Err(Violations::one(format_args!("{path}.version"), "must not be negative"));
    }
    let parsed = (!uid.is_empty()).then(|| uid.parse()).transpose();
    let uid = parsed.map_err(|_| Violations::invalid(format_args!("{path}.uid"), uid, "must be a UUID"))?;
    Ok(Expected { uid, version: (version > 0).then_some(version) })
}

pub(crate) fn immutable<T: PartialEq>(path: &str, old: &T, new: &T) -> Result<(), Violations> {
    if old == new { Ok(()) } else { Err(Violations::one(path, "Invalid value: field is immutable")) }
}

pub(crate) fn singleton(path: &str, name: &str) -> Result<(), Violations> {
    if name == SINGLETON { Ok(()) } else { Err(Violations::invalid(path, name, format_args!("must be {SINGLETON:?}"))) }
}

/// An enum's value. prost keeps numbers that it does not know.
pub(crate) fn known<E: TryFrom<i32>>(path: &str, number: i32) -> Result<E, Violations> {
    E::try_from(number).map_err(|_| Violations::one(path, format_args!("Unsupported value: {number}")))
}

/// A `lifetime_seconds`, in which 0 stands for the `usual`.
pub(crate) fn lifetime(seconds: i64, usual: Duration, longest: Duration) -> Result<Duration, Violations> {
    match u64::try_from(seconds).map(Duration::from_secs) {
        Ok(Duration::ZERO) => Ok(usual),
        Ok(lifetime) if lifetime <= longest => Ok(lifetime),
        _ => Err(Violations::one("lifetime_seconds", format_args!("must be 1 to {}", longest.as_secs()))),
    }
}
