//! The user's credentials for a registry, as `docker login` leaves them in `config.json`.

use std::{env, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::{Reference, secrets::RegistryAuth};
use serde_json::Value;

pub(super) fn credentials(image: &Reference) -> Result<RegistryAuth> {
    let dir = env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let Some(dir) = dir.or_else(|| Some(env::home_dir()?.join(".docker"))) else { return Ok(RegistryAuth::Anonymous) };
    let file = dir.join("config.json");
    let text = match fs_err::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RegistryAuth::Anonymous),
        read => read?,
    };
    find(&text, &[image.registry(), image.resolve_registry()])
        .with_context(|| format!("{} cannot be read", file.display()))
}

fn find(config: &str, hosts: &[&str]) -> Result<RegistryAuth> {
    // Not into a struct, whose errors would quote a password.
    let config: Value = serde_json::from_str(config.trim_start_matches('\u{feff}'))?;
    let host = |key: &str| key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().map(str::to_owned);
    let mut entries = config["auths"].as_object().into_iter().flatten();
    let Some((_, entry)) = entries.find(|(key, _)| host(key).is_some_and(|host| hosts.contains(&&*host))) else {
        return Ok(RegistryAuth::Anonymous);
    };
    let text = |field: &str| entry[field].as_str().filter(|text| !text.is_empty());
    Ok(match (text("auth"), text("username"), text("password")) {
        (Some(encoded), ..) => {
            let pair = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
            let (user, password) = pair.context("the registry's `auth` is not USER:PASSWORD in base64")?;
            RegistryAuth::Basic(user.into(), password.into())
        }
        (None, Some(user), Some(password)) => RegistryAuth::Basic(user.into(), password.into()),
        _ => RegistryAuth::Anonymous,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_their_own_registry() {
        let config = r#"{"auths": {
            "https://a.test/v1/": {"auth": "YW5uOmE6Yg=="},
            "b.test:5000": {"username": "bob", "password": "c"},
            "c.test": {},
            "d.test": {"auth": "hunter2"}
        }}"#;
        assert_eq!(find(config, &["a.test"]).unwrap(), RegistryAuth::Basic("ann".into(), "a:b".into()));
        assert_eq!(find(config, &["b.test:5000"]).unwrap(), RegistryAuth::Basic("bob".into(), "c".into()));
        for host in ["b.test", "a.test.other.test", "c.test"] {
            assert_eq!(find(config, &[host]).unwrap(), RegistryAuth::Anonymous, "{host}");
        }
        assert!(!format!("{:#}", find(config, &["d.test"]).unwrap_err()).contains("hunter2"));
    }
}
