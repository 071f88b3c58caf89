//! How empty disks become one cluster, once.
//!
//! The founding record is a directory outside the store, in which a file can never be replaced. The first server to
//! come lists the founders there, and each founder writes its member id under its name. So all founders read the same
//! set, and a disk that is wiped or added later is not in it, and must join.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Write},
    path::Path,
    time::Duration,
};

use itertools::Itertools;

use crate::{Bounds, MemberId};

#[derive(Debug, PartialEq)]
pub(crate) struct Founding {
    pub cluster: u64,
    /// By name. `None` if this disk is not one of them.
    pub founders: Option<BTreeMap<String, MemberId>>,
}

/// Signs the record as `name`, if it still may, and then waits until all founders have.
pub(crate) async fn sign(record: &Path, name: &str, id: MemberId, servers: &[&str]) -> io::Result<Founding> {
    fs_err::create_dir_all(record)?;
    let cluster = number(&write_once(record, "cluster", &format!("{:016x}", rand::random::<u64>()))?)?;
    let names = write_once(record, "founders", &servers.join("\n"))?;
    if !names.lines().contains(&name)
        || number(&write_once(record, &format!("member-{name}"), &format!("{id:016x}"))?)? != id
    {
        return Ok(Founding { cluster, founders: None });
    }
    let mut founders = BTreeMap::new();
    for founder in names.lines() {
        let path = record.join(format!("member-{founder}"));
        while !path.try_exists()? {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        founders.insert(founder.to_owned(), number(&fs_err::read_to_string(path)?)?);
    }
    Ok(Founding { cluster, founders: Some(founders) })
}

/// Whether the other founders start from the same backup as this one, or all from none.
pub(crate) fn agree_on_seed(record: &Path, seed: Option<u64>) -> io::Result<bool> {
    let own = seed.map_or_else(|| "none".into(), |id| format!("{id:016x}"));
    Ok(write_once(record, "seed", &own)?.trim() == own)
}

/// Returns what the file holds, which is `text` only if it was the first.
fn write_once(dir: &Path, name: &str, text: &str) -> io::Result<String> {
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    if let Err(refused) = file.persist_noclobber(dir.join(name))
        && refused.error.kind() != ErrorKind::AlreadyExists
    {
        return Err(refused.error);
    }
    fs_err::File::open(dir)?.sync_all()?;
    fs_err::read_to_string(dir.join(name))
}

fn number(text: &str) -> io::Result<u64> {
    u64::from_str_radix(text.trim(), 16).map_err(|_| io::Error::other("the founding record is damaged"))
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
        let sign = async |name, id| {
            sign(record.path(), name, id, &["a", "b", name][..2 + usize::from(name == "c")]).await.unwrap()
        };
        let (a, b) = tokio::join!(sign("a", 1), sign("b", 2));
        assert!(a == b && a.founders.is_some());
        for latecomer in [sign("a", 3).await, sign("c", 4).await] {
            assert_eq!(latecomer, Founding { cluster: a.cluster, founders: None });
        }
    }
}
