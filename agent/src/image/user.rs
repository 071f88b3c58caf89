//! An image's `USER`, looked up in the image's own passwd and group files.

use std::io;

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

/// The lines of a passwd or group file: name, id, and the fields after the id.
fn entries(file: &str) -> impl Iterator<Item = (&str, u32, Vec<&str>)> {
    file.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?, fields.collect()))
    })
}

impl User {
    /// `wanted` is `user` or `user:group`, each a name or a number. Empty means root.
    pub(super) fn resolve(wanted: &str, passwd: &str, group_file: &str) -> io::Result<Self> {
        let unknown = || io::Error::other(format!("the image's USER is {wanted:?}, which the image does not define"));
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let number = if user.is_empty() { Some(0) } else { user.parse().ok() };
        let account = entries(passwd).find(|&(name, uid, _)| name == user || Some(uid) == number);
        let uid = account.as_ref().map(|account| account.1).or(number).ok_or_else(unknown)?;
        let (name, _, rest) = account.unwrap_or_default();
        let home = rest.get(2).unwrap_or(&"/").to_string();

        if !group.is_empty() {
            let named = || entries(group_file).find(|entry| entry.0 == group).map(|entry| entry.1);
            return Ok(Self { uid, gid: group.parse().ok().or_else(named).ok_or_else(unknown)?, groups: vec![], home });
        }
        let lists_user = |members: &&str| !name.is_empty() && members.split(',').any(|member| member == name);
        let groups = entries(group_file).filter(|entry| entry.2.first().is_some_and(lists_user)).map(|entry| entry.1);
        Ok(Self {
            uid,
            gid: rest.first().and_then(|gid| gid.parse().ok()).unwrap_or(0),
            groups: groups.collect(),
            home,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_resolve_as_in_docker() {
        let passwd = "root:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n";
        let resolve = |wanted| User::resolve(wanted, passwd, "users:x:100:\naudio:x:29:other,app\n").ok();
        let user =
            |uid, gid, groups: &[u32], home: &str| Some(User { uid, gid, groups: groups.into(), home: home.into() });
        assert_eq!(resolve(""), user(0, 0, &[], "/root"));
        assert_eq!(resolve("app"), user(1000, 100, &[29], "/home/app"));
        assert_eq!(resolve("1000:audio"), user(1000, 29, &[], "/home/app"));
        assert_eq!(resolve("65532"), user(65532, 0, &[], "/"));
        assert_eq!(resolve("nobody"), None);
    }
}
