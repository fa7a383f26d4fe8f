//! Ways to stop the command part of the way.

use std::process::{Child, Command, Stdio};

use crate::support::{Ended, Scene, eventually, finish};

pub(crate) fn signal(child: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// Runs a shell script in the command's folder and environment. `"$@"` is the command.
pub(crate) fn in_shell(command: &Command, script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", script, "sh"])
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap())
        .env_clear()
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    shell
}

/// What [`with_full_disk`] makes a write fail with.
pub(crate) const DISK_FULL: &str = "File too large";

/// No file can grow much beyond `bytes`.
pub(crate) fn with_full_disk(command: &Command, bytes: u64) -> Command {
    in_shell(command, &format!("trap '' XFSZ; ulimit -f {} && exec \"$@\"", bytes / 512 + 1))
}

/// Sends a signal once the sandbox has taken or given so many more records.
pub(crate) fn stop_after(scene: &Scene, command: &mut Command, records: u64, name: &str) -> Ended {
    let end = traffic(scene) + records;
    let mut child = command.spawn().unwrap();
    eventually(|| traffic(scene) >= end || child.try_wait().unwrap().is_some());
    assert!(child.try_wait().unwrap().is_none(), "it ended too soon: {:#?}", finish(child));
    signal(&child, name);
    finish(child)
}

pub(crate) fn traffic(scene: &Scene) -> u64 {
    let stats = scene.sandbox.stats();
    stats.applied + stats.streamed
}

pub(crate) fn size(scene: &Scene, name: &str) -> u64 {
    scene.path(name).metadata().map_or(0, |found| found.len())
}
