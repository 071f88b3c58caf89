use loam_proto::v1::{ActorTemplate, EgressPolicy};

use super::*;
use crate::output::Format;

const CLEAN: &str = "\
metadata: {atespace: demo, name: counter}
containers:
- name: counter
  image: app
  wakeupProbe:
    httpGet: {path: /readyz, port: 80}
  volumeMounts:
  - {name: data, mountPath: /data}
volumes:
- name: data
  durableDir: {}
resources:
  limits: {cpuMillicores: 500, memoryBytes: 268435456}
snapshotConfig:
  preferredFidelity: SNAPSHOT_FIDELITY_MEMORY
";

fn template(text: &str) -> ActorTemplate {
    parse(text).unwrap()
}

fn complaint(text: &str) -> String {
    parse_all::<ActorTemplate>(text).unwrap_err().to_string()
}

fn json() -> String {
    serde_json::to_string_pretty(&to_json(&template(CLEAN), false).unwrap()).unwrap()
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    let clean = template(CLEAN);
    assert_eq!(clean.resources.unwrap().limits.unwrap().memory_bytes, 256 << 20);
    for saved in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# A counter\n---\n{CLEAN}\n---\n# The end\n"),
        format!("%YAML 1.2\n---\n{}...\n", CLEAN.replace('\n', "  # note\n")),
        CLEAN.replace("volumeMounts", "volume_mounts").replace("mountPath", "mount_path"),
        CLEAN.replace("268435456", "\"268435456\"").replace("80", "'80'"),
        CLEAN.replace("268435456", "2.68435456e+08"),
        CLEAN.replace("SNAPSHOT_FIDELITY_MEMORY", "3"),
        CLEAN.replace("image: app", "image: app\n  args:\n  env: null"),
        json(),
        format!("// Exported\n{}", json().replacen('\n', "\n  // A counter\n", 1)),
        json().replace("  ", "\t").replace('\n', "\r\n"),
        json().replace([' ', '\n'], "").replace('/', "\\/"),
    ] {
        assert_eq!(template(&saved), clean, "{saved}");
    }
}

#[test]
fn utf_16_is_read_by_its_mark_and_other_encodings_are_refused() {
    let marked = format!("\u{feff}{CLEAN}");
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(text(&marked.encode_utf16().flat_map(order).collect_vec()[..]).unwrap(), CLEAN);
    }
    assert!(text(&b"a: b\nc: caf\xe9\n"[..]).unwrap_err().to_string().starts_with("line 2: this is not UTF-8"));
    assert!(text(std::io::repeat(b' ')).unwrap_err().to_string().contains("larger than 4 MiB"));
}

#[test]
fn several_documents_and_lists_give_every_message() {
    let json = json();
    for saved in [
        format!("{CLEAN}---\n{CLEAN}"),
        format!("---\n{CLEAN}---\n---\n\u{feff}{json}"),
        format!("{json}\n{json}\n"),
        format!("[{json}, {json}]"),
        format!("{{\"actorTemplates\": [{json}, {json}], \"nextPageToken\": \"\"}}"),
    ] {
        assert_eq!(parse_all::<ActorTemplate>(&saved).unwrap(), [template(CLEAN), template(CLEAN)], "{saved}");
    }
    let two = parse::<EgressPolicy>("rules: []\n---\nrules: []").unwrap_err();
    assert_eq!(two.to_string(), "it must hold one EgressPolicy, and holds 2");
    assert_eq!(complaint("# nothing\n---\n"), "it holds no ActorTemplate");
}

#[test]
fn text_stays_as_it_was_typed() {
    let read = template("containers: [{args: [1.10, 007, no, true, 1e3, 0x1F, 'null', !!str ~, \"\\ud83d\\ude00\"]}]");
    assert_eq!(read.containers[0].args, ["1.10", "007", "no", "true", "1e3", "0x1F", "null", "~", "😀"]);
}

#[test]
fn what_is_printed_reads_back() {
    let mut printed = template(CLEAN);
    let long = "word ".repeat(60);
    let awkward = [
        "", "~", "null", "no", "1.10", " a ", "a\nb\n", "a\n\n", " a\nb", "\r\n", "\x1b[2J", "a: #b", "!x", "<<", &long,
    ];
    printed.containers[0].args = awkward.map(String::from).into();
    printed.metadata.as_mut().unwrap().create_time = Some("2026-01-02T03:04:05.006Z".parse().unwrap());
    printed.volumes[0].name = "last\n\n".into();
    for format in [Format::Json, Format::Yaml] {
        let text = format.render(&to_json(&printed, false).unwrap()).unwrap();
        assert_eq!(template(&text), printed, "{text}");
        assert!(!text.contains('\x1b'), "{text}");
    }
}

#[test]
fn anchors_and_merges_are_written_out() {
    let read = template("containers:\n- &first {name: a, image: app, args: [x]}\n- {<<: *first, name: b}\n");
    assert_eq!(read.containers[1], v1::Container { name: "b".into(), ..read.containers[0].clone() });
}

