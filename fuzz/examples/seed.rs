//! Writes each target's first inputs to `fuzz/corpus`.

use std::path::Path;
use std::{fs, io};

use redial_fuzz::TARGETS;

fn main() -> io::Result<()> {
    for target in TARGETS {
        save(target.name, "encoded", (target.seeds)())?;
    }
    Ok(())
}

fn save(target: &str, source: &str, inputs: Vec<Vec<u8>>) -> io::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("corpus")
        .join(target);
    fs::create_dir_all(&folder)?;
    println!("{target}: {} {source}", inputs.len());
    for (index, input) in inputs.iter().enumerate() {
        fs::write(folder.join(format!("{source}-{index}")), input)?;
    }
    Ok(())
}
