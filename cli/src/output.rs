//! Prints resources as tables, JSON or YAML.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use comfy_table::{Table, presets};
use loam_proto::v1;

use crate::{client::has_golden, manifest};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

pub trait Resource: prost::Name {
    const COLUMNS: &[&str];
    /// The field of its List response.
    const PLURAL: &str;

    fn row(&self) -> Vec<String>;
}

impl Format {
    pub fn one<R: Resource>(self, resource: &R) -> Result<()> {
        match self {
            Self::Table => table(R::COLUMNS, [resource.row()]),
            _ => self.document(&manifest::to_json(resource, false)?),
        }
    }

    pub fn list<R: Resource>(self, resources: &[R]) -> Result<()> {
        if self == Self::Table {
            return table(R::COLUMNS, resources.iter().map(R::row));
        }
        let items = resources.iter().map(|resource| manifest::to_json(resource, false)).collect::<Result<Vec<_>>>()?;
        self.document(&serde_json::json!({R::PLURAL: items}))
    }

    pub fn document(self, value: &serde_json::Value) -> Result<()> {
        print(&if self == Self::Json { serde_json::to_string_pretty(value)? } else { serde_saphyr::to_string(value)? })
    }
}

/// Unlike `println!`, does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout().lock(), "{}", text.trim_end())?)
}

pub fn table(columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    print(&table.trim_fmt())
}

fn age(metadata: &v1::ResourceMetadata) -> String {
    let created = metadata.create_time.and_then(|time| SystemTime::try_from(time).ok());
    match created.and_then(|time| time.elapsed().ok()).unwrap_or(Duration::ZERO).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

impl Resource for v1::Atespace {
    const COLUMNS: &[&str] = &["NAME", "AGE"];
    const PLURAL: &str = "atespaces";

    fn row(&self) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        vec![metadata.name.clone(), age(&metadata)]
    }
}

impl Resource for v1::ActorTemplate {
    const COLUMNS: &[&str] = &["ATESPACE", "NAME", "GOLDEN TAG", "ERROR", "AGE"];
    const PLURAL: &str = "actorTemplates";

    fn row(&self) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        let golden = self.status.clone().and_then(|status| status.golden_snapshot_status).unwrap_or_default();
        let tag = if has_golden(self) { golden.golden_tag.unwrap_or_default().name } else { "DISABLED".into() };
        let error = if golden.error_message.is_empty() { "" } else { "ERROR" };
        vec![metadata.atespace.clone(), metadata.name.clone(), tag, error.into(), age(&metadata)]
    }
}

impl Resource for v1::Actor {
    const COLUMNS: &[&str] = &["ATESPACE", "NAME", "TEMPLATE", "STATE", "WORKER POD", "WORKER IPS", "VERSION", "AGE"];
    const PLURAL: &str = "actors";

    fn row(&self) -> Vec<String> {
        let (metadata, status) = (self.metadata.clone().unwrap_or_default(), self.status.clone().unwrap_or_default());
        let (template, seat) = (self.actor_template.clone().unwrap_or_default(), status.worker_assignment.as_ref());
        vec![
            metadata.atespace.clone(),
            metadata.name.clone(),
            format!("{}/{}", template.atespace, template.name),
            status.state().as_str_name().into(),
            seat.map_or("<none>".into(), |seat| format!("{}/{}", seat.worker_namespace, seat.worker_pod)),
            seat.map(|seat| seat.worker_pod_ips.join(",")).unwrap_or_default(),
            metadata.version.to_string(),
            age(&metadata),
        ]
    }
}

impl Resource for v1::Worker {
    const COLUMNS: &[&str] = &["NAME", "POOL", "STATE", "ACTORS", "CPU(MILLICORES)", "MEMORY", "POD", "AGE"];
    const PLURAL: &str = "workers";

    fn row(&self) -> Vec<String> {
        let (metadata, status) = (self.metadata.clone().unwrap_or_default(), self.status.clone().unwrap_or_default());
        let (used, all) = (status.allocated.unwrap_or_default(), status.capacity.unwrap_or_default());
        let mebibytes = |bytes: i64| if bytes == 0 { "0".into() } else { format!("{}Mi", bytes >> 20) };
        vec![
            metadata.name.clone(),
            self.worker_pool.clone(),
            status.state().as_str_name().into(),
            format!("{}/{}", used.actors, all.actors),
            format!("{}/{}", used.cpu_millicores, all.cpu_millicores),
            format!("{}/{}", mebibytes(used.memory_bytes), mebibytes(all.memory_bytes)),
            format!("{}/{}", self.worker_namespace, self.worker_pod),
            age(&metadata),
        ]
    }
}
