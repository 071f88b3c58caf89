//! A server's disk: ext4 on a loop device, so that it can really fill up and really lose what was not synced.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use fs_err::File;
use rustix::{
    fs::{FallocateFlags, fallocate, statvfs},
    io::Errno,
    ioctl::{Opcode, Setter, ioctl, opcode},
};

use crate::tool;

const SIZE_BYTES: u64 = 1 << 30;
const LOOP_MAJOR: u32 = 7;
const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

pub struct Disk {
    image: PathBuf,
    root: PathBuf,
}

impl Disk {
    pub fn create(dir: &Path) -> Result<Self> {
        let disk = Self { image: dir.join("disk.img"), root: dir.join("disk") };
        fs_err::create_dir_all(&disk.root)?;
        disk.format()?;
        Ok(disk)
    }

    /// The server's `--dir`.
    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub fn wipe(&self) -> Result<()> {
        self.unmount()?;
        self.format()
    }

    /// Drops all that was not synced, and proves it on a file of its own.
    pub fn lose_power(&self) -> Result<()> {
        let witness = self.root.join("unsynced");
        fs_err::write(&witness, "unsynced")?;
        self.shut_down()?;
        self.unmount()?;
        self.mount()?;
        ensure!(fs_err::read(&witness).unwrap_or_default().is_empty(), "unsynced bytes survived the power cut");
        Ok(())
    }

    /// Takes all free space but `spare_bytes`.
    pub fn fill(&self, spare_bytes: u64) -> Result<()> {
        let filler = File::create(self.root.join("filler"))?;
        let (mut length, mut step) = (0, self.free_bytes()?.saturating_sub(spare_bytes));
        while step >= 4096 && self.free_bytes()? > spare_bytes {
            match fallocate(&filler, FallocateFlags::empty(), length, step) {
                Ok(()) => (length, step) = (length + step, step.min(1 << 16)),
                Err(Errno::NOSPC) => step /= 2,
                Err(error) => return Err(error.into()),
            }
        }
        let left = self.free_bytes()?;
        ensure!(left < spare_bytes + (1 << 20), "{left} bytes are still free in {}", self.root.display());
        Ok(())
    }

    fn free_bytes(&self) -> Result<u64> {
        let space = statvfs(&self.root)?;
        Ok(space.f_bavail * space.f_frsize)
    }

    pub fn free(&self) -> Result<()> {
        // ext4 reuses the blocks only once their release is in its journal.
        let filler = File::create(self.root.join("filler"))?;
        Ok(filler.sync_all()?)
    }

    fn format(&self) -> Result<()> {
        // A loop device may hold on to the last image for a moment, so that file is not reused.
        if self.image.exists() {
            fs_err::remove_file(&self.image)?;
        }
        File::create(&self.image)?.set_len(SIZE_BYTES)?;
        tool::run(&format!("mkfs.ext4 -q -m 0 {}", self.image.display()))?;
        self.mount()
    }

    /// The options keep ext4 from making anything durable that the server did not ask it to.
    fn mount(&self) -> Result<()> {
        let (image, root) = (self.image.display(), self.root.display());
        tool::run(&format!("mount -t ext4 -o loop,commit=3600,noauto_da_alloc,noinit_itable {image} {root}")).map(drop)
    }

    fn unmount(&self) -> Result<()> {
        tool::run(&format!("umount {}", self.root.display())).map(drop)
    }

    #[expect(unsafe_code, reason = "no crate wraps this ioctl")]
    fn shut_down(&self) -> Result<()> {
        let root = File::open(&self.root)?;
        // The call stops whichever filesystem the directory is on, so make sure that it is the one mounted here.
        let device = root.metadata()?.dev();
        let ours = rustix::fs::major(device) == LOOP_MAJOR && device != fs_err::metadata(&self.image)?.dev();
        ensure!(ours, "{} is not on the harness's loop device", self.root.display());
        // SAFETY: this request reads one u32 of flags through its argument, which is what the setter passes.
        unsafe { ioctl(&root, Setter::<EXT4_IOC_SHUTDOWN, u32>::new(EXT4_GOING_FLAGS_NOLOGFLUSH)) }?;
        Ok(())
    }
}
