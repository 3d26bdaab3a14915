//! `redial doctor`.

mod connect;
mod output;

use crate::{Failure, Options};

/// Say what is wrong, and how to fix it
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    Connect(connect::Args),
}

pub async fn run(args: Args, options: &Options) -> Result<(), Failure> {
    let Subject::Connect(args) = args.subject;
    connect::run(args, options).await
}
