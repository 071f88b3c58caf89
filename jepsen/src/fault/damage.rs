//! Files that change behind a stopped server's back.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use walkdir::WalkDir;

use super::{Scene, membership};

/// The server must refuse to run, since it may have lost votes and entries that others count on.
pub async fn log(scene: &mut Scene<'_>) -> Result<String> {
    scene.server().kill().await?;
    let harm = harm_file(&scene.server().disk.data().join("raft.log"), scene.step.choice)?;
    scene.server().start()?;
    let status = scene.server().exit().await.with_context(|| format!("its log has {harm}"))?;
    let said = scene.server().last_words();
    ensure!(!status.success() && said.contains("damaged"), "with {harm} in its log, it ended with {status}: {said}");
    scene.server().disk.wipe()?;
    membership::rejoin(scene).await?;
    Ok(format!("{} refused a log with {harm}, and rejoined empty", scene.victim))
}

/// The damage may lie in bytes that no longer matter. So the server may run on, but only with the same state as others.
pub async fn state(scene: &mut Scene<'_>) -> Result<String> {
    scene.server().kill().await?;
    let data = scene.server().disk.data();
    let entries: Vec<_> = WalkDir::new(data.join("state")).sort_by_file_name().into_iter().try_collect()?;
    let files =
        entries.iter().filter_map(|entry| Some((entry.metadata().ok().filter(|m| m.is_file())?.len(), entry.path())));
    let largest = files.filter(|(length, _)| *length > 0).k_largest(2).collect_vec();
    ensure!(!largest.is_empty(), "the engine has no files");
    let (_, file) = scene.step.pick(&largest);
    let harm = format!("{} in {}", harm_file(file, scene.step.choice)?, file.strip_prefix(&data)?.display());
    scene.server().start()?;

    // An audit leaves out the replicas that it cannot reach, so this one must be back first.
    let audit = async { scene.cluster.converge().await.map(|_| scene.cluster.audit())?.await }.await;
    let victim = scene.victim;
    let reaction = if scene.server().is_running()? {
        audit.with_context(|| format!("{victim} runs with {harm}"))?;
        // Damage that has not been read yet would stop the server during some later fault.
        scene.server().kill_if_running().await?;
        "matched the others"
    } else {
        "stopped"
    };
    scene.server().disk.wipe()?;
    membership::rejoin(scene).await?;
    Ok(format!("with {harm}, {victim} {reaction}; it rejoined empty"))
}

fn harm_file(path: &Path, choice: u16) -> Result<String> {
    let mut bytes = fs_err::read(path)?;
    let harm = harm(&mut bytes, choice).with_context(|| format!("{} is empty", path.display()))?;
    fs_err::write(path, bytes)?;
    Ok(harm)
}

/// Harms the first half of what was written. Harm at the very end would pass for a write that a crash cut short.
fn harm(bytes: &mut Vec<u8>, choice: u16) -> Option<String> {
    const PAGE: [u8; 4096] = [0; _];
    // Files are allocated ahead, and what lies past their written part is zero.
    let pages = bytes.chunks(PAGE.len()).take_while(|page| **page != PAGE).count();
    let last = bytes.iter().take(pages * PAGE.len()).rposition(|byte| *byte != 0)?;
    let at = last / 2 * usize::from(choice) / usize::from(u16::MAX);
    if choice.is_multiple_of(3) {
        bytes.truncate(at);
        Some(format!("nothing after byte {at}"))
    } else {
        bytes[at] ^= 1 << (choice % 8);
        Some(format!("a flipped bit in byte {at}"))
    }
}
