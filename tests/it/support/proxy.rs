//! A loopback TCP proxy that can fall silent, as a firewall does when it forgets a connection.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

pub struct Proxy {
    port: u16,
    accepted: Arc<AtomicUsize>,
    /// Connections are numbered from 0, and those below this number are silent.
    silent_below: Arc<AtomicUsize>,
    /// So is the one that reaches the server from this port.
    silent_port: Arc<AtomicUsize>,
    clients: Arc<Mutex<Vec<TcpStream>>>,
}

impl Proxy {
    pub fn to(address: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let proxy = Self {
            port,
            accepted: Arc::default(),
            silent_below: Arc::default(),
            silent_port: Arc::default(),
            clients: Arc::default(),
        };
        let clients = proxy.clients.clone();
        let silent_port = proxy.silent_port.clone();
        let (address, accepted, silent_below) =
            (address.to_owned(), proxy.accepted.clone(), proxy.silent_below.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let number = accepted.fetch_add(1, SeqCst);
                let Ok(server) = TcpStream::connect(&address) else { continue };
                clients.lock().unwrap().push(client.try_clone().unwrap());
                client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
                let own_port = usize::from(server.local_addr().unwrap().port());
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, limit) = (from.try_clone().unwrap(), to.try_clone().unwrap(), silent_below.clone());
                    let silent_port = silent_port.clone();
                    let is_silent = move || number < limit.load(SeqCst) || own_port == silent_port.load(SeqCst);
                    thread::spawn(move || forward(from, to, is_silent));
                }
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The connections that are open now stay open, and carry nothing more. New ones work.
    pub fn swallow_open_connections(&self) {
        self.silent_below.store(self.accepted.load(SeqCst), SeqCst);
    }

    pub fn cut_open_connections(&self) {
        for client in self.clients.lock().unwrap().drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// New connections are silent too, until [`Self::swallow_open_connections`].
    pub fn swallow_everything(&self) {
        self.silent_below.store(usize::MAX, SeqCst);
    }

    /// `port` is the client's port as the server sees it.
    pub fn swallow_connection_from(&self, port: u16) {
        self.silent_port.store(port.into(), SeqCst);
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_silent: impl Fn() -> bool) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if !is_silent() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    if !is_silent() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