#[test]
fn a_mistake_gets_its_line_and_the_way_out() {
    for (from, to, expected) in [
        (
            "volumeMounts",
            "volumeMount",
            r#"line 7: unknown field "volumeMount" in containers[0]; did you mean "volumeMounts"?"#,
        ),
        (
            "mountPath",
            "mount_pth",
            r#"line 8: unknown field "mount_pth" in containers[0].volumeMounts[0]; did you mean "mountPath"?"#,
        ),
        ("cpuMillicores", "cpu", r#"line 13: unknown field "cpu" in resources.limits; did you mean "cpuMillicores"?"#),
        (
            "httpGet",
            "exec",
            r#"line 6: unknown field "exec" in containers[0].wakeupProbe; its fields are httpGet, timeoutSeconds"#,
        ),
        (
            "metadata",
            "kind: ActorTemplate\nmetadata",
            "line 1: unknown field \"kind\"; a manifest is not a Kubernetes object",
        ),
        ("268435456", "256Mi", "line 13: resources.limits.memoryBytes must be a whole number, written without a unit"),
        ("80", "4294967376", "line 6: containers[0].wakeupProbe.httpGet.port is out of range"),
        ("SNAPSHOT_FIDELITY_MEMORY", "memory", "did you mean SNAPSHOT_FIDELITY_MEMORY?"),
        ("image: app", "command: /app", "line 4: containers[0].command must be a list"),
        ("image: app", "volume_mounts: []", "line 7: containers[0].volumeMounts is given twice"),
        ("snapshotConfig", "metadata", "line 14: metadata is given twice; is a `---` missing"),
        ("  image", "\timage", "line 4: YAML is indented with spaces"),
        ("- name: counter", "- name:\u{a0}counter", "line 3: replace the no-break space"),
        ("metadata", "```yaml\nmetadata", "line 1: remove the Markdown fence"),
    ] {
        let complaint = complaint(&CLEAN.replace(from, to));
        assert!(complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn a_mistake_among_several_documents_names_its_own() {
    let (misspelt, json) = (CLEAN.replace("image", "imag"), json().replace('\n', ""));
    assert!(complaint(&format!("{CLEAN}---\n{misspelt}")).starts_with("document 2, line 20: unknown field"));
    assert!(complaint(&format!("{misspelt}---\n{CLEAN}")).starts_with("document 1, line 4: unknown field"));
    assert!(complaint(&format!("{CLEAN}---\na: b: c")).starts_with("document 2, line 17: "));
    assert!(complaint(&format!("{json}\n{json}\n{{\"a\": 1}}")).starts_with("document 3, line 3: unknown field"));
}

#[test]
fn no_complaint_quotes_a_variable() {
    for env in [
        "[KEY=hunter2]",
        "{KEY: hunter2}",
        "hunter2",
        "[{name: KEY, valeu: hunter2}]",
        "[{name: KEY, value: a,hunter2}]",
        "[{name: KEY, value: [hunter2]}]",
        "[{name: KEY, value: {hunter2}}]",
        "[{name: KEY, value: hunter2, value: hunter2}]",
        "[{name: KEY, value: *hunter2}]",
        "[{name: KEY, value: !hunter2 }]",
        "[{name: KEY, value: @hunter2}]",
        "[{name: KEY, value: \"hunter2}]",
        "[{name: KEY, value: &v hunter2}]\n  wakeupProbe: {timeoutSeconds: *v}",
        "\n  - name: KEY\n    value: hunter2: x",
    ] {
        let complaint = complaint(&format!("containers:\n- env: {env}\n"));
        assert!(
            complaint.starts_with("line ") && !complaint.contains("hunter") && !complaint.contains('@'),
            "{complaint}"
        );
    }
}

#[test]
fn bombs_are_refused() {
    let level = |n: usize| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    let laughs = format!("- &a0 x\n{}", (0..20).map(level).join(""));
    let long = format!("- &a {}\n{}", "x".repeat(1 << 20), "- *a\n".repeat(100));
    for bomb in [laughs, long] {
        assert!(complaint(&bomb).contains("with its aliases written out"));
    }
    let chain = format!("- &a0 x\n{}", (0..100).map(|n| format!("- &a{} [*a{n}]\n", n + 1)).join(""));
    for deep in [chain, "- ".repeat(100_000), format!("{}{}", "[".repeat(100), "]".repeat(100))] {
        assert!(complaint(&deep).contains("levels deep"));
    }
    assert!(complaint(&"[".repeat(1 << 20)).starts_with("line 1: "));
    assert!(complaint("&a [*a]").contains("contains itself"));
}

const OLDER: &str = "\
containers:
- resources:
    limits: [{name: cpu, quantity: 250m}]
resources:
  limits:
  - {name: cpu, quantity: \"1\"}
  - {name: memory, quantity: 512Mi}
sandboxConfig: {sandboxClass: gvisor, configName: gvisor-default}
volumes:
- {name: disk, externalVolumeTemplate: {capacity: 1Gi, storageClassName: fast}}
";

#[test]
fn the_older_spelling_is_converted() {
    let present = template(
        "containers: [{resources: {limits: {cpuMillicores: 250}}}]\n\
         resources: {limits: {cpuMillicores: 1000, memoryBytes: 536870912}}\n\
         volumes: [{name: disk, external: {template: {capacityBytes: 1073741824, storageClassName: fast}}}]",
    );
    assert_eq!(template(OLDER), present);
    let snake = OLDER.replace("sandboxC", "sandbox_c").replace("externalVolumeTemplate", "external_volume_template");
    assert_eq!(template(&snake), present);
}

#[test]
fn a_mistake_in_the_older_spelling_gets_its_line() {
    for (from, to, expected) in [
        ("Class: gvisor", "Class: microvm", "line 8: Loam has only the sandbox class gvisor"),
        (
            "sandboxClass",
            "sandboxClas",
            r#"line 8: unknown field "sandboxClas" in sandboxConfig; did you mean "sandboxClass"?"#,
        ),
        ("512Mi", "512MB", "line 7: expected a Kubernetes quantity"),
        ("name: memory", "name: gpu", "line 7: a limit's name must be cpu or memory"),
        ("name: memory", "name: cpu", "line 7: resources.limits.cpuMillicores is given twice"),
        (", quantity: 512Mi", "", "line 7: a limit needs a quantity"),
    ] {
        let complaint = complaint(&OLDER.replace(from, to));
        assert!(complaint.starts_with(expected), "{complaint}");
    }
}
