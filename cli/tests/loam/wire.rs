//! The tests in `../python`, whose client shares no code with Loam.

use tokio::process::Command;

use crate::support::LOAM;

async fn run(module: &str) {
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-B", "-m", "unittest", module]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python"));
    let output = python.env("LOAM", LOAM).env("no_proxy", "*").env("NO_PROXY", "*").output().await.unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("Ran 0 tests"), "{report}");
}

#[tokio::test]
async fn grpcio_finds_the_contract_kept() {
    run("test_contract").await;
}

#[tokio::test]
async fn grpcio_replays_the_known_clients() {
    run("test_clients").await;
}

#[tokio::test]
async fn pyjwt_and_loam_accept_each_others_tokens() {
    run("test_tokens").await;
}
