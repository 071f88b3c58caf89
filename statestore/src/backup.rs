//! All rows out of a cluster, and into a new one. They travel as chunks that only this module reads.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream, stream::BoxStream};
use itertools::{EitherOrBoth, Itertools};
use loam_proto::store as pb;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Bounds, Key, OpenError, Record, Span, Store, Table,
    engine::{Batch, Engine, View},
    log::{GroupLog, Log},
    machine::{Disk, bounds_of, for_each_page, replay},
    member::{self, Member},
};

/// How long to look for a range's leader.
const PATIENCE: Duration = Duration::from_secs(8);

/// What a new cluster starts with.
pub struct Seed {
    /// Tells this backup from any other, so that all founders are sure to load the same.
    pub id: u64,
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
    /// Gives each record's new value, or `None` to drop it. It must give the same on every founder.
    #[allow(clippy::type_complexity)]
    pub amend: Box<dyn Fn(&Key, Bytes) -> io::Result<Option<Bytes>> + Send + Sync>,
}

/// Request ids and the roll mean nothing to another cluster.
fn chunk(mut rows: Vec<pb::Row>) -> Option<Bytes> {
    rows.retain(|row| ![Table::REQUESTS.0, Table::ROLL.0].contains(&row.key[0]));
    (!rows.is_empty()).then(|| pb::Rows { rows, next: Bytes::new() }.encode_to_vec().into())
}

impl Seed {
    pub(crate) async fn load(mut self, engine: &dyn Engine) -> io::Result<()> {
        while let Some(chunk) = self.chunks.try_next().await? {
            let amend = |pb::Row { key, value }| {
                let name = Key::decode(&key).ok_or_else(|| io::Error::other("a row has no key"))?;
                if name.table == Table::HEADS {
                    return Ok((key, Some(value)));
                }
                let Record { revision, value } = Record::decode(value);
                Ok((key, (self.amend)(&name, value)?.map(|value| Record::encode(revision, &value))))
            };
            engine.write_bulk(pb::Rows::decode(chunk)?.rows.into_iter().map(amend).collect::<io::Result<_>>()?)?;
        }
        Ok(())
    }
}

impl Store {
    /// Every row, while writes go on. Each range, and so each partition, is as it was at one instant after the call.
    pub fn export(&self) -> impl Stream<Item = io::Result<Bytes>> + Send + use<> {
        let ranges = stream::try_unfold((self.clone(), Some(String::new())), async |(store, start)| {
            let Some(start) = start else { return io::Result::Ok(None) };
            let (end, parts) = store.export_range(&start).await?;
            Ok(Some((parts.map_err(io::Error::other), (store, Some(end).filter(|end| !end.is_empty())))))
        });
        ranges.try_flatten().try_filter_map(async |part| Ok(chunk(part.rows)))
    }

    /// Where the range that begins at `start` ends, and its rows. gRPC fails the stream if it is cut short.
    async fn export_range(&self, start: &str) -> io::Result<(String, tonic::Streaming<pb::SnapshotPart>)> {
        let attempt = async || {
            let leader = self.peers.current().leader_of(start)?;
            let mut parts = self.peers.export(leader, start).await.ok()?;
            Some((parts.message().await.ok()??.head?.applied?.end, parts))
        };
        let attempts = async {
            loop {
                match attempt().await {
                    Some(found) => return found,
                    None => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        };
        tokio::time::timeout(PATIENCE, attempts).await.map_err(|_| io::Error::other(crate::StoreError::Unavailable))
    }
}

/// A stopped member's copy of one range, with all that its log holds beyond what it had applied.
struct Remnant {
    applied: pb::Applied,
    engine: Arc<dyn Engine>,
    unapplied: Batch,
}

/// Every row that the stopped members in `dirs` have between them: the way back when a majority is lost for good.
///
/// An entry that never committed may be among them, and one that only the lost members had is not.
pub fn salvage(dirs: &[PathBuf]) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + use<>, OpenError> {
    let (mut locks, mut clusters, mut found) = (Vec::new(), Vec::new(), Vec::new());
    for dir in dirs {
        let member = Member::read(dir)?;
        locks.push(member::lock(dir)?);
        member.check_intact(dir)?;
        clusters.push(member.cluster.as_ref().map(|cluster| cluster.id));
        found.extend(remnants(dir, &member)?);
    }
    if !clusters.iter().all_equal() {
        return Err(OpenError::OtherCluster);
    }
    found.sort_by_key(|Remnant { applied, .. }| {
        (applied.start.clone(), applied.last.map(|id| (id.term, id.leader, id.index)))
    });
    let shares = shares(&found.iter().map(|remnant| bounds_of(&remnant.applied)).collect_vec())?;

    let (chunks, stream) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let _locks = locks;
        let send =
            |rows, _| chunk(rows).map_or(Ok(()), |chunk| chunks.blocking_send(Ok(chunk)).map_err(io::Error::other));
        let mut parts = shares.into_iter().map(|(giver, share)| (&found[giver], share));
        if let Err(error) = parts.try_for_each(|(remnant, share)| for_each_page(remnant.rows(share), send)) {
            let _ = chunks.blocking_send(Err(error));
        }
    });
    Ok(ReceiverStream::new(stream))
}

