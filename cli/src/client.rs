//! A user's connections to a cluster.

mod bearer;

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http2::SendRequest};
use loam_agent::image::{self, Blob};
use loam_identity::{Credentials, Dialer, Role, read_roots};
use loam_proto::{
    IMPORTED_HOST, ImageRef, MAX_MESSAGE_BYTES, Ref, chain,
    loam::{ClusterStatus, GetClusterStatusRequest, ImportBlobRequest, loam_client::LoamClient},
    v1::{self, control_client::ControlClient},
};
use loam_statestore::Store;
use tokio::sync::Mutex;
use tokio_util::io::ReaderStream;
use tonic::{Status, body::Body, service::interceptor::InterceptedService};

use self::bearer::Bearer;
use crate::{progress::Progress, settings::Settings};

type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

const BLOB_CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    pub(crate) settings: Arc<Settings>,
    /// `None` for a user with a token.
    credentials: Option<Credentials>,
    router: Dialer,
    router_connection: Arc<Mutex<Option<SendRequest<Body>>>>,
}

/// Says what a call was for when it fails, in the words of Substrate's command line.
pub(crate) trait Call<T> {
    fn to(self, purpose: &str) -> Result<T>;
}

impl<T> Call<T> for Result<tonic::Response<T>, Status> {
    fn to(self, purpose: &str) -> Result<T> {
        tracing::debug!("{purpose}: {:?}", self.as_ref().map_or_else(Status::code, |_| tonic::Code::Ok));
        self.map(tonic::Response::into_inner).map_err(|status| {
            let unreached = std::error::Error::source(&status).is_some();
            let hint = match unreached {
                true if chain(&status).contains("UnknownIssuer") => {
                    "; the cluster has another CA, so ask an owner for new credentials"
                }
                true => "; is the cluster running? `loam doctor` can tell",
                false => "",
            };
            anyhow!("failed to {purpose}: rpc error: code = {:?} desc = {}{hint}", status.code(), chain(&status))
        })
    }
}

/// Every item of a list, from a function that gets one page and the next one's token.
pub(crate) async fn all_pages<T>(
    page: impl AsyncFn(Option<v1::ListOptions>) -> Result<(Vec<T>, String)>,
) -> Result<Vec<T>> {
    let (mut items, mut page_token) = page(None).await?;
    while !page_token.is_empty() {
        let (more, next) = page(Some(v1::ListOptions { page_size: 0, page_token })).await?;
        items.extend(more);
        page_token = next;
    }
    Ok(items)
}

