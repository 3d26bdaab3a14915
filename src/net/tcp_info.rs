//! Reads Linux's `TCP_INFO`.

use std::time::Duration;

use nix::libc::{IPPROTO_TCP, TCP_INFO};
use nix::sys::socket::getsockopt;
use tokio::net::TcpStream;

use super::TcpState;

// Offsets into `struct tcp_info`.
const PROBES: usize = 3;
const UNACKED: usize = 24;
const LAST_ACK_RECV: usize = 56;
const RTT: usize = 68;
const TOTAL_RETRANS: usize = 100;

mod option {
    use nix::{getsockopt_impl, libc, sockopt_impl};

    // nix panics on a short answer, so ask only for the 104 bytes that every kernel has.
    sockopt_impl!(
        TcpInfo,
        GetOnly,
        super::IPPROTO_TCP,
        super::TCP_INFO,
        [u8; 104]
    );
}

pub(super) fn read(stream: &TcpStream) -> Option<TcpState> {
    let info = getsockopt(stream, option::TcpInfo).ok()?;
    let field =
        |at: usize| u32::from_ne_bytes([info[at], info[at + 1], info[at + 2], info[at + 3]]);
    Some(TcpState {
        unacknowledged: field(UNACKED),
        retransmissions: field(TOTAL_RETRANS),
        unanswered_probes: info[PROBES].into(),
        since_acknowledgement: Duration::from_millis(field(LAST_ACK_RECV).into()),
        round_trip: Duration::from_micros(field(RTT).into()),
    })
}
