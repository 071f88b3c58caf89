//! The names that `loam image import` was given. The cluster knows only digests, so the client remembers them.

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use loam_proto::ImageRef;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

pub(crate) struct Imported(PathBuf);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// References, by name and tag.
    #[serde(default)]
    images: BTreeMap<String, String>,
}

/// As for docker, no tag means `latest`.
fn tagged(name: &str) -> String {
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if has_tag { name.into() } else { format!("{name}:latest") }
}

impl Imported {
    /// Named after the settings file, since one directory may hold those of several clusters.
    pub fn beside(settings: &Path) -> Self {
        Self(settings.with_extension("images.json"))
    }

    /// A file that cannot be read is an error: a registry might have another image of the same name.
    pub fn find(&self, name: &str) -> Result<Option<ImageRef>> {
        Ok(self.load()?.images.get(&tagged(name)).map(|reference| reference.parse()).transpose()?)
    }

    pub fn remember(&self, name: &str, image: &ImageRef) -> Result<()> {
        // Imports that run side by side must not drop each other's names.
        let lock = fs_err::File::create(self.0.with_extension("lock"))?;
        lock.file().lock()?;
        let mut stored = self.load()?;
        stored.images.insert(tagged(name), image.to_string());
        let fresh = self.0.with_extension("new");
        let mut file = fs_err::File::create(&fresh)?;
        writeln!(file, "{}", serde_json::to_string_pretty(&stored)?)?;
        file.sync_all()?;
        Ok(fs_err::rename(fresh, &self.0)?)
    }

    fn load(&self) -> Result<Stored> {
        let bytes = match fs_err::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Stored { format: FORMAT, images: BTreeMap::new() });
            }
            read => read?,
        };
        let damaged = || format!("{} is damaged; delete it, and import the images again", self.0.display());
        let value: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
        let format = value["format"].as_u64().with_context(damaged)?;
        ensure!(format <= FORMAT.into(), "{} has format {format}, which needs a newer Loam", self.0.display());
        serde_json::from_value(value).with_context(damaged)
    }
}

#[cfg(test)]
mod tests {
    use loam_proto::Digest;

    use super::*;

    fn image(byte: u8) -> ImageRef {
        ImageRef { repository: "loam.local/app".into(), digest: Digest([byte; 32]) }
    }

    #[test]
    fn a_name_means_its_last_import() {
        let dir = tempfile::tempdir().unwrap();
        let imported = Imported::beside(&dir.path().join("config.yaml"));
        assert_eq!(imported.find("app").unwrap(), None);
        for (name, byte) in [("app", 1), ("app:v2", 2), ("app:latest", 3)] {
            imported.remember(name, &image(byte)).unwrap();
        }
        assert_eq!(
            ["app", "app:v2", "app:v3"].map(|name| imported.find(name).unwrap()),
            [Some(image(3)), Some(image(2)), None]
        );
        assert_eq!(Imported::beside(&dir.path().join("other.yaml")).find("app").unwrap(), None);
    }

    #[test]
    fn imports_side_by_side_are_all_kept() {
        let dir = tempfile::tempdir().unwrap();
        let imported = &Imported::beside(&dir.path().join("config.yaml"));
        std::thread::scope(|threads| {
            for byte in 0..8 {
                threads.spawn(move || imported.remember(&format!("app:{byte}"), &image(byte)).unwrap());
            }
        });
        assert_eq!(imported.load().unwrap().images.len(), 8);
    }

    #[test]
    fn a_newer_file_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let (imported, newer) = (Imported::beside(&dir.path().join("config.yaml")), r#"{"format": 2, "images": []}"#);
        fs_err::write(&imported.0, newer).unwrap();
        assert!(imported.find("app").unwrap_err().to_string().contains("format 2"));
        assert!(imported.remember("app", &image(1)).is_err());
        assert_eq!(fs_err::read_to_string(&imported.0).unwrap(), newer);
    }
}
