//! An application with a few workers and an endless backlog, as gunicorn has.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot};

/// `GET /80` keeps a worker for 80 ms, also if its client has left. `GET /idle/80` takes as long without one.
/// The response to `GET /idle/500/80` says in `X-Cost` that it has cost 500.
pub struct Workers {
    pub port: u16,
    free: Arc<Semaphore>,
    runtime: tokio::runtime::Handle,
    _stop: oneshot::Sender<()>,
}

impl Workers {
    pub fn start(count: usize) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket.listen(4096).unwrap()
        });
        let (port, free) = (listener.local_addr().unwrap().port(), Arc::new(Semaphore::new(count)));
        let (_stop, stopped) = oneshot::channel();
        let workers = Self { port, free: free.clone(), runtime: runtime.handle().clone(), _stop };
        runtime.spawn(async move {
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(serve(stream, free.clone()));
                }
            }
        });
        std::thread::spawn(move || _ = runtime.block_on(stopped));
        workers
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Each ends when it has finished its request.
    pub fn lose(&self, count: usize) {
        for free in std::iter::repeat_n(self.free.clone(), count) {
            self.runtime.spawn(async move { free.acquire().await.unwrap().forget() });
        }
    }
}

async fn serve(stream: TcpStream, free: Arc<Semaphore>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
        }
        let path = head.split(' ').nth(1)?;
        let time = Duration::from_millis(path.rsplit('/').next()?.parse().unwrap_or(0));
        let free = (!path.starts_with("/idle")).then(|| free.clone());
        let work = tokio::spawn(async move {
            let _worker = if let Some(free) = &free { free.acquire().await.ok() } else { None };
            // The timer rounds up to the next millisecond.
            tokio::time::sleep(time.saturating_sub(Duration::from_millis(1))).await;
        });
        // The socket of a client that has left is closed, or a long backlog would use up the descriptors.
        tokio::select! {
            _ = work => {}
            _ = stream.fill_buf() => return None,
        }
        let cost = path.rsplit('/').nth(1).and_then(|cost| cost.parse().ok()).unwrap_or(1);
        let response = format!("HTTP/1.1 200 OK\r\nX-Cost: {cost}\r\nContent-Length: 2\r\n\r\nok");
        stream.write_all(response.as_bytes()).await.ok()?;
        if head.contains("Connection: close") {
            return None;
        }
    }
}
