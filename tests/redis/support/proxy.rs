//! Stands between a client and a test's server, to lose a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Server;

pub struct Proxy {
    pub url: String,
    armed: Arc<AtomicBool>,
}

impl Proxy {
    /// It ends with the test's runtime.
    pub async fn before(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            url: format!("redis://{}", listener.local_addr().unwrap()),
            armed: Arc::default(),
        };
        let (port, armed) = (server.port, Arc::clone(&proxy.armed));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, port, Arc::clone(&armed)));
            }
        });
        proxy
    }

    /// The next script gets to the server, and its connection is cut in place of the reply.
    pub fn lose_next_reply(&self) {
        self.armed.store(true, SeqCst);
    }
}

async fn relay(mut client: TcpStream, port: u16, armed: Arc<AtomicBool>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let (mut request, mut reply, mut is_doomed) = (vec![0; 65_536], vec![0; 65_536], false);
    loop {
        tokio::select! {
            length = client.read(&mut request) => {
                let bytes @ [_, ..] = &request[..length?] else { return Ok(()) };
                is_doomed |= bytes.windows(7).any(|word| word == b"EVALSHA") && armed.swap(false, SeqCst);
                server.write_all(bytes).await?;
            }
            length = server.read(&mut reply) => match &reply[..length?] {
                bytes @ [_, ..] if !is_doomed => client.write_all(bytes).await?,
                _ => return Ok(()),
            }
        }
    }
}
