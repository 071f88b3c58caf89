//! Raft snapshots: a range's rows as a stream of parts, whatever the engine.
//!
//! Installing takes many batches. The snapshot is therefore first made durable as `install-*`, and that file
//! goes only when the engine has synced all of it; a server that finds one at start-up installs it again.

use std::{
    io::{self, BufReader, Read, Write},
    mem,
    path::Path,
};

use bytes::{Buf, Bytes};
use fs_err::File;
use itertools::Itertools;
use loam_proto::store as pb;
use prost::Message;
use tempfile::NamedTempFile;
use tokio_stream::wrappers::ReceiverStream;

use super::{bounds_of, read_applied, save_applied};
use crate::{
    Bounds, Span, Table,
    engine::{Batch, Engine, Rows, View},
    raft::GroupId,
};

const PART_BYTES: usize = 1 << 20;
const DELETES_PER_BATCH: usize = 4096;
const INSTALL_PREFIX: &str = "install-";

pub(crate) enum SnapshotData {
    Live { view: Box<dyn View>, group: GroupId, applied: pb::Applied },
    Received(Spool),
}

/// Parts on disk, each after its length and checksum.
pub(crate) struct Spool(NamedTempFile);

impl Spool {
    pub fn new(dir: &Path) -> io::Result<Self> {
        NamedTempFile::new_in(dir).map(Self)
    }

    pub fn push(&mut self, part: &pb::SnapshotPart) -> io::Result<()> {
        let bytes = part.encode_to_vec();
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        self.0.write_all(&[&length.to_be_bytes(), &crc32fast::hash(&bytes).to_be_bytes(), &bytes[..]].concat())
    }
}

impl SnapshotData {
    /// Reads on a thread of its own, and only as fast as the parts are taken.
    pub fn into_stream(self) -> ReceiverStream<io::Result<pb::SnapshotPart>> {
        let (parts, stream) = tokio::sync::mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = self.for_each_part(|part| parts.blocking_send(Ok(part)).map_err(io::Error::other)) {
                let _ = parts.blocking_send(Err(error));
            }
        });
        ReceiverStream::new(stream)
    }

    /// Hands each part to `take`, in order.
    pub fn for_each_part(&self, mut take: impl FnMut(pb::SnapshotPart) -> io::Result<()>) -> io::Result<()> {
        let (view, group, applied) = match self {
            Self::Live { view, group, applied } => (view, *group, applied),
            Self::Received(spool) => return read_parts(spool.0.path(), take),
        };
        let head = pb::SnapshotHead { group, vote: None, applied: Some(applied.clone()) };
        take(pb::SnapshotPart { head: Some(head), ..Default::default() })?;
        for_each_page(rows(&**view, bounds_of(applied)), |rows, last| take(pb::SnapshotPart { head: None, rows, last }))
    }
}

/// Hands `rows` to `take` a page at a time, and says which page is the last.
pub(crate) fn for_each_page(
    rows: impl Iterator<Item = io::Result<(Bytes, Bytes)>>,
    mut take: impl FnMut(Vec<pb::Row>, bool) -> io::Result<()>,
) -> io::Result<()> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for row in rows {
        let (key, value) = row?;
        bytes += key.len() + value.len();
        page.push(pb::Row { key, value });
        if bytes >= PART_BYTES {
            bytes = 0;
            take(mem::take(&mut page), false)?;
        }
    }
    take(page, true)
}

pub(crate) fn rows(view: &dyn View, bounds: Bounds) -> Rows<'_> {
    Box::new(Table::partitioned().flat_map(move |table| view.scan(Span::within(table, &bounds))))
}

fn read_parts(path: &Path, mut take: impl FnMut(pb::SnapshotPart) -> io::Result<()>) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    loop {
        let mut header = [0; 8];
        file.read_exact(&mut header)?;
        let mut header = &header[..];
        let mut bytes = Vec::new();
        file.by_ref().take(header.get_u32().into()).read_to_end(&mut bytes)?;
        if crc32fast::hash(&bytes) != header.get_u32() {
            return Err(io::Error::other(format!("{} is damaged", path.display())));
        }
        let part = pb::SnapshotPart::decode(Bytes::from(bytes))?;
        let last = part.last;
        take(part)?;
        if last {
            return Ok(());
        }
    }
}

/// Replaces a range's keys with the snapshot's, and returns the group's new state.
pub(super) fn install(engine: &dyn Engine, dir: &Path, data: SnapshotData) -> io::Result<pb::Applied> {
    let Spool(file) = match data {
        SnapshotData::Received(spool) => spool,
        live => {
            let mut spool = Spool::new(dir)?;
            live.for_each_part(|part| spool.push(&part))?;
            spool
        }
    };
    let path = dir.join(format!("{INSTALL_PREFIX}{:016x}", rand::random::<u64>()));
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(dir)?.sync_all()?;
    load(engine, dir, &path)
}

pub(super) fn finish_installs(engine: &dyn Engine, dir: &Path) -> io::Result<()> {
    fs_err::create_dir_all(dir)?;
    for entry in fs_err::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(INSTALL_PREFIX) {
            load(engine, dir, &entry.path())?;
        } else {
            fs_err::remove_file(entry.path())?;
        }
    }
    Ok(())
}

pub(super) fn clear(engine: &dyn Engine, bounds: Bounds) -> io::Result<()> {
    for old in &rows(engine, bounds).chunks(DELETES_PER_BATCH) {
        engine.write_bulk(old.map_ok(|(key, _)| (key, None)).collect::<io::Result<Batch>>()?)?;
    }
    Ok(())
}

fn load(engine: &dyn Engine, dir: &Path, path: &Path) -> io::Result<pb::Applied> {
    let (mut group, mut applied) = Default::default();
    read_parts(path, |part| {
        if let Some(head) = part.head {
            (group, applied) = (head.group, head.applied.unwrap_or_default());
            // A replica that missed a split owns more than the snapshot does.
            let old = read_applied(engine, group)?.filter(|old| old.last.is_some());
            clear(engine, bounds_of(old.as_ref().unwrap_or(&applied)))?;
        }
        engine.write_bulk(part.rows.into_iter().map(|row| (row.key, Some(row.value))).collect())
    })?;
    engine.write(save_applied(group, &applied))?;
    engine.sync()?;
    // If the file came back after a power cut, it would take the group back in time.
    fs_err::remove_file(path)?;
    File::open(dir)?.sync_all()?;
    Ok(applied)
}
