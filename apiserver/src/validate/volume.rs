//! A template's volumes.

use std::path::Path;

use loam_proto::{
    ImageRef, is_dns_subdomain,
    v1::{ActorMetadataField, ExternalVolumeSource, SystemInfoVolumeSource, Volume},
};

use super::{Violations, known, name, required};

impl Violations {
    pub(super) fn volume(&mut self, at: &str, volume: &Volume) {
        let Volume { name: own, durable_dir, external, system_info, image } = volume;
        self.note(name(format_args!("{at}.name"), own));
        let sources = [durable_dir.is_some(), external.is_some(), system_info.is_some(), image.is_some()];
        let rule = "must have exactly one of durable_dir, external, system_info and image";
        self.require(sources.into_iter().filter(|&set| set).count() == 1, at, rule);
        image.iter().for_each(|image| self.image(&format!("{at}.image.reference"), &image.reference));
        external.iter().for_each(|external| self.external(&format!("{at}.external.template"), external));
        system_info.iter().for_each(|info| self.system_info(&format!("{at}.system_info.data_sources"), info));
    }

    pub(super) fn image(&mut self, at: &str, image: &str) {
        self.require(image.len() <= 512, at, "Too long: at most 512");
        self.note(image.parse::<ImageRef>().map_err(|rule| Self::invalid(at, image, rule)));
    }

    fn external(&mut self, at: &str, source: &ExternalVolumeSource) {
        let Some(template) = self.note(required(at, source.template.as_ref())) else { return };
        self.require(template.capacity_bytes > 0, format_args!("{at}.capacity_bytes"), "must be above 0");
        let class = &template.storage_class_name;
        self.require_valid(
            is_dns_subdomain(class),
            format_args!("{at}.storage_class_name"),
            class,
            "must be a DNS subdomain",
        );
    }

    fn system_info(&mut self, at: &str, info: &SystemInfoVolumeSource) {
        let (mut files, mut has_metadata) = (Vec::new(), false);
        for (path, source) in self.listed(at, &info.data_sources, 8) {
            let one = source.actor_metadata.is_some() != source.trust_bundle.is_some();
            self.require(one, &path, "must have exactly one of actor_metadata and trust_bundle");
            if let Some(metadata) = &source.actor_metadata {
                let path = format!("{path}.actor_metadata");
                self.require(
                    !std::mem::replace(&mut has_metadata, true),
                    &path,
                    "Forbidden: at most one source may have it",
                );
                for (path, item) in self.some_items(format_args!("{path}.items"), &metadata.items, 3, |item| item.field)
                {
                    let field = self.note(known(&format!("{path}.field"), item.field));
                    self.require(
                        field != Some(ActorMetadataField::Unspecified),
                        format_args!("{path}.field"),
                        "Required value",
                    );
                    files.push((format!("{path}.path"), &item.path));
                }
            }
            if let Some(bundle) = &source.trust_bundle {
                for (path, name) in
                    self.some_items(format_args!("{path}.trust_bundle.names"), &bundle.names, 8, |name| name)
                {
                    self.require_valid(is_dns_subdomain(name), path, name, "must be a DNS subdomain");
                }
                files.push((format!("{path}.trust_bundle.path"), &bundle.path));
            }
        }
        for (index, (path, file)) in files.iter().enumerate() {
            let short = file.len() <= 255 && file.split('/').count() <= 16;
            let rule = "must be a clean relative path of at most 255 characters and 16 segments";
            self.require_valid(is_clean(file) && short, path, file, rule);
            let clashes = |(_, other): &(String, &String)| {
                Path::new(file).starts_with(other) || Path::new(other).starts_with(file)
            };
            self.require(!files[..index].iter().any(clashes), path, "Duplicate value");
        }
    }
}

pub(super) fn is_clean(relative: &str) -> bool {
    !relative.contains(char::is_control) && relative.split('/').all(|part| !["", ".", ".."].contains(&part))
}
