//! All that is particular to the runsc in Debian 12's backports and in Debian 13.
//!
//! On recent kernels that version takes every network namespace for the host's, and refuses `--network=sandbox`. So it
//! runs with no network, and is handed its link over the sandbox's control socket. The same socket then starts and
//! saves it, which also spares a process for each call. This interface changes between versions of runsc.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    path::Path,
    process::ExitStatus,
};

use fs_err::File;
use futures::{FutureExt, future::BoxFuture};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sockopt,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, Interest},
    net::UnixStream,
};

use super::{Cell, Control};
use crate::link::{ACTOR_IP, DEVICE, FarEnd, PREFIX_LEN, ip};

pub(super) const VERSION: &str = "0.0~20240729.0";

/// In the order in which the sandbox wants them.
const IMAGE_FILES: [&str; 3] = ["checkpoint.img", "pages_meta.img", "pages.img"];

pub struct Backport;

#[tonic::async_trait]
impl Control for Backport {
    fn flags(&self) -> &'static [&'static str] {
        &["--network=none"]
    }

    /// runsc checks nothing here. The link is the actor's own because a [`FarEnd`] can only be a new namespace.
    async fn attach(&self, cell: &Cell, id: &str, end: &FarEnd) -> io::Result<()> {
        // The device gets no address, or the host's kernel would answer for the actor.
        let socket =
            end.inside(|| ip(&format!("link set {DEVICE} arp off up\n")).and_then(|()| packet_socket())).await?;
        // Go writes bytes in base64: these are 255.0.0.0, 255.255.255.252 and the actor's MAC address.
        let (loopback_mask, link_mask, mac) = ("/wAAAA==", "/////A==", "AgAAAAAC");
        let network = json!({
            "LoopbackLinks": [{
                "Name": "lo",
                "Addresses": [{"Address": "127.0.0.1", "PrefixLen": 8}],
                "Routes": [{"Destination": {"IP": "127.0.0.0", "Mask": loopback_mask}}],
            }],
            "FDBasedLinks": [{
                "Name": DEVICE, "MTU": 1500, "LinkAddress": mac, "NumChannels": 1,
                "GSOMaxSize": 65536, "RXChecksumOffload": true,
                "Addresses": [{"Address": ACTOR_IP, "PrefixLen": PREFIX_LEN}],
                "Routes": [{"Destination": {"IP": "169.254.17.0", "Mask": link_mask}}],
            }],
            // An open connection must not fail a checkpoint.
            "DisconnectOk": true,
        });
        call(cell.control_socket(id), "Network.CreateLinksAndRoutes", network, &[socket.as_fd()]).await.map(drop)
    }

    async fn boot(&self, cell: &Cell, id: &str) -> io::Result<()> {
        manage(cell, id, "StartRoot", id.into(), &[]).await
    }

    async fn restore(&self, cell: &Cell, id: &str, dir: &Path) -> io::Result<()> {
        let files = IMAGE_FILES.iter().map(|name| File::open(dir.join(name))).collect::<io::Result<Vec<_>>>()?;
        manage(cell, id, "Restore", json!({"HavePagesFile": true}), &files).await
    }

    async fn pause(&self, cell: &Cell, id: &str) -> io::Result<()> {
        manage(cell, id, "Pause", Value::Null, &[]).await
    }

    async fn resume(&self, cell: &Cell, id: &str) -> io::Result<()> {
        manage(cell, id, "Resume", Value::Null, &[]).await
    }

    async fn checkpoint(&self, cell: &Cell, id: &str, dir: &Path) -> io::Result<()> {
        let files = IMAGE_FILES.iter().map(|name| File::create(dir.join(name))).collect::<io::Result<Vec<_>>>()?;
        // Without "Resume", a checkpoint ends the sandbox even when it fails.
        let options = json!({"metadata": {"compression": "none"}, "have_pages_file": true, "Resume": true});
        manage(cell, id, "Checkpoint", options, &files).await
    }

    fn wait(&self, cell: &Cell, id: &str) -> BoxFuture<'static, io::Result<i64>> {
        let waited = call(cell.control_socket(id), "containerManager.Wait", id.into(), &[]);
        async move {
            let status = ExitStatus::from_raw(serde_json::from_value(waited.await?)?);
            Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()).into())
        }
        .boxed()
    }
}

async fn manage(cell: &Cell, id: &str, method: &str, argument: Value, files: &[File]) -> io::Result<()> {
    let descriptors: Vec<_> = files.iter().map(|file| file.file().as_fd()).collect();
    call(cell.control_socket(id), &format!("containerManager.{method}"), argument, &descriptors).await.map(drop)
}

/// One JSON object each way, with descriptors beside the first.
async fn call(socket: String, method: &str, argument: Value, descriptors: &[BorrowedFd<'_>]) -> io::Result<Value> {
    #[derive(Deserialize)]
    struct Reply {
        success: bool,
        err: String,
        result: Value,
    }

    let mut stream = UnixStream::connect(socket).await?;
    let request = json!({"method": method, "arg": argument}).to_string();
    let send = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(IMAGE_FILES.len()))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        Ok(rustix::net::sendmsg(&stream, &[IoSlice::new(request.as_bytes())], &mut control, SendFlags::NOSIGNAL)?)
    };
    stream.async_io(Interest::WRITABLE, send).await?;

    let mut received = Vec::new();
    while stream.read_buf(&mut received).await? > 0 {
        match serde_json::from_slice(&received) {
            Ok(Reply { success: true, result, .. }) => return Ok(result),
            Ok(Reply { err, .. }) => {
                // A failed checkpoint comes with a Go stack trace.
                let cause = err.split(":\ngoroutine").next().unwrap_or_default();
                return Err(io::Error::other(cause.trim().to_owned()));
            }
            Err(error) if error.is_eof() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the sandbox ended"))
}

/// A raw socket on the link, in the calling thread's namespace.
#[allow(unsafe_code, clippy::cast_possible_truncation)]
fn packet_socket() -> io::Result<OwnedFd> {
    let socket = rustix::net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_send_buffer_size(&socket, 4 << 20)?;
    sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: rustix::net::netdevice::name_to_index(&socket, DEVICE)?.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // Segmentation offload needs this header on each packet.
    let (fd, on) = (socket.as_raw_fd(), 1_i32);
    // SAFETY: `fd` is open, and each pointer is to a live value of the length that is passed with it.
    let failed = unsafe {
        libc::setsockopt(fd, libc::SOL_PACKET, libc::PACKET_VNET_HDR, (&raw const on).cast(), size_of_val(&on) as u32)
            != 0
            || libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as u32) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(socket) }
}
