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
        Self::cost(what, "ms", loam, peer, target)
    }

    /// Less is better.
    pub fn cost(what: &str, unit: &str, loam: f64, peer: f64, target: Option<f64>) -> Self {
        Self { what: format!("{what} ({unit})"), loam, peer, ratio: peer / loam, target }
    }

    pub fn rate(what: &str, loam: f64, peer: f64, target: Option<f64>) -> Self {
        Self { what: format!("{what} (per second)"), loam, peer, ratio: loam / peer, target }
    }

    /// For what should never happen. As 0 / 0 is no ratio, it is 1 if that held and 0 if not.
    pub fn never(what: &str, count: u32) -> Self {
        let ratio = f64::from(count == 0);
        Self { what: format!("{what} (count)"), loam: count.into(), peer: 0.0, ratio, target: Some(1.0) }
    }
}

/// By nearest rank.
pub fn percentile(samples: &mut [Duration], percent: usize) -> Duration {
    samples.sort_unstable();
    samples.get((samples.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

fn figure(value: f64) -> String {
    if value < 10.0 { format!("{value:.2}") } else { format!("{value:.1}") }
}

pub fn publish(rows: &[Row], file: &Path) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(["What", "Loam", "Peer", "Ratio", "Target"]);
    for Row { what, loam, peer, ratio, target } in rows {
        let verdict = |target: f64| format!("{target}: {}", if *ratio >= target { "met" } else { "MISSED" });
        let target = target.map(verdict).unwrap_or_default();
        table.add_row([what.clone(), figure(*loam), figure(*peer), format!("{ratio:.2}"), target]);
    }
    println!("{table}");
    fs_err::create_dir_all(file.with_file_name(""))?;
    Ok(fs_err::write(file, serde_json::to_string_pretty(rows)?)?)
}
