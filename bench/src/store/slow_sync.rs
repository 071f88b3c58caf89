//! A slower disk, the same for every system.
//!
//! A seccomp filter makes the kernel hold each `fsync` and `fdatasync` until this process lets it go on. Unlike a
//! preloaded library, that reaches Go's raw system calls. Unlike a tracer, it stops no other call. Syncs wait side by
//! side, and each is still carried out.

#![expect(unsafe_code, reason = "the crates that wrap seccomp's notifications need the system's libseccomp")]

use std::{
    io, mem,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, seccomp_notif, seccomp_notif_resp};

pub const DELAY: Duration = Duration::from_millis(2);

pub struct SlowSync {
    delayed: Arc<AtomicU64>,
}

impl SlowSync {
    /// Delays the syncs of the calling thread and of every process that it starts from now on, for good.
    pub fn begin() -> Result<Self> {
        let (listener, delayed) = (Arc::new(install_filter()?), Arc::new(AtomicU64::new(0)));
        // All wait equally long, so they fall due in the order in which they came.
        let (hold, held) = mpsc::channel();
        let (incoming, count) = (listener.clone(), delayed.clone());
        thread::spawn(move || {
            loop {
                match receive(&incoming) {
                    Ok(call) => drop(hold.send((call, Instant::now() + DELAY))),
                    // The caller was killed or interrupted, or this thread was.
                    Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {}
                    // That closes the listener, and syncs fail instead of hanging.
                    Err(error) => return eprintln!("cannot delay syncs any longer: {error}"),
                }
            }
        });
        thread::spawn(move || {
            for (call, due) in held {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                count.fetch_add(1, Relaxed);
                release(&listener, call);
            }
        });
        Ok(Self { delayed })
    }

    /// How many syncs have been delayed so far.
    pub fn delayed(&self) -> u64 {
        self.delayed.load(Relaxed)
    }
}

fn install_filter() -> Result<OwnedFd> {
    let step = |code: u32, k, jt| anyhow::Ok(libc::sock_filter { code: code.try_into()?, jt, jf: 0, k });
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, mem::offset_of!(seccomp_data, nr).try_into()?, 0)?,
        step(BPF_JMP | BPF_JEQ, libc::SYS_fsync.try_into()?, 2)?,
        step(BPF_JMP | BPF_JEQ, libc::SYS_fdatasync.try_into()?, 1)?,
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0)?,
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0)?,
    ];
    let program = libc::sock_fprog { len: steps.len().try_into()?, filter: steps.as_mut_ptr() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        // Or a signal, of which Go and PostgreSQL send many, would start the wait anew.
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        // Or some kernels would turn on mitigations that slow all code.
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` and its steps outlive the call, which copies them.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    if listener < 0 {
        return Err(io::Error::last_os_error().into());
    }
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener.try_into()?) })
}

fn receive(listener: &OwnedFd) -> io::Result<u64> {
    // SAFETY: it holds only integers.
    let mut call: seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`.
    let result = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(call.id) }
}

fn release(listener: &OwnedFd, id: u64) {
    #[expect(clippy::cast_possible_truncation, reason = "the flag is 1")]
    let answer = seccomp_notif_resp { id, val: 0, error: 0, flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    // SAFETY: this request reads one `seccomp_notif_resp`.
    let send = || unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    // Any other failure means that the caller has been killed.
    while send() < 0 && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted {}
}
