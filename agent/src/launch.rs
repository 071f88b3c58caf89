//! Joins a template's container with its image, by the rules that Kubernetes uses.

use std::collections::{BTreeMap, BTreeSet};

use loam_proto::{node::SandboxSpec, v1::Container};

use crate::image::Image;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_CAPABILITIES: [&str; 3] = ["AUDIT_WRITE", "KILL", "NET_BIND_SERVICE"];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the image has no entrypoint, so the template must give a `command`")]
pub(crate) struct NoCommand;

pub(crate) fn spec(container: &Container, image: &Image) -> Result<SandboxSpec, NoCommand> {
    let process = &image.process;
    let argv = match (&container.command[..], &container.args[..]) {
        ([], []) => [&process.entrypoint[..], &process.arguments].concat(),
        ([], args) => [&process.entrypoint, args].concat(),
        (command, args) => [command, args].concat(),
    };
    if argv.is_empty() {
        return Err(NoCommand);
    }

    let mut env = BTreeMap::from([("PATH", DEFAULT_PATH), ("HOME", &process.user.home)]);
    env.extend(process.env.iter().filter_map(|pair| pair.split_once('=')));
    env.extend(container.env.iter().map(|variable| (variable.name.as_str(), variable.value.as_str())));

    let changes = container.security_context.clone().and_then(|context| context.capabilities).unwrap_or_default();
    let kept = DEFAULT_CAPABILITIES.into_iter().filter(|name| !changes.drop.iter().any(|d| d == name || d == "ALL"));
    let capabilities: BTreeSet<_> = kept.map(String::from).chain(changes.add.iter().cloned()).collect();

    Ok(SandboxSpec {
        root: image.root.to_string_lossy().into_owned(),
        argv,
        env: env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        cwd: process.cwd.clone(),
        uid: process.user.uid,
        gid: process.user.gid,
        groups: process.user.groups.clone(),
        capabilities: capabilities.into_iter().collect(),
        mounts: container.volume_mounts.clone(),
    })
}

#[cfg(test)]
mod tests {
    use loam_proto::v1::{Capabilities, EnvVar, SecurityContext};

    use super::*;
    use crate::image::Process;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    fn image(entrypoint: &str, arguments: &str) -> Image {
        let (entrypoint, arguments, env) = (words(entrypoint), words(arguments), words("A=image B=image"));
        Image { root: "/root.erofs".into(), process: Process { entrypoint, arguments, env, ..Default::default() } }
    }

    #[test]
    fn a_command_drops_the_images_arguments_too() {
        let argv = |command, args, image| {
            let container = Container { command: words(command), args: words(args), ..Default::default() };
            spec(&container, &image).map(|spec| spec.argv.join(" "))
        };
        assert_eq!(argv("", "", image("entry", "cmd")).unwrap(), "entry cmd");
        assert_eq!(argv("", "arg", image("entry", "cmd")).unwrap(), "entry arg");
        assert_eq!(argv("run", "", image("entry", "cmd")).unwrap(), "run");
        assert_eq!(argv("", "", image("", "")), Err(NoCommand));
    }

    #[test]
    fn the_template_has_the_last_word_on_variables_and_capabilities() {
        let capabilities = Some(Capabilities { add: words("CHOWN"), drop: words("ALL") });
        let container = Container {
            env: vec![EnvVar { name: "B".into(), value: "$(A)".into() }],
            security_context: Some(SecurityContext { capabilities }),
            ..Default::default()
        };
        let spec = spec(&container, &image("entry", "")).unwrap();
        assert_eq!(spec.env[..2], ["A=image", "B=$(A)"]);
        assert_eq!(spec.capabilities, ["CHOWN"]);
    }
}
