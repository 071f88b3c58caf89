//! The program among other programs: kubectl, completions, pipes and terminals.

use std::process::Stdio;

use futures::{StreamExt, stream};
use tokio::{io::AsyncReadExt, process::Command};

use crate::{
    console::manifest,
    support::{Cluster, LOAM, name, refused, stdout},
};

#[tokio::test]
async fn as_a_plugin_it_goes_by_kubectls_name() {
    let dir = tempfile::tempdir().unwrap();
    let plugin = dir.path().join("kubectl-ate");
    std::os::unix::fs::symlink(LOAM, &plugin).unwrap();
    let says = async |line: &str| stdout(Command::new(&plugin).args(line.split(' ')).output().await.unwrap());
    assert!(says("get actors --help").await.contains("Usage: kubectl ate get actor "));
    assert!(says("--help").await.contains("  kubectl ate create atespace demo"));
    assert!(says("--version").await.starts_with("kubectl-ate "));
    assert!(says("completion zsh").await.starts_with("#compdef kubectl-ate"));
}

#[tokio::test]
async fn bash_completes_commands_flags_and_values() {
    for (typed, expected) in [("sus", "suspend"), ("get eg", "egress-policy"), ("wait actor --for ru", "running")] {
        let script = format!(
            "source <(\"$0\" completion bash); COMP_WORDS=(loam {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _loam loam \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo -n \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(stdout(Command::new("bash").args(["-c", &script, LOAM]).output().await.unwrap()), expected);
    }
}

#[tokio::test]
async fn a_list_of_several_pages_is_whole_and_ends_quietly_on_a_closed_pipe() {
    let cluster = Cluster::without_workers().await;
    stdout(cluster.fed("create actor-template -f -", &manifest("counter")).await);
    let names: Vec<_> = (0..1001).map(|n| format!("a{n:04}")).collect();
    let create = async |actor| drop(cluster.new_actor(&format!("demo/{actor}")).await);
    stream::iter(&names).for_each_concurrent(32, create).await;

    assert_eq!(cluster.column("get actors -A --preview --trace", "NAME").await, names);
    assert_eq!(cluster.column("get actors a0002 a0001 -a demo", "NAME").await, names[1..3]);
    assert_eq!(cluster.json("get actors -a demo").await["actors"][1000]["metadata"]["name"], "a1000");
    for line in ["get actors -A", "get actors -A -o yaml", "get actor a0000 -a demo -o json", "completion bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = cluster.command(line).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
    }
}

#[tokio::test]
async fn a_wait_shows_progress_on_a_terminal_only_and_ends_with_its_goal() {
    let cluster = Cluster::without_workers().await;
    stdout(cluster.fed("create actor-template -f -", &manifest("counter")).await);
    refused(cluster.loam("wait actor-template counter -a demo").await, &["will have no golden snapshot"]);
    refused(cluster.loam("wait actor one -a demo --for running").await, &["actor demo/one does not exist"]);
    let late = cluster.loam("wait actor one -a demo --for created --timeout 1s").await;
    assert!(late.stderr.starts_with(b"Error: timed out after 1s waiting for actor demo/one: "));

    let result = cluster.dir().join("result");
    let line = format!("{LOAM} wait actor one -a demo --for created --timeout 1m >{}", result.display());
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env("TERM", "xterm").env_remove("NO_COLOR");
    terminal.env("LOAM_CONFIG", cluster.dir().join("config.yaml")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut terminal = terminal.kill_on_drop(true).spawn().expect("script is missing; run `make setup`");
    let (mut screen, mut shown) = (terminal.stdout.take().unwrap(), Vec::new());
    while !String::from_utf8_lossy(&shown).contains("Waiting for actor demo/one: it does not exist") {
        assert_ne!(screen.read_buf(&mut shown).await.unwrap(), 0, "{}", String::from_utf8_lossy(&shown));
    }
    cluster.api().create_actor(&name("demo/one"), &name("demo/counter"), None).await.unwrap();
    screen.read_to_end(&mut shown).await.unwrap();
    assert!(terminal.wait().await.unwrap().success());
    assert!(fs_err::read_to_string(result).unwrap().starts_with("ATESPACE   NAME   "));

    let (gone, _) =
        tokio::join!(cluster.says("wait actor one -a demo --for deleted"), cluster.says("delete actor one -a demo"));
    assert_eq!(gone, "actor demo/one is gone\n");
}
