//! `firehaul completions`.

use std::io::Write;

use clap_complete::Shell;

use crate::run::{Exit, Run};

const EXAMPLES: &str = "\
Examples:
  source <(firehaul completions bash)
  firehaul completions zsh > _firehaul
  firehaul completions fish > firehaul.fish

Put the first in ~/.bashrc, _firehaul in a folder of $fpath, or firehaul.fish in
~/.config/fish/completions.";

/// Print a script that lets your shell complete commands and flags
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Completions {
    /// The shell that will read it
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> Exit {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::usage::command(), "firehaul", &mut script);
        let printed = std::io::stdout().write_all(&script);
        printed.map_or_else(
            |cause| Run::new().explain(&firehaul::Error::stdout(cause)),
            |()| Exit::Done,
        )
    }
}
