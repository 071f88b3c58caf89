//! A template's rules and defaults.

use std::path::Path;

use loam_proto::v1::{ActorTemplate, Container, GoldenSnapshotMode, SnapshotFidelity, Volume, WakeupProbe};

use super::{Violations, egress_rules, known, name, selector, volume::is_clean};

const AT: &str = "actor_template";
const GRANTABLE: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// The template as it is stored: with its defaults, and without metadata or status.
pub(crate) fn template(given: ActorTemplate) -> Result<ActorTemplate, Violations> {
    let mut spec = ActorTemplate { metadata: None, status: None, ..given };
    fill_defaults(&mut spec);
    check(&spec)?;
    if let Some(policy) = &mut spec.golden_egress_policy {
        policy.rules = egress_rules(&format!("{AT}.golden_egress_policy"), std::mem::take(&mut policy.rules))?;
    }
    Ok(spec)
}

fn fill_defaults(spec: &mut ActorTemplate) {
    fn default<T: Default + PartialEq>(field: &mut T, value: impl Into<T>) {
        if *field == T::default() {
            *field = value.into();
        }
    }

    let config = spec.snapshot_config.get_or_insert_default();
    default(&mut config.preferred_fidelity, SnapshotFidelity::Memory);
    default(&mut config.golden_snapshot_config.get_or_insert_default().mode, GoldenSnapshotMode::Enabled);
    for probe in spec.containers.iter_mut().filter_map(|container| container.wakeup_probe.as_mut()) {
        default(&mut probe.timeout_seconds, 30);
        probe.http_get.iter_mut().for_each(|get| default(&mut get.path, "/"));
    }
}

fn check(spec: &ActorTemplate) -> Result<(), Violations> {
    let mut found = Violations::default();
    found.note(selector(&format!("{AT}.worker_selector"), spec.worker_selector.as_ref()));

    for (path, container) in found.some_items(format_args!("{AT}.containers"), &spec.containers, 10, |c| &c.name) {
        found.container(&path, container, &spec.volumes);
    }
    for (path, volume) in found.items(format_args!("{AT}.volumes"), &spec.volumes, 32, |volume| &volume.name) {
        found.volume(&path, volume);
    }

    found.note(super::required(&format!("{AT}.resources"), spec.resources));
    let limits = spec.resources.and_then(|resources| resources.limits).unwrap_or_default();
    let path = format!("{AT}.resources.limits");
    found.require(
        (1..=999_999).contains(&limits.cpu_millicores),
        format_args!("{path}.cpu_millicores"),
        "must be 1 to 999999",
    );
    found.require(limits.memory_bytes > 0, format_args!("{path}.memory_bytes"), "must be above 0");

    let (config, path) = (spec.snapshot_config.clone().unwrap_or_default(), format!("{AT}.snapshot_config"));
    found.note(known::<SnapshotFidelity>(&format!("{path}.preferred_fidelity"), config.preferred_fidelity));
    let mode = config.golden_snapshot_config.unwrap_or_default().mode;
    let mode = found.note(known(&format!("{path}.golden_snapshot_config.mode"), mode));
    if let Some(policy) = &spec.golden_egress_policy {
        let rule = "Forbidden: there is to be no golden snapshot";
        found.require(mode != Some(GoldenSnapshotMode::Disabled), format_args!("{AT}.golden_egress_policy"), rule);
        found.require(!policy.rules.is_empty(), format_args!("{AT}.golden_egress_policy.rules"), "Required value");
    }
    found.require(
        config.storage_location.len() <= 1024,
        format_args!("{path}.storage_location"),
        "Too long: at most 1024",
    );
    found.into_result()
}

impl Violations {
    fn container(&mut self, at: &str, container: &Container, volumes: &[Volume]) {
        self.note(name(format_args!("{at}.name"), &container.name));
        self.image(&format!("{at}.image"), &container.image);

        for (field, words) in [("command", &container.command), ("args", &container.args)] {
            let fits = words.len() <= 64 && words.iter().all(|word| word.len() <= 4096 && !word.contains('\0'));
            self.require(fits, format_args!("{at}.{field}"), "must be at most 64 items of 4096 bytes, without NUL");
        }
        for (path, variable) in self.items(format_args!("{at}.env"), &container.env, 32, |variable| &variable.name) {
            let printable = variable.name.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=');
            // Neither is quoted: a name with '=' in it is likely to hold the secret too.
            let rule = "must be 1 to 256 printable ASCII characters other than '='";
            self.require(printable && (1..=256).contains(&variable.name.len()), format_args!("{path}.name"), rule);
            let fits = variable.value.len() <= 32_768 && !variable.value.contains('\0');
            self.require(fits, format_args!("{path}.value"), "must be at most 32768 bytes, without NUL");
        }
        if let Some(probe) = &container.wakeup_probe {
            self.probe(&format!("{at}.wakeup_probe"), probe);
        }
        self.mounts(at, container, volumes);

        let changes = container.security_context.clone().and_then(|context| context.capabilities).unwrap_or_default();
        let path = format!("{at}.security_context.capabilities");
        for (path, added) in self.items(format_args!("{path}.add"), &changes.add, 64, |name| name) {
            let rule = format_args!("must be one of {}", GRANTABLE.join(", "));
            self.require_valid(GRANTABLE.contains(&added.as_str()), path, added, rule);
        }
        for (path, dropped) in self.items(format_args!("{path}.drop"), &changes.drop, 64, |name| name) {
            let plain = !dropped.is_empty() && dropped.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
            self.require_valid(
                plain && !dropped.starts_with("CAP_"),
                path,
                dropped,
                "must be ALL, or a name without CAP_",
            );
        }
        let limits = container.resources.and_then(|resources| resources.limits).unwrap_or_default();
        let sane = (0..=999_999).contains(&limits.cpu_millicores) && limits.memory_bytes >= 0;
        self.require(sane, format_args!("{at}.resources.limits"), "must not be negative, nor above 999999 millicores");
    }

