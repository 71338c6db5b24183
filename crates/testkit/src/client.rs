//! An HTTP/1.1 client that sends exactly what it is told to, from any loopback address.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::TIMEOUT;

pub fn get(port: u16, target: &str) -> Request {
    Request::new(port, "GET", target)
}

pub fn post(port: u16, target: &str, content_type: &str, body: impl ToString) -> Request {
    let body = body.to_string();
    let request = Request::new(port, "POST", target).header("Content-Type", content_type);
    Request { body: body.clone(), ..request.header("Content-Length", body.len().to_string()) }
}

#[derive(Clone)]
pub struct Request {
    port: u16,
    from: IpAddr,
    host: String,
    head: Vec<u8>,
    body: String,
}

impl Request {
    pub fn new(port: u16, method: &str, target: &str) -> Self {
        let head = format!("{method} {target} HTTP/1.1\r\n").into();
        let host = format!("127.0.0.1:{port}");
        Self { port, from: [127, 0, 0, 1].into(), host, head, body: String::new() }
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.head.extend([name.as_bytes(), b": ", value.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// Connects from this address in `127.0.0.0/8`.
    pub fn from(self, address: &str) -> Self {
        Self { from: address.parse().unwrap(), ..self }
    }

    /// Connects, and sends nothing.
    pub fn connect(&self) -> TcpStream {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(self.from, 0).into()).unwrap();
        socket.connect(&SocketAddr::from(([127, 0, 0, 1], self.port)).into()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        socket.into()
    }

    /// Sends the request and returns the connection, without reading the response.
    pub fn open(&self) -> TcpStream {
        let mut stream = self.connect();
        let rest = format!("Host: {}\r\n\r\n{}", self.host, self.body);
        // A server may respond and close before it has read the whole request.
        _ = stream.write_all(&[&self.head, rest.as_bytes()].concat());
        stream
    }

    pub fn send(&self) -> Response {
        Response::read(&mut self.clone().header("Connection", "close").open())
    }

    pub fn status(&self) -> u16 {
        self.send().status
    }

    /// Sends the request `N` times and returns the statuses.
    pub fn statuses<const N: usize>(&self) -> [u16; N] {
        [(); N].map(|()| self.status())
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    /// Reads the status line and the headers, and none of the body.
    pub fn read_head(stream: &mut TcpStream) -> Self {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte).expect("a response");
            head.extend(byte);
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Response::new(&mut headers);
        parsed.parse(&head).unwrap();
        let field =
            |h: &httparse::Header| (h.name.to_lowercase(), String::from_utf8_lossy(h.value).into());
        Self {
            status: parsed.code.unwrap(),
            headers: parsed.headers.iter().map(field).collect(),
            body: String::new(),
        }
    }

    /// Reads a whole response: to its `Content-Length`, or else until the connection closes.
    pub fn read(stream: &mut TcpStream) -> Self {
        let response = Self::read_head(stream);
        let mut body = Vec::new();
        let length =
            response.header("content-length").map_or(u64::MAX, |length| length.parse().unwrap());
        _ = stream.take(length).read_to_end(&mut body);
        if response.header("transfer-encoding").is_some() {
            let chunks = std::mem::take(&mut body);
            let mut rest = &chunks[..];
            while let Ok(httparse::Status::Complete((start, len @ 1..))) =
                httparse::parse_chunk_size(rest)
            {
                body.extend(&rest[start..][..len as usize]);
                rest = &rest[start + len as usize + 2..];
            }
        }
        Self { body: String::from_utf8_lossy(&body).into(), ..response }
    }

    /// All values of the header, joined with commas. `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<String> {
        let lines = self.headers.iter().filter(|(found, _)| found == name);
        lines.map(|(_, value)| value.clone()).reduce(|all, line| format!("{all}, {line}"))
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> String {
        self.header(name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}
