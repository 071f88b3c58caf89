//! A link to each member on the roll, and the view that follows from what they say.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::select_ok;
use loam_identity::{Credentials, Role};
use loam_proto::{
    node::Peer,
    store::{self as pb, Standing, answer::Response, call::Request},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::{
    CallError, Envelope,
    link::{self, Link},
    witness::{LogEnds, Witness},
};
use crate::{MemberId, machine::SnapshotData, member::Cluster, raft::GroupId, view::View};

pub(crate) struct Peers {
    pub cluster: u64,
    /// `None` in a client.
    pub me: Option<MemberId>,
    pub view: watch::Sender<Arc<View>>,
    /// Ticks with the view, for those who do not need to read it.
    pub ticks: watch::Sender<()>,
    credentials: Credentials,
    /// Addresses that count for more than the roll's, which cannot change while nobody can be reached.
    configured: Vec<Peer>,
    links: RwLock<BTreeMap<MemberId, Connected>>,
    heard: Mutex<Heard>,
}

struct Connected {
    address: String,
    link: Arc<Link>,
    witness: Witness,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Heard {
    roll: pb::Roll,
    descriptions: BTreeMap<MemberId, pb::Description>,
    reachable: BTreeSet<MemberId>,
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.link.hang_up();
    }
}

impl Peers {
    pub fn new(credentials: Credentials, cluster: Cluster, me: Option<MemberId>, configured: Vec<Peer>) -> Arc<Self> {
        let (view, ticks, links, heard) = Default::default();
        let peers = Arc::new(Self { cluster: cluster.id, me, view, ticks, credentials, configured, links, heard });
        peers.change(|heard| heard.roll = cluster.roll);
        peers
    }

    /// The cluster of the first server to answer at any of `addresses`.
    pub async fn discover(credentials: &Credentials, addresses: &[String]) -> Result<Cluster, Status> {
        let dialers: Vec<_> = addresses.chunks(1).map(|address| credentials.dial_any(Role::Server, address)).collect();
        if dialers.is_empty() {
            return Err(Status::unavailable("no server is named"));
        }
        let (found, _) = select_ok(dialers.iter().map(|dialer| Box::pin(link::greet(dialer)))).await?;
        Ok(Cluster { id: found.cluster, roll: found.roll.unwrap_or_default() })
    }

    pub fn current(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Takes `roll` if it is newer than the one known.
    pub fn adopt(self: &Arc<Self>, roll: pb::Roll) {
        if roll.version > self.view.borrow().roll.version {
            self.change(|heard| heard.adopt(roll));
        }
    }

    /// Notes what `member` says of itself, or with `None` that it can no longer be heard.
    pub fn hear(self: &Arc<Self>, member: MemberId, description: Option<pb::Description>) {
        self.change(|heard| match description {
            Some(mut description) => {
                heard.adopt(description.roll.take().unwrap_or_default());
                heard.descriptions.insert(member, description);
                heard.reachable.insert(member);
            }
            None => drop(heard.reachable.remove(&member)),
        });
    }

    fn change(self: &Arc<Self>, change: impl FnOnce(&mut Heard)) {
        let heard = &mut *self.heard.lock();
        change(heard);
        self.relink(heard);
        let view = View::new(heard.roll.clone(), &heard.descriptions, heard.reachable.clone());
        if view != **self.view.borrow() {
            self.view.send_replace(view.into());
            self.ticks.send_replace(());
        }
    }

    fn relink(self: &Arc<Self>, heard: &mut Heard) {
        let serving = heard.roll.members.iter().filter(|member| member.standing() != Standing::Retired);
        let wanted: BTreeMap<_, _> = serving.map(|member| (member.id, self.whereabouts(member))).collect();
        let mut links = self.links.write();
        links.retain(|id, connected| wanted.get(id).is_some_and(|peer| peer.address == connected.address));
        heard.descriptions.retain(|id, _| wanted.contains_key(id));
        heard.reachable.retain(|id| links.contains_key(id) || Some(*id) == self.me);
        for (id, peer) in wanted.into_iter().filter(|&(id, _)| Some(id) != self.me) {
            links.entry(id).or_insert_with(|| self.connect(id, peer));
        }
    }

    pub fn whereabouts(&self, member: &pb::Member) -> Peer {
        let configured = self.configured.iter().find(|peer| peer.name == member.name).cloned();
        configured.unwrap_or_else(|| Peer { name: member.name.clone(), address: member.address.clone() })
    }

    fn connect(self: &Arc<Self>, to: MemberId, peer: Peer) -> Connected {
        let envelope = Envelope { cluster: self.cluster, to, from: self.me };
        let link = Arc::new(Link::new(envelope, self.credentials.dial(Role::Server, &peer)));
        let (running, peers) = (link.clone(), Arc::downgrade(self));
        let heard = move |description| {
            if let Some(peers) = peers.upgrade() {
                peers.hear(to, description);
            }
        };
        let task = tokio::spawn(async move { running.keep_connected(heard).await });
        Connected {
            address: peer.address,
            witness: Witness::new(link.clone()),
            link,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub async fn call(&self, member: MemberId, group: GroupId, request: Request) -> Result<Response, CallError> {
        let wait = self.links.read().get(&member).ok_or(CallError::NotSent)?.link.call(group, request)?;
        wait.await.map_err(|_| CallError::NoAnswer)
    }

    /// `None` if the member has not been answering.
    pub fn ask_log_ends(&self, member: MemberId) -> Option<LogEnds> {
        self.links.read().get(&member)?.witness.ask()
    }

    pub async fn export(&self, member: MemberId, start: &str) -> Result<Streaming<pb::SnapshotPart>, Status> {
        let peer = self.current().member(member).map(|member| self.whereabouts(member)).unwrap_or_default();
        let request = Envelope { cluster: self.cluster, to: member, from: None }
            .around(pb::ExportRequest { start: start.into() });
        Ok(link::client(&self.credentials.dial(Role::Server, &peer)).export(request).await?.into_inner())
    }

    pub async fn send_snapshot(
        &self,
        member: MemberId,
        vote: pb::Vote,
        data: SnapshotData,
    ) -> Result<pb::Vote, Status> {
        let link = self.links.read().get(&member).map(|connected| connected.link.clone());
        let link = link.filter(|_| self.view.borrow().reachable.contains(&member));
        link.ok_or_else(|| Status::unavailable("the member is not connected"))?.send_snapshot(vote, data).await
    }
}

impl Heard {
    fn adopt(&mut self, roll: pb::Roll) {
        if roll.version > self.roll.version {
            self.roll = roll;
        }
    }
}
