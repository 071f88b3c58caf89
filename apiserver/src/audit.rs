//! A line of JSON for each change and each refusal. It names the call and its object, and never what the call carried.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err::{File, OpenOptions, os::unix::fs::OpenOptionsExt};
use loam_identity::Caller;
use parking_lot::Mutex;
use tonic::{Code, Status};

const FORMAT: u32 = 1;
const FILE_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 32 << 20 };
const OLDER_FILES: u32 = 3;
const MAX_TEXT_CHARS: usize = 512;

pub struct Audit(Option<Mutex<Rotating>>);

struct Rotating {
    path: PathBuf,
    file: File,
    bytes: u64,
}

pub(crate) struct Event<'e> {
    /// `None` if it has not shown who it is.
    pub caller: Option<&'e Caller>,
    pub address: SocketAddr,
    pub call: &'e str,
    pub object: &'e str,
}

pub(crate) fn is_refusal(code: Code) -> bool {
    matches!(code, Code::Unauthenticated | Code::PermissionDenied)
}

impl Audit {
    /// Appends to the file at `path`, or with `-` writes to standard output.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self((path != "-").then(|| Rotating::open(path.into())).transpose()?.map(Mutex::new)))
    }

    pub(crate) fn record(&self, event: &Event<'_>, failure: Option<&Status>) {
        let cut = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect::<String>();
        // Other messages can quote the request.
        let explained = failure.filter(|status| is_refusal(status.code()) || status.code() == Code::ResourceExhausted);
        let line = serde_json::json!({
            "format": FORMAT,
            "time": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            "caller": event.caller.map(Caller::to_string),
            "address": event.address,
            "call": cut(event.call),
            "object": cut(event.object),
            "code": format!("{:?}", failure.map_or(Code::Ok, Status::code)),
            "reason": explained.map(|status| cut(status.message())),
        });
        let line = format!("{line}\n");
        let written = match &self.0 {
            Some(file) => file.lock().write(line.as_bytes()),
            None => io::stdout().write_all(line.as_bytes()),
        };
        if let Err(error) = written {
            tracing::error!(%error, record = line.trim_end(), "cannot write an audit record");
        }
    }
}

impl Rotating {
    fn open(path: PathBuf) -> io::Result<Self> {
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
        Ok(Self { bytes: file.metadata()?.len(), path, file })
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        if self.bytes >= FILE_BYTES {
            let older =
                |age: u32| if age == 0 { self.path.clone() } else { self.path.with_added_extension(age.to_string()) };
            for age in (0..OLDER_FILES).rev().filter(|&age| older(age).exists()) {
                fs_err::rename(older(age), older(age + 1))?;
            }
            *self = Self::open(self.path.clone())?;
        }
        self.bytes += line.len() as u64;
        self.file.write_all(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_stay_one_to_a_line_and_the_oldest_files_go() {
        let dir = tempfile::tempdir().unwrap();
        let audit = Audit::open(&dir.path().join("audit.log")).unwrap();
        let event = Event { caller: None, address: ([127, 0, 0, 1], 1).into(), call: "a\nb", object: "" };
        (0..100).for_each(|_| audit.record(&event, Some(&Status::invalid_argument("secret"))));

        assert_eq!(fs_err::read_dir(dir.path()).unwrap().count(), 4);
        let oldest = fs_err::read_to_string(dir.path().join("audit.log.3")).unwrap();
        let calls = oldest.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["call"].take());
        assert!(calls.into_iter().all(|call| call == "a\nb") && !oldest.is_empty() && !oldest.contains("secret"));
    }
}
