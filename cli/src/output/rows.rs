//! Each resource's columns.

use std::time::{Duration, SystemTime};

use itertools::Itertools;
use loam_proto::v1;

use crate::client::has_golden;

pub trait Resource {
    const COLUMNS: &[&str];
    /// The field of its List response.
    const PLURAL: &str;

    /// What JSON and YAML show.
    fn message(&self) -> &impl prost::Name;

    fn row(&self) -> Vec<String>;
}

/// A worker as `top` shows it.
pub struct Booked(pub v1::Worker);

fn mebibytes(bytes: i64) -> String {
    if bytes == 0 { "0".into() } else { format!("{}Mi", bytes >> 20) }
}

pub fn age(metadata: &v1::ResourceMetadata) -> String {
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

    fn message(&self) -> &impl prost::Name {
        self
    }

    fn row(&self) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        vec![metadata.name.clone(), age(&metadata)]
    }
}

impl Resource for v1::ActorTemplate {
    const COLUMNS: &[&str] = &["ATESPACE", "NAME", "GOLDEN TAG", "ERROR", "AGE"];
    const PLURAL: &str = "actorTemplates";

    fn message(&self) -> &impl prost::Name {
        self
    }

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

    fn message(&self) -> &impl prost::Name {
        self
    }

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

impl Resource for v1::Tag {
    const COLUMNS: &[&str] = &["ATESPACE", "NAME", "SCOPE", "STATE", "SNAPSHOT", "FIDELITY", "AGE"];
    const PLURAL: &str = "tags";

    fn message(&self) -> &impl prost::Name {
        self
    }

    fn row(&self) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        let snapshot = self.status.clone().and_then(|status| status.snapshot).unwrap_or_default();
        let stored = snapshot.durable_snapshot.clone().unwrap_or_default();
        let state = if stored.state() == v1::SnapshotStorageState::Completed { "Ready" } else { "Pending" };
        let uri = stored.object.map(|object| object.snapshot_uri).filter(|uri| !uri.is_empty());
        vec![
            metadata.atespace.clone(),
            metadata.name.clone(),
            self.scope().as_str_name().into(),
            state.into(),
            uri.unwrap_or("<none>".into()),
            snapshot.fidelity().as_str_name().into(),
            age(&metadata),
        ]
    }
}

impl Resource for v1::Worker {
    const COLUMNS: &[&str] = &["NAME", "POOL", "STATE", "ACTORS", "CPU(MILLICORES)", "MEMORY", "POD", "AGE"];
    const PLURAL: &str = "workers";

    fn message(&self) -> &impl prost::Name {
        self
    }

    fn row(&self) -> Vec<String> {
        let (metadata, status) = (self.metadata.clone().unwrap_or_default(), self.status.clone().unwrap_or_default());
        let (used, all) = (status.allocated.unwrap_or_default(), status.capacity.unwrap_or_default());
        let share = |used, all, unit: fn(i64) -> String| match all {
            0 => "-".into(),
            _ => format!("{}/{}", unit(used), unit(all)),
        };
        vec![
            metadata.name.clone(),
            self.worker_pool.clone(),
            status.state().as_str_name().into(),
            share(used.actors.into(), all.actors.into(), |count| count.to_string()),
            share(used.cpu_millicores, all.cpu_millicores, |count| count.to_string()),
            share(used.memory_bytes, all.memory_bytes, mebibytes),
            format!("{}/{}", self.worker_namespace, self.worker_pod),
            age(&metadata),
        ]
    }
}

impl Resource for Booked {
    const COLUMNS: &[&str] = &["NAME", "POOL", "CLASS", "STATUS", "CPU(CORES)", "MEMORY(bytes)"];
    const PLURAL: &str = v1::Worker::PLURAL;

    fn message(&self) -> &impl prost::Name {
        &self.0
    }

    fn row(&self) -> Vec<String> {
        let status = self.0.status.clone().unwrap_or_default();
        let (booked, classes) = (status.allocated.unwrap_or_default(), &status.sandbox_classes);
        vec![
            self.0.metadata.clone().unwrap_or_default().name,
            self.0.worker_pool.clone(),
            if classes.is_empty() { "-".into() } else { classes.iter().map(|class| &class.sandbox_class).join(",") },
            status.state().as_str_name().into(),
            format!("{}m", booked.cpu_millicores),
            mebibytes(booked.memory_bytes),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::parse;

    #[test]
    fn a_worker_shows_a_dash_for_what_it_does_not_report() {
        let worker: v1::Worker = parse("status: {capacity: {actors: 9, memoryBytes: 1006632960}}").unwrap();
        assert_eq!(worker.row()[3..6], ["0/9", "-", "0/960Mi"]);
    }

    #[test]
    fn a_tag_is_pending_until_its_snapshot_is_stored() {
        assert_eq!(v1::Tag::default().row()[3..5], ["Pending", "<none>"]);
        let stored = "{state: SNAPSHOT_STORAGE_STATE_COMPLETED, object: {snapshotUri: 's3://b/t'}}";
        let tag: v1::Tag = parse(&format!("status: {{snapshot: {{durableSnapshot: {stored}}}}}")).unwrap();
        assert_eq!(tag.row()[3..5], ["Ready", "s3://b/t"]);
    }
}
