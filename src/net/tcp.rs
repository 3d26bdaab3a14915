//! Real sockets.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};

use super::{Connector, Socket};
use crate::{BoxFuture, Config};

const KEEPALIVE: Duration = Duration::from_secs(60);

/// The connector that a client uses unless it is given another.
#[derive(Clone, Debug)]
pub struct TcpConnector {
    send_buffer: Option<usize>,
    receive_buffer: Option<usize>,
    /// The kernel's backstop, well above anything that the client waits for an acknowledgement.
    #[cfg(target_os = "linux")]
    user_timeout: Duration,
    #[cfg(target_os = "linux")]
    has_proxy: bool,
}

impl TcpConnector {
    /// A connector with the socket settings of `config`.
    pub fn new(config: &Config) -> Self {
        Self {
            send_buffer: config.send_buffer_bytes,
            receive_buffer: config.receive_buffer_bytes,
            #[cfg(target_os = "linux")]
            user_timeout: config
                .request_timeout
                .saturating_add(2 * KEEPALIVE)
                .min(Duration::from_secs(86_400)),
            #[cfg(target_os = "linux")]
            has_proxy: config.proxy_url.is_some(),
        }
    }

    fn tune(&self, socket: &SockRef<'_>) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        if let Some(bytes) = self.send_buffer {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.receive_buffer {
            socket.set_recv_buffer_size(bytes)?;
        }
        // Backstops only, and some sandboxes lack them.
        let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_user_timeout(Some(self.user_timeout));
        Ok(())
    }
}

impl Connector for TcpConnector {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()?
            } else {
                TcpSocket::new_v6()?
            };
            self.tune(&SockRef::from(&socket))?;
            let stream = socket.connect(address).await?;
            #[cfg(target_os = "linux")]
            if self.has_proxy {
                return Ok(Box::new(super::quick_ack::QuickAck(stream)) as Box<dyn Socket>);
            }
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }
}

impl Socket for TcpStream {
    #[cfg(target_os = "linux")]
    fn tcp_state(&self) -> Option<super::TcpState> {
        super::tcp_info::read(self)
    }

    fn reset_on_drop(&self) {
        // On failure the socket still closes, only politely.
        let _ = SockRef::from(self).set_linger(Some(Duration::ZERO));
    }
}
