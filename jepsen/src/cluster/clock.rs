//! A server's wall clock, which libfaketime shifts by the offset in a file.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use crate::tool;

pub struct Clock {
    offset_file: PathBuf,
}

impl Clock {
    /// How long a running process may take to notice a new offset.
    pub const LAG: Duration = Duration::from_secs(2);

    pub fn create(dir: &Path) -> Result<Self> {
        let clock = Self { offset_file: dir.join("clock") };
        clock.shift(0)?;
        Ok(clock)
    }

    pub fn shift(&self, seconds: i64) -> Result<()> {
        let staged = self.offset_file.with_extension("new");
        fs_err::write(&staged, format!("{seconds:+}\n"))?;
        Ok(fs_err::rename(staged, &self.offset_file)?)
    }

    /// Makes `command` read this clock. Its monotonic clock stays true, since the kernel times its waits by that one.
    pub fn govern<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command
            .env("LD_PRELOAD", tool::libfaketime())
            .env("FAKETIME_TIMESTAMP_FILE", &self.offset_file)
            .env("FAKETIME_CACHE_DURATION", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1")
    }

    /// How many seconds ahead a process finds this clock to be.
    pub fn measure(&self) -> Result<i64> {
        let shown = self.govern(&mut Command::new("date")).arg("+%s").output()?.stdout;
        let now = i64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_secs())?;
        Ok(String::from_utf8(shown)?.trim().parse::<i64>()? - now)
    }
}
