//! Turns the image tags in templates into digests, which are all that a server accepts.

mod imported;
mod login;
mod registry;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use loam_proto::{IMPORTED_HOST, ImageRef, v1};

pub(crate) use self::imported::Imported;
use crate::{output::note, progress::Progress};

/// Each tag is looked up once, so templates that name the same one get the same image.
pub(crate) async fn pin(templates: &mut [v1::ActorTemplate], imported: &Imported) -> Result<()> {
    let mut pinned = HashMap::<String, String>::new();
    for (field, image) in templates.iter_mut().flat_map(tags) {
        if !pinned.contains_key(image) {
            let found = resolve(image, imported).await;
            let found = found.with_context(|| format!("cannot find the image {image:?} of {field}"))?;
            note(&format!("Image {image} is {found}"));
            pinned.insert(image.clone(), found.to_string());
        }
        *image = pinned[image].clone();
    }
    Ok(())
}

/// The images that have no digest, each with its field. An empty one is for the server to refuse.
fn tags(template: &mut v1::ActorTemplate) -> impl Iterator<Item = (String, &mut String)> {
    let containers = template.containers.iter_mut().enumerate();
    let containers = containers.map(|(index, container)| (format!("containers[{index}].image"), &mut container.image));
    let volumes = template.volumes.iter_mut().enumerate().filter_map(|(index, volume)| {
        Some((format!("volumes[{index}].image.reference"), &mut volume.image.as_mut()?.reference))
    });
    containers.chain(volumes).filter(|(_, image)| !image.is_empty() && !image.contains('@'))
}

async fn resolve(image: &str, imported: &Imported) -> Result<ImageRef> {
    const ADVICE: &str = "`loam image import` was not given that name here";
    let local = image.strip_prefix(IMPORTED_HOST).and_then(|rest| rest.strip_prefix('/'));
    if let Some(found) = imported.find(local.unwrap_or(image))? {
        return Ok(found);
    }
    ensure!(local.is_none(), "{ADVICE}; import it, or write the reference that the import printed");
    let digest = Progress::new(format!("Asking the registry for {image:?}")).during(registry::digest(image)).await;
    Ok(ImageRef { repository: image.into(), digest: digest.map_err(|error| anyhow::anyhow!("{ADVICE}, and {error}"))? })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn containers_and_image_volumes_without_a_digest_are_looked_up() {
        let mut template: v1::ActorTemplate = crate::manifest::parse(
            "containers: [{image: 'a@sha256:00'}, {image: 'b:1'}, {}]\nvolumes: [{durableDir: {}}, {image: {reference: c}}]",
        )
        .unwrap();
        let found = tags(&mut template).map(|(field, image)| format!("{field}={image}")).collect_vec();
        assert_eq!(found, ["containers[1].image=b:1", "volumes[1].image.reference=c"]);
    }
}
