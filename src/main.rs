//! The `pgsweep` command.

fn main() -> std::process::ExitCode {
    pgsweep::cli::main()
}
