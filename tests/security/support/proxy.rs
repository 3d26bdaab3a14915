//! A SOCKS5 and HTTP proxy in memory, which knows names that the client's DNS doesn't.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use redial::config::Endpoint;
use redial::net::Connector;
use redial::testkit::{Destination, Network};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy_bidirectional};

use super::web::read_head;

#[derive(Clone)]
pub struct Proxy {
    net: Network,
    pub state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
pub struct ProxyState {
    pub names: BTreeMap<String, IpAddr>,
    /// The `user:password` that it insists on.
    pub login: Option<&'static str>,
    pub forbids: bool,
    /// What it was asked to connect to.
    pub targets: Vec<String>,
    pub logins: usize,
}

/// A reply of SOCKS5, and HTTP's status for the same.
type Reply = (u8, &'static str);

impl Proxy {
    pub fn new(net: &Network) -> Self {
        Self {
            net: net.clone(),
            state: Arc::default(),
        }
    }

    pub fn destination(&self) -> Destination {
        let proxy = self.clone();
        Destination::server(move |stream| {
            let proxy = proxy.clone();
            async move { drop(proxy.serve(stream).await) }
        })
    }

    async fn serve(self, mut client: DuplexStream) -> io::Result<()> {
        let is_socks = client.read_u8().await? == 5;
        let target = if is_socks {
            self.socks_target(&mut client).await?
        } else {
            self.http_target(&mut client).await?
        };
        let server = self.connect(target).await;
        let (code, status) = *server.as_ref().err().unwrap_or(&(0, "200 OK"));
        if is_socks {
            client.write_all(&[5, code, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        } else {
            (client.write_all(format!("HTTP/1.1 {status}\r\nVia: test\r\n\r\n").as_bytes()))
                .await?;
        }
        let mut server = server.map_err(|_| io::ErrorKind::ConnectionRefused)?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    async fn connect(&self, target: Endpoint) -> Result<Box<dyn redial::net::Socket>, Reply> {
        let ip = {
            let mut state = self.state.lock();
            state.targets.push(target.to_string());
            if state.forbids {
                return Err((2, "403 Forbidden"));
            }
            let known = state.names.get(&target.host).copied();
            known
                .or(target.host.parse().ok())
                .ok_or((4, "502 Bad Gateway"))?
        };
        let connected = self.net.connect((ip, target.port).into()).await;
        connected.map_err(|_| (5, "503 Service Unavailable"))
    }

    fn admits(&self, login: Option<String>) -> bool {
        let mut state = self.state.lock();
        state.logins += 1;
        state.login.is_none() || state.login == login.as_deref()
    }

    async fn socks_target(&self, client: &mut DuplexStream) -> io::Result<Endpoint> {
        let offers_login = counted(client).await?.contains('\x02');
        if !offers_login {
            let method = if self.admits(None) { 0 } else { 0xff };
            client.write_all(&[5, method]).await?;
        } else {
            client.write_all(&[5, 2]).await?;
            client.read_u8().await?;
            let login = format!("{}:{}", counted(client).await?, counted(client).await?);
            client
                .write_all(&[1, u8::from(!self.admits(Some(login)))])
                .await?;
        }
        let host = match client.read_u32().await?.to_be_bytes() {
            [5, 1, 0, 1] => Ipv4Addr::from(client.read_u32().await?).to_string(),
            [5, 1, 0, 3] => counted(client).await?,
            other => panic!("{other:?}"),
        };
        Ok(Endpoint::new(host, client.read_u16().await?))
    }

    async fn http_target(&self, client: &mut DuplexStream) -> io::Result<Endpoint> {
        let head = read_head(client).await?;
        let login = (head.lines()).find_map(|it| it.strip_prefix("Proxy-Authorization: Basic "));
        let login = login.map(|it| String::from_utf8(BASE64_STANDARD.decode(it).unwrap()).unwrap());
        if !self.admits(login) {
            client.write_all(b"HTTP/1.1 407 Who\r\n\r\n").await?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(head.split(' ').nth(1).unwrap().parse().unwrap())
    }
}

/// A length of one byte, and then that many.
async fn counted(stream: &mut DuplexStream) -> io::Result<String> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes).unwrap())
}
