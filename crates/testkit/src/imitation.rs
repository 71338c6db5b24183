use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::thread;

use redis::{Parser, RedisResult, Value};

use crate::relay::Acceptor;

/// A proxy in front of a real Redis, which behaves as a provider's endpoint does.
pub struct Imitation(Acceptor);

/// Changes a command's words, or rejects it with an error.
type Filter = dyn Fn(&mut Vec<Vec<u8>>) -> Result<(), &'static str> + Send + Sync;

#[derive(Clone, Copy)]
enum Replies {
    Unchanged,
    /// Numbers are floats in text, and each byte comes by itself.
    FloatsByteByByte,
}

impl Imitation {
    pub fn new(
        target: u16,
        filter: impl Fn(&mut Vec<Vec<u8>>) -> Result<(), &'static str> + Send + Sync + 'static,
    ) -> Self {
        Self::start(target, Arc::new(filter), Replies::Unchanged)
    }

    /// Rejects scripts without keys, as ElastiCache Serverless does.
    pub fn needing_keys(target: u16) -> Self {
        Self::new(target, |words| match script_keys(words) {
            Some([]) => Err("ERR Lua scripts without any input keys are not supported"),
            _ => Ok(()),
        })
    }

    /// Rejects calls with several hash tags, as Redis Cloud does with several shards.
    pub fn with_hidden_shards(target: u16) -> Self {
        Self::new(target, |words| {
            let tag =
                |key: &[u8]| key.split(|byte| b"{}".contains(byte)).nth(1).map(<[u8]>::to_vec);
            let keys = script_keys(words).unwrap_or_default();
            if words[0] == b"CLUSTER" {
                Err("ERR command is not allowed")
            } else if keys.iter().any(|key| tag(key) != tag(&keys[0])) {
                Err("CROSSSLOT Keys in request don't hash to the same slot")
            } else {
                Ok(())
            }
        })
    }

    /// Replies with floats, as Dragonfly does, and sends each reply byte by byte.
    pub fn with_floats(target: u16) -> Self {
        Self::start(target, Arc::new(|_| Ok(())), Replies::FloatsByteByByte)
    }

    /// A server whose Lua has none of Redis's libraries.
    pub fn without_struct(target: u16) -> Self {
        let longest_script = Mutex::new(Vec::new());
        Self::new(target, move |words| {
            let mut script = longest_script.lock().unwrap();
            if words[0] == b"EVAL" {
                words[1].splice(..0, *b"local struct = nil ");
                if words[1].len() > script.len() {
                    script.clone_from(&words[1]);
                }
            } else if words[0] == b"EVALSHA" {
                // The changed text has another digest.
                words.splice(..2, [b"EVAL".into(), script.clone()]);
            }
            Ok(())
        })
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.0.port)
    }

    fn start(target: u16, filter: Arc<Filter>, replies: Replies) -> Self {
        Self(Acceptor::start(target, move |client, server| {
            let filter = filter.clone();
            thread::spawn(move || serve(&client, &server, &*filter, replies));
        }))
    }
}

/// The keys that a command declares, if it runs a script.
fn script_keys(words: &[Vec<u8>]) -> Option<&[Vec<u8>]> {
    let is_script = words[0].starts_with(b"EVAL");
    is_script.then(|| &words[3..][..str::from_utf8(&words[2]).unwrap().parse().unwrap()])
}

fn serve(
    mut client: &TcpStream,
    mut server: &TcpStream,
    filter: &Filter,
    replies: Replies,
) -> RedisResult<()> {
    let mut from_client = Parser::new();
    let mut from_server = Parser::new();
    loop {
        let mut words: Vec<Vec<u8>> = redis::from_redis_value(from_client.parse_value(client)?)?;
        let reply = match filter(&mut words) {
            Ok(()) => {
                server.write_all(&redis::pack_command(&words))?;
                encode(&from_server.parse_value(server)?, replies)
            }
            Err(error) => format!("-{error}\r\n").into(),
        };
        match replies {
            Replies::Unchanged => client.write_all(&reply)?,
            Replies::FloatsByteByByte => {
                reply.chunks(1).try_for_each(|byte| client.write_all(byte))?
            }
        }
    }
}

fn encode(value: &Value, replies: Replies) -> Vec<u8> {
    let bulk = |bytes: &[u8]| [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
    match (value, replies) {
        (Value::Int(number), Replies::Unchanged) => format!(":{number}\r\n").into(),
        (Value::Int(number), Replies::FloatsByteByByte) => bulk(format!("{number}.0").as_bytes()),
        (Value::BulkString(bytes), _) => bulk(bytes),
        (Value::Array(items), _) => {
            let head = format!("*{}\r\n", items.len()).into_bytes();
            head.into_iter().chain(items.iter().flat_map(|item| encode(item, replies))).collect()
        }
        (Value::ServerError(error), _) => {
            format!("-{} {}\r\n", error.code(), error.details().unwrap_or_default()).into()
        }
        (Value::Okay, _) => "+OK\r\n".into(),
        (Value::SimpleString(text), _) => format!("+{text}\r\n").into(),
        (Value::Nil, _) => "$-1\r\n".into(),
        (other, _) => panic!("RESP2 has no {other:?}"),
    }
}
