//! `floor produce|consume|pack CODEC PORT`: the copies, CRC and codec that redial's libraries make, and no Kafka.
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
const BATCH: usize = 1_000_000;
const LZ4_BLOCK: usize = 64 << 10;
/// Large enough that system calls cost little, and small enough to stay in the processor's cache.
const WRITE: usize = 128 << 10;
/// A block's size and CRC.
const HEAD: usize = 8;

fn produce(codec: &str, mut output: impl Write) -> Result {
    let (mut stdin, mut plain) = (io::stdin().lock(), vec![0; BATCH]);
    let (mut buffer, mut filled) = (vec![0; 2 * BATCH], 0);
    let mut zstd = zrip::CompressContext::new(1)?;
    loop {
        let (head, room) = buffer[filled..].split_at_mut(HEAD);
        let read = stdin.read(match codec {
            "lz4" => &mut plain[..LZ4_BLOCK],
            "zstd" => &mut plain,
            _ => &mut room[..WRITE],
        })?;
        let size = match codec {
            _ if read == 0 => return Ok(output.write_all(&buffer[..filled])?),
            "lz4" => lz4_flex::compress_into(&plain[..read], room)?,
            "zstd" => (&mut *room).write(&zstd.compress(&plain[..read])?)?,
            _ => read,
        };
        let fields = [size as u32, crc32c::crc32c(&room[..size])].map(u32::to_be_bytes);
        head.copy_from_slice(fields.as_flattened());
        filled += HEAD + size;
        if filled >= WRITE {
            output.write_all(&buffer[..std::mem::take(&mut filled)])?;
        }
    }
}

/// Asks for a batch at a time. On loopback, the reader of an endless stream would also pay for sending it.
struct Fetches(io::Take<TcpStream>);

impl Read for Fetches {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            self.0.get_mut().write_all(&[0])?;
            self.0.set_limit(BATCH as u64);
        }
        self.0.read(buffer)
    }
}

fn consume(codec: &str, mut input: Fetches, mut output: File) -> Result {
    let (mut block, mut plain) = (vec![0; 2 * BATCH], vec![0; LZ4_BLOCK]);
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
        _ => consume(codec, Fetches(TcpStream::connect(address)?.take(0)), stdout),
    }
}
