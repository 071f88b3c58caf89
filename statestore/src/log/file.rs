//! The log on disk: a preallocated file of checksummed frames.
//!
//! ```text
//! header: "LOAM-LOG", format u32, salt u32, file size u64, crc u32
//! frame:  length u32, crc of the payload u32, crc of (salt, offset, length, payload crc) u32, payload
//! ```
//!
//! A frame is written only after the one before it was synced. So a bad frame with a good one anywhere after it is
//! damage to acknowledged data, and a bad frame with none after it is a write that a crash cut short. The salt keeps
//! users' bytes from passing for a frame. Before the file is full, a new one that starts with all live state replaces it.

use std::{
    io::{self, IoSlice},
    path::{Path, PathBuf},
};

use bytes::{Buf, Bytes};
use fs_err::{File, os::unix::fs::FileExt};

use crate::{OpenError, planted::Bug, room};

const MAGIC: &[u8; 8] = b"LOAM-LOG";
const FORMAT: u32 = 1;
const STAGED: &str = "raft.log.new";
const HEADER_LEN: usize = 28;
const FRAME_HEADER_LEN: usize = 12;
const MIN_SIZE: usize = if cfg!(test) { 4 << 10 } else { 32 << 20 };
/// The first write to a block makes its sync commit the file system's journal too. Zeros spare most syncs that.
const WRITE_AHEAD: usize = 512 << 10;
static ZEROS: [u8; WRITE_AHEAD] = [0; _];
/// A new file is this many times its live state, which bounds the share of writes spent on copying that state.
pub(super) const GROWTH: usize = 3;

pub(super) struct LogFile {
    dir: PathBuf,
    file: File,
    salt: u32,
    size: usize,
    end: usize,
    /// Up to here the file has been written, with zeros at least.
    written: usize,
}

impl LogFile {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("raft.log")
    }

    /// The payloads of the log in `dir`, if there is one.
    pub fn read(dir: &Path) -> Result<Vec<Bytes>, OpenError> {
        let path = Self::path(dir);
        if path.try_exists()? { parse(&path, &fs_err::read(&path)?.into()) } else { Ok(Vec::new()) }
    }

    /// A file that holds only `image`, and does not count yet.
    pub fn stage(dir: &Path, image: &[u8]) -> io::Result<Self> {
        let (salt, size) = (rand::random::<u32>(), MIN_SIZE.max(image.len() * GROWTH));
        let mut log = Self {
            dir: dir.to_owned(),
            file: File::create(dir.join(STAGED))?,
            salt,
            size,
            end: HEADER_LEN,
            written: 0,
        };
        log.allocate(size)?;
        log.write(image)?;
        log.file.sync_all()?;
        Ok(log)
    }

    /// Adds `rest` to a staged file, and then makes it the log, in one step.
    pub fn take_over(&mut self, rest: &[u8]) -> io::Result<()> {
        let size = self.size.max(2 * (self.end + rest.len()));
        room::patiently(&self.dir.clone(), size as u64, || self.allocate(size))?;
        self.write(rest)?;
        self.write(&[])?;
        self.file.sync_all()?;
        fs_err::rename(self.dir.join(STAGED), Self::path(&self.dir))?;
        File::open(&self.dir)?.sync_all()
    }

    /// Appends then cannot run out of room, and need not change the file's size.
    fn allocate(&mut self, size: usize) -> io::Result<()> {
        rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size as u64)?;
        self.size = size;
        let mut header =
            [&MAGIC[..], &FORMAT.to_be_bytes(), &self.salt.to_be_bytes(), &(size as u64).to_be_bytes()].concat();
        header.extend(crc32fast::hash(&header).to_be_bytes());
        self.file.write_all_at(&header, 0)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What is left must last while the next file is made.
    pub fn is_nearly_full(&self, payload: &[u8]) -> bool {
        self.end + FRAME_HEADER_LEN + payload.len() > self.size - self.size / 6
    }

    pub fn has_room_for(&self, payload: &[u8]) -> bool {
        self.end + FRAME_HEADER_LEN + payload.len() <= self.size
    }

    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        self.write(payload)?;
        if Bug::EarlyAck.is_planted() { Ok(()) } else { self.file.sync_data() }
    }

    fn write(&mut self, payload: &[u8]) -> io::Result<()> {
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let about = [length.to_be_bytes(), crc32fast::hash(payload).to_be_bytes()].concat();
        let stamp = stamp(self.salt, self.end, &about).to_be_bytes();
        let end = self.end + FRAME_HEADER_LEN + payload.len();
        let zeros = if end > self.written { self.size.min(end + WRITE_AHEAD) - end } else { 0 };
        let mut parts = [&about[..], &stamp, payload, &ZEROS[..zeros]].map(IoSlice::new);
        let mut parts = &mut parts[..];
        let mut at = self.end;
        while !parts.is_empty() {
            let written = rustix::io::pwritev(&self.file, parts, at as u64)?;
            IoSlice::advance_slices(&mut parts, written);
            at += written;
        }
        self.written = self.written.max(at);
        self.end = end;
        Ok(())
    }
}

