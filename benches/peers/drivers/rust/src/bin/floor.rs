//! `floor produce|consume|pack CODEC PORT`: the work that no client can avoid, and no Kafka.
//!
//! `produce` reads stdin in blocks, compresses each, computes its CRC and writes it to the port.
//! `consume` does the reverse, to stdout. `pack` writes to stdout what `produce` would send.
//! Nothing is done for each record, and every buffer is reused.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;

use lab_peers::service::Result;

/// The batch size of the `throughput` benchmark.
const BLOCK: usize = 1_000_000;
const LZ4_BLOCK: usize = 64 << 10;

fn produce(codec: &str, mut output: impl Write) -> Result {
    let size = if codec == "lz4" { LZ4_BLOCK } else { BLOCK };
    let (mut stdin, mut plain) = (io::stdin().lock(), vec![0; size]);
    let mut scratch = vec![0; 2 * size];
    let mut zstd = zrip::CompressContext::new(1)?;
    while let filled @ 1.. = stdin.read(&mut plain)? {
        let plain = &plain[..filled];
        let block = match codec {
            "lz4" => {
                let size = lz4_flex::compress_into(plain, &mut scratch)?;
                scratch[..size].into()
            }
            "zstd" => zstd.compress(plain)?,
            _ => plain.into(),
        };
        let head = [block.len() as u32, crc32c::crc32c(&block)].map(u32::to_be_bytes);
        output.write_all(head.as_flattened())?;
        output.write_all(&block)?;
    }
    Ok(())
}

fn consume(codec: &str, mut input: TcpStream, mut output: File) -> Result {
    let (mut block, mut plain) = (vec![0; 2 * BLOCK], vec![0; LZ4_BLOCK]);
    let (mut zstd, mut head) = (zrip::DecompressContext::new(), [[0; 4]; 2]);
    while input.read_exact(head.as_flattened_mut()).is_ok() {
        let [size, crc] = head.map(u32::from_be_bytes);
        let block = &mut block[..size as usize];
        input.read_exact(block)?;
        assert_eq!(crc32c::crc32c(block), crc);
        match codec {
            "lz4" => {
                let size = lz4_flex::decompress_into(block, &mut plain)?;
                output.write_all(&plain[..size])?
            }
            "zstd" => output.write_all(&zstd.decompress(block)?)?,
            _ => output.write_all(block)?,
        }
    }
    Ok(())
}

fn main() -> Result {
    let [_, role, codec, port] = &Vec::from_iter(std::env::args())[..] else {
        return Err("benches/peers/run starts this".into());
    };
    // `Stdout` would search the bytes for newlines.
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let address = (Ipv4Addr::LOCALHOST, port.parse()?);
    match &**role {
        "pack" => produce(codec, stdout),
        "produce" => produce(codec, TcpStream::connect(address)?),
        _ => consume(codec, TcpStream::connect(address)?, stdout),
    }
}
