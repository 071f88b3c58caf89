use std::{io, process::ExitCode};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = loam::Cli::from_arguments().run().await else { return ExitCode::SUCCESS };
    // As under `loam get actor -A | head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    loam::note(&format!("Error: {}", loam_proto::chain(&*error)));
    ExitCode::FAILURE
}
