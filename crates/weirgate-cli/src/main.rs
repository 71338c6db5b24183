//! The `weirgate` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    weirgate_cli::run(&Vec::from_iter(std::env::args_os())).into()
}
