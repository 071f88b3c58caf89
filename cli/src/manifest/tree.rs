//! YAML or JSON as a tree that knows its lines.
//!
//! A scalar stays the text that was typed, so `1.10`, `007` and `no` reach a string field unchanged: only the schema
//! says what is a number.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

use super::Mistake;

const MOST_DEPTH: usize = 32;
/// These two count every copy that an anchor or alias makes, which is what stops a bomb.
const MOST_NODES: usize = 500_000;
const MOST_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// The key's.
    pub line: usize,
    pub key: String,
    pub node: Node,
}

impl Node {
    pub fn mistake(&self, problem: impl Into<String>) -> Mistake {
        Mistake { line: self.line, problem: problem.into() }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }
}

impl Entry {
    pub fn mistake(&self, problem: impl Into<String>) -> Mistake {
        Mistake { line: self.line, problem: problem.into() }
    }
}

/// The documents that are not empty, up to the first that cannot be parsed.
pub(super) fn documents(text: &str) -> (Vec<Node>, Option<Mistake>) {
    // Files that were joined each bring their own byte order mark.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    // No JSON string spans lines, so in JSON such a line can only be a comment.
    let json = text.split('\n').map(|line| if line.trim_start().starts_with("//") { "" } else { line }).join("\n");
    let mut builder = Builder::default();
    let outcome = json_values(&json).unwrap_or(vec![&text]).into_iter().try_for_each(|part| builder.read(part));
    (builder.documents, outcome.err())
}

/// JSON values that follow each other, as `jq` prints them, are not YAML until they are taken apart.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let (mut values, mut parts, mut start) = (serde_json::Deserializer::from_str(text).into_iter(), Vec::new(), 0);
    while let Some(value) = values.next() {
        let IgnoredAny = value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    lines_before: usize,
    nodes: usize,
    text_bytes: usize,
}

/// One whose end has not come yet. A mapping's keys and values alternate.
struct Collection {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder {
    fn read(&mut self, text: &str) -> Result<(), Mistake> {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| self.syntax(text, &error))?;
            let line = self.lines_before + span.start.line();
            self.take(event, line)?;
        }
        self.lines_before += text.matches('\n').count();
        Ok(())
    }

    fn syntax(&self, text: &str, error: &ScanError) -> Mistake {
        let line = error.marker().line();
        // What pasting brings along. A no-break space after a key upsets only the line after it.
        let nearby = |found: fn(&str) -> bool| {
            (1..).zip(text.lines()).take(line).skip(line.saturating_sub(2)).find(|(_, text)| found(text)).map(|at| at.0)
        };
        let fence = nearby(|text| text.starts_with("```")).map(|line| (line, "remove the Markdown fence"));
        let space =
            nearby(|text| text.contains('\u{a0}')).map(|line| (line, "replace the no-break space with a space"));
        if let Some((line, problem)) = fence.or(space) {
            return Mistake { line: self.lines_before + line, problem: problem.into() };
        }
        let (line, problem) = match error.kind() {
            // The parser's own words would quote it.
            ErrorKind::UnexpectedCharacter { .. } => {
                (line, "a value that starts with this character must be in quotes".into())
            }
            // The parser points at the value before the tab.
            ErrorKind::TabInPlainScalar => {
                let later = text.lines().skip(line).position(|next| next.trim_start_matches(' ').starts_with('\t'));
                (later.map_or(line, |later| line + later + 1), "YAML is indented with spaces, not tabs".into())
            }
            _ => (line, error.info()),
        };
        Mistake { line: self.lines_before + line, problem }
    }

    fn take(&mut self, event: Event, line: usize) -> Result<(), Mistake> {
        let refuse = |problem: &str| Mistake { line, problem: problem.into() };
        if event.tag().is_some_and(|tag| tag.core_suffix().is_none()) {
            return Err(refuse("YAML tags are not read; put a value that starts with '!' in quotes"));
        }
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let null = !quoted && ["", "~", "null", "Null", "NULL"].contains(&&*value);
                let node = Node { line, value: if null { Value::Null } else { Value::Text(value.into_owned()) } };
                self.charge(&node, self.open.len(), line)?;
                self.finish(node, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned().ok_or_else(|| refuse("this alias contains itself"))?;
                self.charge(&node, self.open.len(), line)?;
                self.finish(node, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.charge(&Node { line, value: Value::Null }, self.open.len(), line)?;
                self.open.push(Collection { line, anchor: anchor_id, children: Vec::new() });
                Ok(())
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Collection { line, anchor, children }) = self.open.pop() else { return Ok(()) };
                let is_list = matches!(event, Event::SequenceEnd { .. });
                let value = if is_list { Value::List(children) } else { Value::Map(entries(children)?) };
                self.finish(Node { line, value }, anchor)
            }
            _ => Ok(()),
        }
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), Mistake> {
        if anchor != 0 {
            self.charge(&node, self.open.len(), node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(node.value, Value::Null) => {}
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn charge(&mut self, node: &Node, depth: usize, line: usize) -> Result<(), Mistake> {
        self.nodes += 1;
        match &node.value {
            Value::Null => {}
            Value::Text(text) => self.text_bytes += text.len(),
            Value::List(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1, line))?,
            Value::Map(entries) => entries.iter().try_for_each(|entry| {
                self.text_bytes += entry.key.len();
                self.charge(&entry.node, depth + 1, line)
            })?,
        }
        let problem = if depth > MOST_DEPTH {
            format!("it is nested more than {MOST_DEPTH} levels deep")
        } else if self.nodes > MOST_NODES || self.text_bytes > MOST_TEXT_BYTES {
            format!("with its aliases written out it has over {MOST_NODES} values or {} MiB", MOST_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Mistake { line, problem })
    }
}

/// Pairs keys with values. What `<<` merges in gives way to the mapping's own keys, and to earlier merges.
fn entries(children: Vec<Node>) -> Result<Vec<Entry>, Mistake> {
    let (mut own, mut merged, mut children) = (Vec::new(), Vec::new(), children.into_iter());
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        let Value::Text(name) = key.value else { return Err(key.mistake("expected the name of a field")) };
        if name != "<<" {
            own.push(Entry { line: key.line, key: name, node });
            continue;
        }
        for source in if let Value::List(sources) = node.value { sources } else { vec![node] } {
            let Value::Map(entries) = source.value else { return Err(source.mistake("<< can merge only mappings")) };
            merged.extend(entries);
        }
    }
    if !merged.is_empty() {
        let mut seen: HashSet<_> = own.iter().map(|entry| entry.key.clone()).collect();
        own.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
    }
    Ok(own)
}
