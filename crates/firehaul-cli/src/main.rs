//! The `firehaul` binary.

fn main() -> std::process::ExitCode {
    firehaul_cli::main(std::env::args_os().collect()).into()
}