impl Client {
    /// Nothing connects until it is used.
    pub fn load(settings: &Path) -> Result<Self> {
        Self::new(Settings::load(settings)?)
    }

    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let bearer = Bearer::read(settings.token_file.as_deref())?;
        let credentials =
            settings.token_file.is_none().then(|| anyhow::Ok(settings.credential_files()?.load()?)).transpose()?;
        if let Some(certificate) = credentials.as_ref().map(Credentials::certificate) {
            let (id, ended) = (certificate.id, humantime::format_rfc3339_seconds(certificate.expires));
            ensure!(
                certificate.expires > SystemTime::now(),
                "the certificate of {id} expired at {ended}; an owner can make another with `loam admin issue-user`"
            );
        }
        let dial = |role, addresses: &[String]| match &credentials {
            Some(credentials) => Ok(credentials.dial_any(role, addresses)),
            None => read_roots(&settings.ca_file).map(|roots| Dialer::anonymous(roots, role, addresses)),
        };
        Ok(Self {
            channel: InterceptedService::new(dial(Role::Server, &settings.api)?.channel(), bearer),
            router: dial(Role::Router, settings.router.as_slice())?,
            router_connection: Arc::default(),
            settings: settings.into(),
            credentials,
        })
    }

    pub(crate) fn credentials(&self) -> Result<&Credentials> {
        self.credentials.as_ref().context("this needs a client certificate, and a token will not do")
    }

    /// For a command that runs long.
    pub(crate) fn keep_certificate_fresh(&self) {
        if let Some(credentials) = self.credentials.clone() {
            let settings = self.settings.clone();
            tokio::spawn(async move { credentials.keep_fresh(&settings.api).await });
        }
    }

    /// So a user who runs a command now and then never needs a new certificate.
    pub(crate) async fn renew_if_due(&self) {
        if let Some(credentials) = self.credentials.as_ref().filter(|credentials| credentials.is_due()) {
            // The command itself will say if the cluster is out of reach, and the next tries again.
            let _ = tokio::time::timeout(Duration::from_secs(2), credentials.renew(&self.settings.api)).await;
        }
    }

    pub fn loam(&self) -> LoamClient<Channel> {
        LoamClient::new(self.channel.clone())
    }

    pub fn control(&self) -> ControlClient<Channel> {
        ControlClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// The state store itself, for looking after the cluster.
    pub async fn store(&self) -> Result<Store> {
        // This names a caller's lack of rights, where the store's client would only keep trying.
        self.status().await?;
        Store::connect(self.credentials()?, &self.settings.api)
            .await
            .context("cannot use the state store, which is for global owners")
    }

    pub async fn status(&self) -> Result<ClusterStatus> {
        self.loam().get_cluster_status(GetClusterStatusRequest {}).await.to("get cluster status")
    }

    pub async fn workers(&self) -> Result<Vec<v1::Worker>> {
        all_pages(async |options| {
            let page = self.control().list_workers(v1::ListWorkersRequest { options }).await.to("list workers")?;
            Ok((page.workers, page.next_page_token))
        })
        .await
    }

    pub async fn create_atespace(&self, name: &str) -> Result<v1::Atespace> {
        let metadata = Some(v1::ResourceMetadata { name: name.into(), ..Default::default() });
        let request = v1::CreateAtespaceRequest { atespace: Some(v1::Atespace { metadata }) };
        self.control().create_atespace(request).await.to("create atespace")
    }

    pub async fn create_template(&self, template: v1::ActorTemplate) -> Result<v1::ActorTemplate> {
        let request = v1::CreateActorTemplateRequest { actor_template: Some(template) };
        self.control().create_actor_template(request).await.to("create actor template")
    }

    pub async fn template(&self, name: &Ref) -> Result<v1::ActorTemplate> {
        let request = v1::GetActorTemplateRequest { actor_template: Some(name.into()) };
        self.control().get_actor_template(request).await.to("get actor template")
    }

    /// Returns the template once its golden snapshot is made, or at once if it is to have none.
    pub async fn wait_for_golden(&self, mut template: v1::ActorTemplate) -> Result<v1::ActorTemplate> {
        let metadata = template.metadata.clone().unwrap_or_default();
        let name = Ref { atespace: metadata.atespace.parse()?, name: metadata.name.parse()? };
        while has_golden(&template) {
            match template.status.clone().and_then(|status| status.golden_snapshot_status) {
                Some(golden) if golden.golden_tag.is_some() => break,
                Some(golden) => bail!(
                    "template {name} has no golden snapshot; delete it, and create it again without this fault: {}",
                    golden.error_message
                ),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
            template = self.template(&name).await?;
        }
        Ok(template)
    }

    pub async fn create_actor(&self, name: &Ref, template: &Ref, selector: Option<v1::Selector>) -> Result<v1::Actor> {
        let v1::ObjectRef { atespace, name } = name.into();
        let actor = v1::Actor {
            metadata: Some(v1::ResourceMetadata { atespace, name, ..Default::default() }),
            actor_template: Some(template.into()),
            worker_selector: selector,
            ..Default::default()
        };
        self.control().create_actor(v1::CreateActorRequest { actor: Some(actor) }).await.to("create actor")
    }

    pub async fn actor(&self, name: &Ref) -> Result<v1::Actor> {
        self.control().get_actor(v1::GetActorRequest { actor: Some(name.into()) }).await.to("get actor")
    }

    pub async fn suspend(&self, name: &Ref) -> Result<v1::Actor> {
        let request = v1::SuspendActorRequest { actor: Some(name.into()), options: None };
        Ok(self.control().suspend_actor(request).await.to("suspend actor")?.actor.unwrap_or_default())
    }

    pub async fn import_image(&self, name: &str, source: &Path) -> Result<ImageRef> {
        self.import_image_showing(name, source, "", &Progress::new("")).await
    }

    pub(crate) async fn import_image_showing(
        &self,
        name: &str,
        source: &Path,
        atespace: &str,
        progress: &Progress,
    ) -> Result<ImageRef> {
        let path = source.to_owned();
        let packed = tokio::task::spawn_blocking(move || image::pack(&path)).await?;
        let packed = packed.with_context(|| format!("cannot import {}", source.display()))?;
        let blobs = packed.parts.iter().chain([&packed.manifest]);
        progress.count_bytes(blobs.clone().flat_map(|blob| blob.file.metadata()).map(|file| file.len()).sum());
        for blob in blobs {
            self.import_blob(blob, atespace, progress.clone()).await?;
        }
        Ok(ImageRef { repository: format!("{IMPORTED_HOST}/{name}"), digest: packed.manifest.digest })
    }

    async fn import_blob(&self, blob: &Blob, atespace: &str, progress: Progress) -> Result<()> {
        let first =
            ImportBlobRequest { digest: blob.digest.to_string(), atespace: atespace.into(), ..Default::default() };
        let chunks = ReaderStream::with_capacity(fs_err::tokio::File::open(&blob.file).await?, BLOB_CHUNK_BYTES);
        let chunks = chunks.inspect_ok(move |data| progress.advance(data.len()));
        // A read that fails ends the stream, and the server then finds that the digest does not match.
        let rest =
            chunks.map_ok(|data| ImportBlobRequest { data, ..Default::default() }).filter_map(async |read| read.ok());
        let messages = futures::stream::iter([first]).chain(rest);
        self.loam().import_blob(messages).await.to("import image").map(drop)
    }

    /// The connection to the router, made anew if it has closed.
    pub async fn router(&self) -> io::Result<SendRequest<Body>> {
        self.credentials().map_err(io::Error::other)?;
        self.settings.router.as_ref().ok_or_else(|| io::Error::other("the settings name no router"))?;
        let mut kept = self.router_connection.lock().await;
        match &*kept {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(kept.insert(self.router.http2().await?).clone()),
        }
    }

    /// Sends `request` to the router as this user.
    pub async fn send(&self, request: Request<Body>) -> io::Result<Response<Incoming>> {
        let (mut head, body) = request.into_parts();
        loam_router::readdress(&mut head);
        self.router().await?.send_request(Request::from_parts(head, body)).await.map_err(io::Error::other)
    }
}

pub(crate) fn has_golden(template: &v1::ActorTemplate) -> bool {
    let config = template.snapshot_config.as_ref().and_then(|config| config.golden_snapshot_config);
    config.unwrap_or_default().mode() != v1::GoldenSnapshotMode::Disabled
}
