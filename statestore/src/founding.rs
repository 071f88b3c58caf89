//! How empty disks become one cluster, once.
//!
//! The founding record is a directory outside the store. Each founder writes its member id under its name, and a file
//! there can never be replaced. So all founders read the same set, and disks that are wiped later are not in it.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Write},
    path::Path,
    time::Duration,
};

use itertools::Itertools;

use crate::{Bounds, MemberId, OpenError, member::Cluster};

/// Signs the record as `name`, and waits until all `founders` have.
pub(crate) async fn found(record: &Path, name: &str, id: MemberId, founders: &[&str]) -> Result<Cluster, OpenError> {
    fs_err::create_dir_all(record)?;
    if write_once(record, &format!("member-{name}"), id)? != id {
        return Err(OpenError::NotAFounder(name.to_owned()));
    }
    let mut cluster = Cluster { id: write_once(record, "cluster", rand::random())?, founders: BTreeMap::new() };
    for founder in founders {
        let path = record.join(format!("member-{founder}"));
        while !path.try_exists()? {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        cluster.founders.insert((*founder).to_owned(), read(&path)?);
    }
    Ok(cluster)
}

/// Returns the number that the file holds, which is `number` only if it was the first.
fn write_once(dir: &Path, name: &str, number: u64) -> io::Result<u64> {
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    writeln!(file, "{number:016x}")?;
    file.as_file().sync_all()?;
    if let Err(refused) = file.persist_noclobber(dir.join(name))
        && refused.error.kind() != ErrorKind::AlreadyExists
    {
        return Err(refused.error);
    }
    fs_err::File::open(dir)?.sync_all()?;
    read(&dir.join(name))
}

fn read(path: &Path) -> io::Result<u64> {
    let text = fs_err::read_to_string(path)?;
    u64::from_str_radix(text.trim(), 16).map_err(|_| io::Error::other(format!("{} is damaged", path.display())))
}

/// The system's range, and then `count` ranges that share the alphabet. A group's id is its place in this list.
pub(crate) fn first_ranges(count: usize) -> Vec<Bounds> {
    const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz";
    let count = count.min(LETTERS.len());
    let cuts = (1..count).map(|cut| &LETTERS[cut * LETTERS.len() / count..][..1]);
    let edges = ["", Bounds::FIRST_ATESPACE].into_iter().chain(cuts).chain([""]);
    edges.tuple_windows().map(|(start, end)| Bounds { start: start.into(), end: end.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_ranges_cover_every_name_once() {
        let shown = |count| first_ranges(count).iter().join(" ");
        assert_eq!(shown(1), "..0 0..");
        assert_eq!(shown(3), "..0 0..i i..r r..");
        assert_eq!(first_ranges(1)[0], Bounds::system());
    }

    #[tokio::test]
    async fn wiped_disks_cannot_found_a_second_cluster() {
        let record = tempfile::tempdir().unwrap();
        let sign = |name, id| found(record.path(), name, id, &["a", "b"]);
        let (a, b) = tokio::join!(sign("a", 1), sign("b", 2));
        assert_eq!(a.unwrap(), b.unwrap());
        assert!(matches!(sign("a", 3).await, Err(OpenError::NotAFounder(_))));
    }
}
