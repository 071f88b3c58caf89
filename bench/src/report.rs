use std::{path::Path, time::Duration};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    what: String,
    loam: f64,
    peer: f64,
    /// Above 1, Loam is better.
    ratio: f64,
    target: Option<f64>,
}

impl Row {
    pub fn latency(what: &str, loam: Duration, peer: Duration, target: Option<f64>) -> Self {
        let (loam, peer) = (loam.as_secs_f64() * 1e3, peer.as_secs_f64() * 1e3);
        Self { what: format!("{what} (ms)"), loam, peer, ratio: peer / loam, target }
    }
}

/// By nearest rank.
pub fn percentile(samples: &mut [Duration], percent: usize) -> Duration {
    samples.sort_unstable();
    samples.get((samples.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

pub fn publish(rows: &[Row], file: &Path) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(["What", "Loam", "Peer", "Ratio", "Target"]);
    for Row { what, loam, peer, ratio, target } in rows {
        let verdict = |target: f64| format!("{target}: {}", if *ratio >= target { "met" } else { "MISSED" });
        let target = target.map(verdict).unwrap_or_default();
        table.add_row([what.clone(), format!("{loam:.1}"), format!("{peer:.1}"), format!("{ratio:.2}"), target]);
    }
    println!("{table}");
    fs_err::create_dir_all(file.with_file_name(""))?;
    Ok(fs_err::write(file, serde_json::to_string_pretty(rows)?)?)
}
