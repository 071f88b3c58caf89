//! Rewrites the parts of a template that Substrate v0.5 spelt differently. Whatever is not in that spelling is left
//! for the schema to judge.

use super::{
    Mistake,
    fields::nearest,
    quantity,
    tree::{Entry, Node, Value},
};

pub(super) fn template(mut template: Node) -> Result<Node, Mistake> {
    if let Value::Map(entries) = &mut template.value {
        for entry in entries.extract_if(.., |entry| is(entry, "sandbox_config")) {
            sandbox(&entry.node)?;
        }
    }
    limits(&mut template)?;
    items(&mut template, "containers").iter_mut().try_for_each(limits)?;
    items(&mut template, "volumes").iter_mut().try_for_each(external_volume)?;
    Ok(template)
}

/// Whether the key is `name`, in snake_case or camelCase.
fn is(entry: &Entry, name: &str) -> bool {
    entry.key == name || entry.key == camel(name)
}

fn camel(name: &str) -> String {
    let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
    let mut words = name.split('_');
    words.next().into_iter().map(str::to_owned).chain(words.map(capital)).collect()
}

fn field<'a>(node: &'a mut Node, name: &str) -> Option<&'a mut Entry> {
    let Value::Map(entries) = &mut node.value else { return None };
    entries.iter_mut().find(|entry| is(entry, name))
}

fn items<'a>(node: &'a mut Node, name: &str) -> &'a mut [Node] {
    match field(node, name).map(|entry| &mut entry.node.value) {
        Some(Value::List(items)) => items,
        _ => &mut [],
    }
}

/// The two fields of a message that the schema no longer has.
fn pair<'a>(node: &'a Node, what: &str, names: [&str; 2]) -> Result<[Option<&'a Node>; 2], Mistake> {
    let shown = names.map(camel);
    let fields = format!("its fields are {}", shown.join(", "));
    let entries = match &node.value {
        Value::Map(entries) => &entries[..],
        Value::Null => &[],
        _ => return Err(node.mistake(format!("{what} must be a mapping; {fields}"))),
    };
    let mut found = [None, None];
    for entry in entries {
        let Some(index) = names.iter().position(|name| is(entry, name)) else {
            return Err(entry.mistake(match nearest(&entry.key, &shown) {
                Some(near) => format!("unknown field {:.64?} in {what}; did you mean {near:?}?", entry.key),
                None => format!("unknown field in {what}; {fields}"),
            }));
        };
        if found[index].replace(&entry.node).is_some() {
            return Err(entry.mistake(format!("{} is given twice in {what}", shown[index])));
        }
    }
    Ok(found)
}

/// A template no longer names its sandbox, so it is enough that it asked for the one that it will get.
fn sandbox(config: &Node) -> Result<(), Mistake> {
    match pair(config, "sandboxConfig", ["sandbox_class", "config_name"])? {
        [Some(class), _] if !matches!(class.text(), Some("gvisor" | "SANDBOX_CLASS_GVISOR")) => Err(class.mistake(
            "Loam has only the sandbox class gvisor; set sandboxConfig.sandboxClass to that, or remove sandboxConfig",
        )),
        _ => Ok(()),
    }
}

/// `limits: [{name: cpu, quantity: "1"}]` becomes `limits: {cpuMillicores: 1000}`.
fn limits(owner: &mut Node) -> Result<(), Mistake> {
    let limits = field(owner, "resources").and_then(|resources| field(&mut resources.node, "limits"));
    let Some(Entry { node: Node { value, .. }, .. }) = limits else { return Ok(()) };
    let Value::List(list) = value else { return Ok(()) };
    let convert = |limit: &Node| {
        let [name, amount] = pair(limit, "a limit", ["name", "quantity"])?;
        let (key, scale) = match name.and_then(Node::text) {
            Some("cpu") => ("cpuMillicores", 1000),
            Some("memory") => ("memoryBytes", 1),
            _ => return Err(name.unwrap_or(limit).mistake("a limit's name must be cpu or memory")),
        };
        let amount = amount.ok_or_else(|| limit.mistake("a limit needs a quantity"))?;
        Ok(Entry { line: limit.line, key: key.into(), node: number(amount, scale)? })
    };
    *value = Value::Map(list.iter().map(convert).collect::<Result<_, _>>()?);
    Ok(())
}

/// `externalVolumeTemplate: {capacity: 1Gi}` becomes `external: {template: {capacityBytes: 1073741824}}`.
fn external_volume(volume: &mut Node) -> Result<(), Mistake> {
    let Some(source) = field(volume, "external_volume_template") else { return Ok(()) };
    let mut template = source.clone();
    template.key = "template".into();
    if let Some(capacity) = field(&mut template.node, "capacity") {
        capacity.key = "capacityBytes".into();
        capacity.node = number(&capacity.node, 1)?;
    }
    source.key = "external".into();
    if !matches!(source.node.value, Value::Null) {
        source.node.value = Value::Map(vec![template]);
    }
    Ok(())
}

fn number(amount: &Node, scale: i128) -> Result<Node, Mistake> {
    let number = amount.text().and_then(|text| quantity::scaled(text, scale));
    let number = number.ok_or_else(|| amount.mistake("expected a Kubernetes quantity, such as 2, 250m or 512Mi"))?;
    Ok(Node { line: amount.line, value: Value::Text(number.to_string()) })
}
