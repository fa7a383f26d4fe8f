//! A sandbox whose flags can change while it runs, for `neighbour.py`.
//!
//! It prints its address. Each line of input then holds all its flags from there on, and is answered with the load
//! since the last line, as JSON.

use clap::Parser;
use firehaul_sandbox::{Config, Load, Sandbox};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    config: Config,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> anyhow::Result<()> {
    let sandbox = Sandbox::start(Config::default()).await?;
    println!("{}", sandbox.address());
    for line in std::io::stdin().lines() {
        let flags = Flags::try_parse_from(line?.split_whitespace())?;
        let Load { served, unused, waits } = sandbox.take_load();
        sandbox.configure(|config| *config = flags.config);
        println!("{}", serde_json::json!({ "served": served, "unused": unused, "waits": waits }));
    }
    Ok(())
}
