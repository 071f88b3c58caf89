use anyhow::Result;
use clap::Args;
use clap_complete::Shell;

use crate::output::print;

/// Print the script that teaches a shell to complete commands and flags
///
/// For bash, put `source <(loam completion bash)` in ~/.bashrc; zsh is alike. For fish, write it to
/// ~/.config/fish/completions/loam.fish.
#[derive(Args)]
pub(super) struct Completion {
    shell: Shell,
}

impl Completion {
    pub fn run(self, mut command: clap::Command) -> Result<()> {
        // The generator panics on a closed pipe.
        let (mut script, program) = (Vec::new(), command.get_name().to_owned());
        clap_complete::generate(self.shell, &mut command, program, &mut script);
        print(&String::from_utf8(script)?)
    }
}
