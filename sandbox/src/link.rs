//! A sandbox's only wire: a veth pair that ends in a network namespace of its own.
//!
//! That namespace has no name, no process and no other device. The only sockets in it are those that the worker opens
//! here, so the sandbox can reach nothing else, and every actor can have the same address.

use std::{
    io::{self, Write},
    net::{Ipv4Addr, SocketAddrV4},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::{Command, Stdio},
    sync::Arc,
};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::oneshot,
};

use crate::{Tool, tool::stdout_of};

pub(crate) const DEVICE: &str = "eth0";
pub(crate) const ACTOR_IP: Ipv4Addr = Ipv4Addr::new(169, 254, 17, 2);
pub(crate) const WORKER_IP: Ipv4Addr = Ipv4Addr::new(169, 254, 17, 1);
pub(crate) const PREFIX_LEN: u8 = 30;
pub(crate) const ACTOR_MAC: &str = "02:00:00:00:00:02";
const WORKER_MAC: &str = "02:00:00:00:00:01";

/// The worker's end.
#[derive(Clone)]
pub struct Link {
    namespace: Arc<OwnedFd>,
    home: Arc<OwnedFd>,
}

/// The sandbox's end: a namespace that [`Link::create`] has just made, and that holds one device.
pub struct FarEnd(OwnedFd);

impl Link {
    pub async fn create() -> io::Result<(Self, FarEnd)> {
        on_own_thread(|| {
            let home = current_namespace()?;
            let far = enter_new_namespace()?;
            let near = enter_new_namespace()?;
            ip(&format!(
                "link add link0 address {WORKER_MAC} type veth peer {DEVICE} address {ACTOR_MAC} netns {}\n\
                 address add {WORKER_IP}/{PREFIX_LEN} dev link0\n\
                 link set link0 up\n\
                 neighbour add {ACTOR_IP} lladdr {ACTOR_MAC} dev link0 nud permanent\n",
                descriptor_path(far.as_fd()),
            ))?;
            Ok((Self { namespace: near.into(), home: home.into() }, FarEnd(far)))
        })
        .await
    }

    /// Connects to a port of the actor.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        // A socket stays in the namespace where it was made. Nothing else runs on this thread until it is home again.
        enter(self.namespace.as_fd())?;
        let socket = TcpSocket::new_v4();
        if enter(self.home.as_fd()).is_err() {
            // This thread's next connection, for anyone, would lead into the sandbox.
            std::process::abort();
        }
        let stream = socket?.connect(SocketAddrV4::new(ACTOR_IP, port).into()).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl FarEnd {
    /// Runs `work` on a thread that is inside the namespace.
    pub(crate) async fn inside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let namespace = self.0.try_clone()?;
        on_own_thread(move || enter(namespace.as_fd()).and_then(|()| work())).await
    }

    pub(crate) fn path(&self) -> String {
        descriptor_path(self.0.as_fd())
    }
}

/// A path by which other programs can open what this process has open.
pub(crate) fn descriptor_path(descriptor: BorrowedFd<'_>) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&descriptor))
}

/// Runs `ip` commands in this thread's namespace.
pub(crate) fn ip(commands: &str) -> io::Result<()> {
    let (input, mut writer) = io::pipe()?;
    writer.write_all(commands.as_bytes())?;
    drop(writer);
    let output = Command::new(Tool::IP.program).args(["-batch", "-"]).stdin(input).stdout(Stdio::null()).output();
    stdout_of("ip", output).map(drop)
}

/// Namespaces belong to threads, so work that changes them gets one that no pool will use again.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let (done, outcome) = oneshot::channel();
    std::thread::Builder::new().name("netns".into()).spawn(move || done.send(work()).is_ok())?;
    outcome.await.map_err(io::Error::other)?
}

fn enter(namespace: BorrowedFd<'_>) -> io::Result<()> {
    Ok(move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?)
}

fn current_namespace() -> io::Result<OwnedFd> {
    Ok(fs_err::File::open("/proc/thread-self/ns/net")?.into_file().into())
}

fn enter_new_namespace() -> io::Result<OwnedFd> {
    #[allow(unsafe_code)]
    // SAFETY: only unsharing the descriptor table can break Rust's guarantees, and this does not.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    // These files belong to the namespace of the thread that opens them.
    fs_err::write("/proc/sys/net/ipv4/ip_forward", "0")?;
    if std::fs::exists("/proc/sys/net/ipv6")? {
        fs_err::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")?;
    }
    current_namespace()
}