/// Cuts the partitions into runs, each with the position of the last of `ranges` that has it. They must be in order of
/// start and then progress, so that a child is preferred to a parent that missed the split.
fn shares(ranges: &[Bounds]) -> Result<Vec<(usize, Bounds)>, OpenError> {
    let edges: Vec<_> =
        ranges.iter().flat_map(|range| [&*range.start, &range.end]).chain([""]).sorted().dedup().chain([""]).collect();
    let share = |(&start, &end): (&&str, &&str)| {
        let share = Bounds { start: start.into(), end: end.into() };
        let giver = ranges.iter().rposition(|range| range.contains(start.as_bytes()));
        Ok((giver.ok_or_else(|| OpenError::RangeLost(share.to_string()))?, share))
    };
    edges.iter().tuple_windows().map(share).collect()
}

fn remnants(dir: &Path, member: &Member) -> Result<Vec<Remnant>, OpenError> {
    let (log, disk) =
        (Arc::new(Log::open(dir)?), Disk::open(member.engine.open(&dir.join("state"))?, dir.join("snapshots"))?);
    let remnant = |(group, applied): (u64, pb::Applied)| {
        let tail = GroupLog { log: log.clone(), group }
            .entries(applied.last.unwrap_or_default().index + 1..u64::MAX, usize::MAX);
        let (unapplied, replayed) = replay(&*disk.engine, group, applied.clone(), tail)?;
        // A child that was never started has no state of its own, so its rows stay with its parent.
        Ok(Remnant { applied: pb::Applied { end: applied.end, ..replayed }, engine: disk.engine.clone(), unapplied })
    };
    disk.groups()?.into_iter().filter(|(_, applied)| applied.last.is_some()).map(remnant).collect()
}

impl Remnant {
    fn rows(&self, bounds: Bounds) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>> {
        Table::partitioned().flat_map(move |table| {
            let span = Span::within(table, &bounds);
            let newer = self.unapplied.range(span.start.clone()..span.end.clone());
            let by_key = |stored: &io::Result<(Bytes, _)>, (key, _): &(&Bytes, _)| {
                stored.as_ref().map_or(std::cmp::Ordering::Less, |row| row.0.cmp(key))
            };
            View::scan(&*self.engine, span).merge_join_by(newer, by_key).filter_map(|row| match row {
                EitherOrBoth::Left(stored) => Some(stored),
                EitherOrBoth::Right((key, value)) | EitherOrBoth::Both(_, (key, value)) => {
                    Some(Ok((key.clone(), value.clone()?)))
                }
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(ranges: &str) -> Option<String> {
        let ranges = ranges
            .split(' ')
            .flat_map(|range| range.split_once(".."))
            .map(|(start, end)| Bounds { start: start.into(), end: end.into() });
        Some(shares(&ranges.collect_vec()).ok()?.iter().map(|(giver, share)| format!("{share}<{giver}")).join(" "))
    }

    #[test]
    fn each_partition_comes_from_the_youngest_range_that_has_it() {
        assert_eq!(shared("..0 0..m m..").unwrap(), "..0<0 0..m<1 m..<2");
        assert_eq!(shared("..0 0.. g..m").unwrap(), "..0<0 0..g<1 g..m<2 m..<1");
        assert_eq!(shared("..0 0.. 0..m").unwrap(), "..0<0 0..m<2 m..<1");
        assert_eq!([shared("..0 m.."), shared("..0 0..m"), shared("0..")], [None, None, None]);
    }
}
