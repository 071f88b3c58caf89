//! A sandbox's spec as an OCI bundle.

use std::{fs::Permissions, io, os::unix::fs::PermissionsExt, path::Path};

use loam_proto::node::SandboxSpec;
use serde_json::{Value, json};

pub(super) fn write_bundle(dir: &Path, volumes: &Path, spec: &SandboxSpec) -> io::Result<()> {
    fs_err::create_dir(dir.join("rootfs"))?;
    fs_err::create_dir(volumes)?;
    for mount in &spec.mounts {
        let volume = volumes.join(&mount.name);
        fs_err::create_dir_all(&volume)?;
        fs_err::set_permissions(volume, Permissions::from_mode(0o777))?;
    }
    fs_err::write(dir.join("config.json"), config(volumes, spec).to_string())
}

fn config(volumes: &Path, spec: &SandboxSpec) -> Value {
    let bounding: Vec<_> = spec.capabilities.iter().map(|name| format!("CAP_{name}")).collect();
    let held = if spec.uid == 0 { &bounding[..] } else { &[] };
    let volumes = spec.mounts.iter().map(|mount| {
        let source = volumes.join(&mount.name);
        json!({"destination": mount.mount_path, "type": "bind", "source": source, "options": ["rbind", "rw"]})
    });
    let proc = json!({"destination": "/proc", "type": "proc", "source": "proc"});
    let shm = json!({"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["mode=1777"]});
    let mounts: Vec<_> = [proc, shm].into_iter().chain(volumes).collect();
    json!({
        "ociVersion": "1.0.2",
        "hostname": "actor",
        "annotations": {
            // A restore finds its container, and that container's mounts, by this name.
            "io.kubernetes.cri.container-name": "actor",
            // The sandbox maps the image itself, and needs no gofer to read it.
            "dev.gvisor.spec.rootfs.source": spec.root,
            "dev.gvisor.spec.rootfs.type": "erofs",
            "dev.gvisor.spec.rootfs.overlay": "memory",
        },
        "root": {"path": "rootfs", "readonly": false},
        "process": {
            "args": spec.argv,
            "env": spec.env,
            "cwd": spec.cwd,
            "user": {"uid": spec.uid, "gid": spec.gid, "additionalGids": spec.groups},
            "capabilities": {"bounding": bounding, "effective": held, "permitted": held},
        },
        "mounts": mounts,
        "linux": {"namespaces": [
            {"type": "pid"}, {"type": "ipc"}, {"type": "uts"}, {"type": "mount"},
            // The cell's first process is at the far end of the link.
            {"type": "network", "path": "/proc/1/ns/net"},
        ]},
    })
}
