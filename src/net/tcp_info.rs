//! Reads Linux's `TCP_INFO`.

use std::sync::LazyLock;
use std::time::Duration;

use nix::libc::{IPPROTO_TCP, TCP_INFO};
use nix::sys::socket::getsockopt;
use nix::sys::utsname::uname;
use tokio::net::TcpStream;

use super::TcpState;

// Offsets into `struct tcp_info`.
const PROBES: usize = 3;
const UNACKED: usize = 24;
const LAST_ACK_RECV: usize = 56;
const RTT: usize = 68;
const TOTAL_RETRANS: usize = 100;
const BYTES_ACKED: usize = 120;
const NOTSENT_BYTES: usize = 144;

/// nix panics on a short answer, and a kernel before 4.6 gives one.
static KERNEL_COUNTS_BYTES: LazyLock<bool> = LazyLock::new(|| {
    let Ok(system) = uname() else { return false };
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(['.', '-'])
        .map(|part| part.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(4), Some(6))
});

mod option {
    use nix::{getsockopt_impl, libc, sockopt_impl};

    sockopt_impl!(
        TcpInfo,
        GetOnly,
        super::IPPROTO_TCP,
        super::TCP_INFO,
        [u8; 148]
    );
}

pub(super) fn read(stream: &TcpStream) -> Option<TcpState> {
    if !*KERNEL_COUNTS_BYTES {
        return None;
    }
    let info = getsockopt(stream, option::TcpInfo).ok()?;
    let field =
        |at: usize| u32::from_ne_bytes([info[at], info[at + 1], info[at + 2], info[at + 3]]);
    Some(TcpState {
        unacknowledged: field(UNACKED),
        retransmissions: field(TOTAL_RETRANS),
        unanswered_probes: info[PROBES].into(),
        unsent: field(NOTSENT_BYTES),
        acknowledged: u64::from_ne_bytes(*info[BYTES_ACKED..].first_chunk()?),
        since_acknowledgement: Duration::from_millis(field(LAST_ACK_RECV).into()),
        round_trip: Duration::from_micros(field(RTT).into()),
    })
}