    fn probe(&mut self, at: &str, probe: &WakeupProbe) {
        self.require(
            (1..=3600).contains(&probe.timeout_seconds),
            format_args!("{at}.timeout_seconds"),
            "must be 1 to 3600",
        );
        let Some(get) = self.note(super::required(&format!("{at}.http_get"), probe.http_get.as_ref())) else { return };
        self.require((1..=65_535).contains(&get.port), format_args!("{at}.http_get.port"), "must be 1 to 65535");
        let plain = get.path.chars().all(|c| c.is_ascii_graphic() && !"?#<>`".contains(c));
        let rule = "must be a URL path of at most 1024 characters that starts with '/', with no query or fragment";
        self.require_valid(
            plain && get.path.starts_with('/') && get.path.len() <= 1024,
            format_args!("{at}.http_get.path"),
            &get.path,
            rule,
        );
    }

    fn mounts(&mut self, at: &str, container: &Container, volumes: &[Volume]) {
        let mounts =
            self.items(format_args!("{at}.volume_mounts"), &container.volume_mounts, 32, |mount| &mount.mount_path);
        for (path, mount) in &mounts {
            let declared = volumes.iter().any(|volume| volume.name == mount.name);
            self.require_valid(
                declared,
                format_args!("{path}.name"),
                &mount.name,
                "must name one of the template's volumes",
            );

            let (target, path) = (&mount.mount_path, format!("{path}.mount_path"));
            let clean = target.strip_prefix('/').is_some_and(is_clean);
            let plain = target.len() <= 4096 && !target.contains(':');
            self.require_valid(
                clean && plain,
                &path,
                target,
                "must be a clean absolute path other than '/', without ':'",
            );
            let nested = mounts
                .iter()
                .any(|(_, other)| other.mount_path != *target && Path::new(target).starts_with(&other.mount_path));
            self.require_valid(!nested, &path, target, "must not lie within another mount");
        }
    }
}

#[cfg(test)]
mod tests {
    use loam_proto::v1::{EnvVar, HttpGetAction, ResourceRequirements, Resources, VolumeMount};

    use super::*;

    fn mount(path: &str) -> VolumeMount {
        VolumeMount { name: "data".into(), mount_path: path.into() }
    }

    fn sample() -> ActorTemplate {
        let probe = WakeupProbe { http_get: Some(HttpGetAction { path: String::new(), port: 80 }), timeout_seconds: 0 };
        let container = Container {
            name: "app".into(),
            image: format!("app@sha256:{}", "0".repeat(64)),
            wakeup_probe: Some(probe),
            volume_mounts: vec![mount("/data"), mount("/data2")],
            ..Default::default()
        };
        ActorTemplate {
            containers: vec![container],
            volumes: vec![Volume { name: "data".into(), durable_dir: Some(Default::default()), ..Default::default() }],
            resources: Some(ResourceRequirements { limits: Some(Resources { cpu_millicores: 1, memory_bytes: 1 }) }),
            ..Default::default()
        }
    }

    fn complaint(change: impl FnOnce(&mut Container)) -> String {
        let mut spec = sample();
        change(&mut spec.containers[0]);
        template(spec).unwrap_err().to_string()
    }

    #[test]
    fn defaults_are_written_in() {
        let spec = template(sample()).unwrap();
        let probe = spec.containers[0].wakeup_probe.clone().unwrap();
        assert_eq!((probe.timeout_seconds, probe.http_get.unwrap().path.as_str()), (30, "/"));
        assert_eq!(spec.snapshot_config.unwrap().preferred_fidelity(), SnapshotFidelity::Memory);
    }

    #[test]
    fn a_mount_path_must_be_clean_and_apart_from_the_others() {
        for path in ["", "/", "data", "/a/", "/a//b", "/a/../b", "/a:b", "/a\n", "/data", "/data/inner"] {
            let complaint = complaint(|container| container.volume_mounts.push(mount(path)));
            assert!(complaint.contains("actor_template.containers[0].volume_mounts[2]"), "{path:?}: {complaint}");
        }
    }

    #[test]
    fn a_complaint_names_its_field_and_quotes_no_secret() {
        assert_eq!(complaint(|container| container.name.clear()), "actor_template.containers[0].name: Required value");
        let variable = EnvVar { name: "KEY=secret".into(), value: "secret\0".into() };
        let complaint = complaint(|container| container.env.push(variable));
        assert!(
            complaint.contains("env[0].name") && complaint.contains("env[0].value") && !complaint.contains("secret")
        );
    }
}
