//! A loopback TCP proxy that can fall silent, as a firewall does when it forgets a connection.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

pub struct Proxy {
    port: u16,
    accepted: Arc<AtomicUsize>,
    /// Connections are numbered from 0, and those below this number are silent.
    silent_below: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn to(address: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let proxy = Self { port, accepted: Arc::default(), silent_below: Arc::default() };
        let (address, accepted, silent_below) =
            (address.to_owned(), proxy.accepted.clone(), proxy.silent_below.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let number = accepted.fetch_add(1, SeqCst);
                let Ok(server) = TcpStream::connect(&address) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, limit) = (from.try_clone().unwrap(), to.try_clone().unwrap(), silent_below.clone());
                    thread::spawn(move || forward(from, to, || number < limit.load(SeqCst)));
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
