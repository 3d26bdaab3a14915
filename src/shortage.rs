//! What this machine can run out of, which is no fault of any peer.

use std::io;

const EMFILE: i32 = if cfg!(windows) { 10024 } else { 24 };
const ENFILE: i32 = 23;

/// Something that a socket needs, and that this machine has run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Shortage {
    /// The process is at its limit of open files (`EMFILE`).
    #[error(
        "this process has no file descriptor left: raise its limit (ulimit -n), or look for a leak"
    )]
    ProcessDescriptors,
    /// The system is at its limit of open files (`ENFILE`).
    #[error("this machine has no file descriptor left: raise fs.file-max, or look for a leak")]
    SystemDescriptors,
    /// Every ephemeral port is taken.
    #[error(
        "this machine has no local port left: widen net.ipv4.ip_local_port_range, or open fewer connections"
    )]
    Ports,
}

impl Shortage {
    /// Reads the error of a socket that was opened on any free port.
    pub(crate) fn of(error: &io::Error) -> Option<Self> {
        match error.raw_os_error() {
            Some(EMFILE) => Some(Self::ProcessDescriptors),
            Some(ENFILE) if cfg!(unix) => Some(Self::SystemDescriptors),
            _ => (error.kind() == io::ErrorKind::AddrInUse).then_some(Self::Ports),
        }
    }
}
