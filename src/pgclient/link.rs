//! A blocking socket, with or without TLS, that one thread can write to while another reads.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream, ToSocketAddrs},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{ClientConnection, pki_types::ServerName};

use super::{
    failure::unavailable,
    tls,
    url::{Address, Url},
};
use crate::error::{Class, Error, Reason, Result};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xD2, 0x16, 0x2F];

enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

pub struct Link {
    socket: Socket,
    /// Also keeps two writers' messages apart.
    tls: Mutex<Option<ClientConnection>>,
}

impl Link {
    pub fn open(url: &Url, address: &Address, encrypted: bool) -> Result<Self> {
        if address.is_unix() {
            let stream = UnixStream::connect(format!("{}/.s.PGSQL.{}", address.host, address.port)).map_err(broken)?;
            stream.set_write_timeout(Some(url.connect_timeout)).map_err(broken)?;
            return Ok(Self { socket: Socket::Unix(stream), tls: Mutex::new(None) });
        }
        let mut stream = dial(address, url.connect_timeout).map_err(broken)?;
        let tls = encrypted.then(|| start_tls(url, address, &mut stream)).transpose()?;
        Ok(Self { socket: Socket::Tcp(stream), tls: Mutex::new(tls) })
    }

    /// What SCRAM binds itself to, if there is TLS.
    pub fn end_point(&self) -> Option<Vec<u8>> {
        tls::end_point(self.tls.lock().as_ref()?.peer_certificates()?.first()?)
    }

    pub fn send(&self, mut bytes: &[u8]) -> Result<()> {
        match (&mut *self.tls.lock(), &self.socket) {
            (Some(tls), Socket::Tcp(stream)) => {
                while !bytes.is_empty() {
                    bytes = &bytes[tls.writer().write(bytes).map_err(broken)?..];
                    while tls.wants_write() {
                        tls.write_tls(&mut &*stream).map_err(broken)?;
                    }
                }
                Ok(())
            }
            (_, Socket::Tcp(stream)) => (&*stream).write_all(bytes).map_err(broken),
            (_, Socket::Unix(stream)) => (&*stream).write_all(bytes).map_err(broken),
        }
    }

    /// Appends what arrives within `wait`, and returns how many bytes the socket gave.
    pub fn receive(&self, wait: Duration, scratch: &mut [u8], inbox: &mut Vec<u8>) -> Result<usize> {
        let read = match &self.socket {
            Socket::Tcp(stream) => stream.set_read_timeout(Some(wait)).and_then(|()| (&*stream).read(scratch)),
            Socket::Unix(stream) => stream.set_read_timeout(Some(wait)).and_then(|()| (&*stream).read(scratch)),
        };
        let count = match read {
            Ok(0) => return Err(unavailable("the server closed the connection")),
            Ok(count) => count,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return Ok(0),
            Err(error) => return Err(broken(error)),
        };
        let mut received = &scratch[..count];
        match &mut *self.tls.lock() {
            None => inbox.extend_from_slice(received),
            Some(tls) => {
                while tls.read_tls(&mut received).map_err(broken)? > 0 {
                    let state = tls.process_new_packets().map_err(|error| unavailable(error.to_string()))?;
                    let start = inbox.len();
                    inbox.resize(start + state.plaintext_bytes_to_read(), 0);
                    tls.reader().read_exact(&mut inbox[start..]).map_err(broken)?;
                    if received.is_empty() {
                        break;
                    }
                }
            }
        }
        Ok(count)
    }

    /// Ends any read or write that another thread is in.
    pub fn shut_down(&self) {
        let _ = match &self.socket {
            Socket::Tcp(stream) => stream.shutdown(Shutdown::Both),
            Socket::Unix(stream) => stream.shutdown(Shutdown::Both),
        };
    }
}

fn dial(address: &Address, patience: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, patience));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    Ok(stream)
}

fn start_tls(url: &Url, address: &Address, stream: &mut TcpStream) -> Result<ClientConnection> {
    let config = Arc::new(tls::client_config(url)?);
    let mut answer = [0];
    stream.write_all(&SSL_REQUEST).and_then(|()| stream.read_exact(&mut answer)).map_err(broken)?;
    match &answer {
        b"S" => {}
        b"N" => return Err(refused("the server does not offer TLS")),
        _ => return Err(unavailable("the server is not taking connections, or is not PostgreSQL")),
    }
    let name = ServerName::try_from(address.host.clone()).map_err(|_| refused("TLS cannot use this host name"))?;
    let mut tls = ClientConnection::new(config, name).map_err(|error| refused(&format!("TLS failed: {error}")))?;
    while tls.is_handshaking() {
        tls.complete_io(stream).map_err(|error| match error.kind() {
            ErrorKind::InvalidData => refused(&format!("TLS failed: {error}")),
            _ => broken(error),
        })?;
    }
    Ok(tls)
}

fn refused(cause: &str) -> Error {
    Error::new(Class::FailedPrecondition, Reason::PostgresConnectionRefused, cause)
        .remedy("Check the server's certificate, and the URL's host, sslmode and sslrootcert")
}

fn broken(error: io::Error) -> Error {
    unavailable(error.to_string())
}
