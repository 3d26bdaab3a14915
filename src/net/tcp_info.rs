//! Reads Linux's `TCP_INFO`.

use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::time::Duration;

use nix::sys::socket::getsockopt;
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
const LENGTH: usize = 148;

mod option {
    use std::ffi::OsString;

    use nix::libc::{self, IPPROTO_TCP, TCP_INFO};
    use nix::sys::socket::sockopt::GetOsString;
    use nix::{getsockopt_impl, sockopt_impl};

    use super::{LENGTH, Unread};

    sockopt_impl!(Answer, GetOnly, IPPROTO_TCP, TCP_INFO, [u8; LENGTH]);
    sockopt_impl!(
        AsLongAsAnswer,
        GetOnly,
        IPPROTO_TCP,
        TCP_INFO,
        OsString,
        GetOsString<Unread>
    );
}

/// Takes an answer of which only the length is wanted.
///
/// nix allows a short answer only for a string, which it ends at the first zero. So this shows it
/// none, and the string is as long as the answer.
#[repr(transparent)]
struct Unread(MaybeUninit<[u8; LENGTH]>);

impl AsMut<[u8]> for Unread {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.write([b'.'; LENGTH])
    }
}

pub(super) fn read(stream: &TcpStream) -> Option<TcpState> {
    static IS_WHOLE: OnceLock<bool> = OnceLock::new();
    if IS_WHOLE.get().is_none() {
        let answer = getsockopt(stream, option::AsLongAsAnswer).ok()?;
        IS_WHOLE.get_or_init(|| answer.len() == LENGTH);
    }
    // nix would panic on a short answer, which QEMU's user mode and Linux before 4.6 give.
    IS_WHOLE.get().filter(|is_whole| **is_whole)?;
    parse(&getsockopt(stream, option::Answer).ok()?)
}

fn parse(info: &[u8; LENGTH]) -> Option<TcpState> {
    let field =
        |at: usize| u32::from_ne_bytes([info[at], info[at + 1], info[at + 2], info[at + 3]]);
    let acknowledged = u64::from_ne_bytes(*info[BYTES_ACKED..].first_chunk()?);
    // Linux counts the SYN as a byte. gVisor counts nothing, which would read as nothing lost.
    (acknowledged > 0).then(|| TcpState {
        unacknowledged: field(UNACKED),
        retransmissions: field(TOTAL_RETRANS),
        unanswered_probes: info[PROBES].into(),
        unsent: field(NOTSENT_BYTES),
        acknowledged,
        since_acknowledgement: Duration::from_millis(field(LAST_ACK_RECV).into()),
        round_trip: Duration::from_micros(field(RTT).into()),
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::mem::offset_of;

    use nix::libc::{self, IPPROTO_TCP, TCP_MAXSEG};
    use nix::sys::socket::sockopt::GetOsString;
    use nix::{getsockopt_impl, sockopt_impl};
    use tokio::net::TcpListener;

    use super::*;

    /// The start of `struct tcp_info`, as `linux/tcp.h` lays it out.
    #[repr(C)]
    struct Layout {
        state_to_retransmits: [u8; 3],
        probes: u8,
        backoff_to_flags: [u8; 4],
        rto_to_rcv_mss: [u32; 4],
        unacked: u32,
        sacked_to_last_data_recv: [u32; 7],
        last_ack_recv: u32,
        pmtu_and_rcv_ssthresh: [u32; 2],
        rtt: u32,
        rttvar_to_rcv_space: [u32; 7],
        total_retrans: u32,
        pacing_rates: [u64; 2],
        bytes_acked: u64,
        bytes_received: u64,
        segs: [u32; 2],
        notsent_bytes: u32,
    }

    fn answer(fields: &[(usize, &[u8])]) -> [u8; LENGTH] {
        let mut info = [0; LENGTH];
        for (at, value) in fields {
            info[*at..][..value.len()].copy_from_slice(value);
        }
        info
    }

    async fn connected() -> (TcpStream, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await;
        (stream.unwrap(), listener)
    }

    #[test]
    fn each_counter_comes_from_its_place() {
        let info = answer(&[
            (offset_of!(Layout, probes), &[1]),
            (offset_of!(Layout, unacked), &2u32.to_ne_bytes()),
            (offset_of!(Layout, last_ack_recv), &3u32.to_ne_bytes()),
            (offset_of!(Layout, rtt), &4u32.to_ne_bytes()),
            (offset_of!(Layout, total_retrans), &5u32.to_ne_bytes()),
            (offset_of!(Layout, bytes_acked), &(6u64 << 32).to_ne_bytes()),
            (offset_of!(Layout, notsent_bytes), &7u32.to_ne_bytes()),
        ]);
        let expected = TcpState {
            unanswered_probes: 1,
            unacknowledged: 2,
            since_acknowledgement: Duration::from_millis(3),
            round_trip: Duration::from_micros(4),
            retransmissions: 5,
            acknowledged: 6 << 32,
            unsent: 7,
        };
        assert_eq!(parse(&info), Some(expected));
    }

    #[test]
    fn a_state_and_a_round_trip_without_counters_are_no_answer() {
        let established = (0, &[1][..]);
        assert_eq!(parse(&answer(&[])), None);
        assert_eq!(
            parse(&answer(&[established, (RTT, &250u32.to_ne_bytes())])),
            None
        );
    }

    #[tokio::test]
    async fn a_short_answer_shows_its_length() {
        // This option is an `int`, as every one of TCP's is to QEMU.
        sockopt_impl!(
            Short,
            GetOnly,
            IPPROTO_TCP,
            TCP_MAXSEG,
            OsString,
            GetOsString<Unread>
        );
        let (stream, _listener) = connected().await;
        assert_eq!(getsockopt(&stream, Short).unwrap().len(), 4);
    }

    #[tokio::test]
    async fn linux_has_counters_before_the_first_byte_is_sent() {
        let (stream, _listener) = connected().await;
        assert_eq!(read(&stream).unwrap().acknowledged, 1);
    }
}
