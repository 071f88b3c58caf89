//! Kubernetes' label selectors, such as `tier=gold,zone in (a,b),!spot`.

use std::{collections::BTreeMap, str::FromStr};

use loam_proto::{is_label_key, is_label_value};

/// Labels match if they pass all its terms.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    key: String,
    /// With none, any value will do.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Term { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.as_ref().is_none_or(|values| values.contains(value))) != *negated
        })
    }
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || in_set && c != ')';
            c == ',' && !in_set
        });
        let terms = terms.map(|text| term(text.trim())).collect::<Option<_>>();
        terms
            .map(Self)
            .ok_or("expected KEY=VALUE, KEY!=VALUE, KEY, !KEY, KEY in (A,B) or KEY notin (A,B), joined by commas")
    }
}

fn term(text: &str) -> Option<Term> {
    let (key, values, negated) = if let Some((head, set)) = text.strip_suffix(')').and_then(|text| text.split_once('('))
    {
        let (key, operator) = head.trim().split_once(' ')?;
        (key, Some(set), ["in", "notin"].iter().position(|&known| known == operator.trim())? == 1)
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(value), true)
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, Some(value), false)
    } else {
        text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true))
    };
    let values: Option<Vec<String>> = values.map(|values| values.split(',').map(|value| value.trim().into()).collect());
    let valid = is_label_key(key.trim()) && values.iter().flatten().all(|value| is_label_value(value));
    valid.then(|| Term { key: key.trim().into(), values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_means_what_it_does_in_kubernetes() {
        let labels = BTreeMap::from([("tier".into(), "gold".into()), ("zone".into(), "a".into())]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "tier", "!spot", "tier==gold", "spot!=yes", "zone in (b, a), tier = gold", "spot notin (a)"] {
            assert!(matches(text), "{text}");
        }
        for text in ["spot", "!tier", "tier=", "tier!=gold", "tier=gold,zone=b", "zone notin (a,b)", "spot in (a)"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["=a", "a=b,", "a=b=c", "a in (b", "a on (b)", "a b", "!a=b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