fn stamp(salt: u32, offset: usize, about: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(salt);
    crc.update(&(offset as u64).to_be_bytes());
    crc.update(about);
    // Never zero, so that unwritten space is never a frame.
    crc.finalize().max(1)
}

fn frame_at(file: &Bytes, salt: u32, offset: usize) -> Option<Bytes> {
    let start = offset + FRAME_HEADER_LEN;
    let mut header = file.get(offset..start)?;
    let expected = stamp(salt, offset, &header[..8]);
    let (length, crc) = (header.get_u32() as usize, header.get_u32());
    let payload = file.get(start..start + length).filter(|_| header.get_u32() == expected)?;
    (crc32fast::hash(payload) == crc).then(|| file.slice_ref(payload))
}

fn parse(path: &Path, file: &Bytes) -> Result<Vec<Bytes>, OpenError> {
    let damaged = |why: &str| OpenError::damaged(path, why);
    let header = file.get(..HEADER_LEN).and_then(|header| header.strip_prefix(MAGIC));
    let mut header = header.ok_or_else(|| damaged("it is not a log"))?;
    let (format, salt, size) = (header.get_u32(), header.get_u32(), header.get_u64());
    if header.get_u32() != crc32fast::hash(&file[..HEADER_LEN - 4]) {
        return Err(damaged("its header has changed"));
    }
    OpenError::check_format(path, format, FORMAT)?;
    if file.len() as u64 != size {
        return Err(damaged("its size has changed"));
    }

    let (mut frames, mut end) = (Vec::new(), HEADER_LEN);
    while let Some(frame) = frame_at(file, salt, end) {
        end += FRAME_HEADER_LEN + frame.len();
        frames.push(frame);
    }
    if frames.is_empty() || (end..written_len(file)).any(|later| frame_at(file, salt, later).is_some()) {
        return Err(damaged(&format!("the frame at byte {end} has changed")));
    }
    Ok(frames)
}

/// Roughly where the zeros at the end begin.
fn written_len(file: &[u8]) -> usize {
    const BLOCK: usize = 512;
    let last = file.chunks(BLOCK).rposition(|block| block != &ZEROS[..block.len()]);
    last.map_or(0, |block| (block + 1) * BLOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A log of an image and two appends, with the offset at which each append ends.
    fn sample() -> (Vec<u8>, [usize; 2]) {
        let dir = tempfile::tempdir().unwrap();
        let mut log = LogFile::stage(dir.path(), b"image").unwrap();
        log.take_over(&[]).unwrap();
        let ends = [&b"first"[..], b"second"].map(|payload| {
            log.append(payload).unwrap();
            log.end
        });
        (fs_err::read(LogFile::path(dir.path())).unwrap(), ends)
    }

    fn payloads(file: Vec<u8>) -> Result<Vec<u8>, OpenError> {
        parse(Path::new("log"), &file.into()).map(|frames| frames.concat())
    }

    #[test]
    fn a_write_torn_at_any_byte_loses_only_itself() {
        let (whole, [first, second]) = sample();
        assert_eq!(payloads(whole.clone()).unwrap(), b"imagefirstsecond");
        for cut in first..second {
            let mut torn = whole.clone();
            torn[cut..].fill(0);
            assert_eq!(payloads(torn).unwrap(), b"imagefirst", "cut at {cut}");
        }
    }

    #[test]
    fn a_flipped_bit_before_the_last_frame_is_damage() {
        let (whole, [first, _]) = sample();
        for at in 0..first {
            let mut flipped = whole.clone();
            flipped[at] ^= 4;
            assert!(matches!(payloads(flipped), Err(OpenError::Damaged { .. })), "byte {at}");
        }
    }

    #[test]
    fn a_truncated_file_is_damage() {
        let (mut file, [first, _]) = sample();
        file.truncate(first);
        assert!(matches!(payloads(file), Err(OpenError::Damaged { .. })));
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let (mut file, _) = sample();
        file[11] = 2;
        let crc = crc32fast::hash(&file[..HEADER_LEN - 4]);
        file[HEADER_LEN - 4..HEADER_LEN].copy_from_slice(&crc.to_be_bytes());
        assert!(matches!(payloads(file), Err(OpenError::NewerFormat { found: 2, .. })));
    }
}
