//! What the Rust drivers share.

pub mod service;

use std::fmt::Display;

pub type Result = std::result::Result<(), Box<dyn std::error::Error>>;

pub struct Args {
    pub produces: bool,
    pub servers: String,
    pub topic: String,
    pub tuned: bool,
}

pub fn args() -> Args {
    let args: Vec<String> = std::env::args().collect();
    Args {
        produces: args[1] == "produce",
        servers: args[2].clone(),
        topic: args[3].clone(),
        tuned: args.len() > 4,
    }
}

/// Blocks the main thread, which runs no task: tokio's stdin would add a thread's wake-up to each record.
pub fn lines() -> impl Iterator<Item = String> {
    std::io::stdin().lines().map_while(|line| line.ok())
}

pub fn report(offset: std::result::Result<i64, impl Display>) {
    match offset {
        Ok(offset) => println!("{{\"offset\": {offset}}}"),
        Err(error) => println!("{{\"error\": {:?}}}", error.to_string()),
    }
}
