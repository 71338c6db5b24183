//! The usage record in Redis.
//!
//! All its keys are in one slot, so a batch is one atomic call. A limiter's day is spread over 256 hashes, so
//! that no read or expiry keeps Redis busy for long.
//!
//! # Stored format
//!
//! Each of these keys starts with `PREFIX:1:{usage}:`, and is a hash that expires with its last day.
//!
//! | Key | Its fields |
//! |---|---|
//! | `DAY:BYTE:RULE` | a line of usage for each client whose digest starts with that byte, under the digest's 16 bytes |
//! | `days:RULE` | the number of lines on each day. The empty field has their sum, and `first` the first day that is kept |
//! | `limiters` | `:RULE` for each rule. The empty field has the tag of this store's usage |
//! | `writer:ID` | `last`, the number of that process's last batch |

mod link;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};

use redis::{Cmd, FromRedisValue, Value, cmd};
use tokio::sync::{mpsc, oneshot};

use self::link::{Link, Request};
use super::config::{Config, THREAD_NAME};
use super::connection::RedisConnection;
use super::discovery::Directory;
use super::slots::slot_of;
use crate::store::StoreError;
use crate::store::registry::Backend;
use crate::store::remote::{Client, SharedBook, spawn_thread};
use crate::store::usage::{Batch, Book, Clients, DAYS_AT_CAP, Day, Line, Lines, Posting, Source};
use crate::{Key, Pending};

const SCRIPT: &str = include_str!("usage.lua");
const TAG: &str = "usage";

pub(super) struct RedisBook {
    config: Arc<Config>,
    directory: Directory,
    /// The client keeps discovery running, also after the store itself has been dropped.
    _client: Arc<Client<RedisConnection>>,
    registry: Weak<dyn Backend>,
    /// The thread starts on first use, and ends when this is dropped.
    requests: OnceLock<mpsc::UnboundedSender<Request>>,
}

impl RedisBook {
    pub fn new(
        config: Arc<Config>,
        directory: Directory,
        client: Arc<Client<RedisConnection>>,
        registry: Weak<dyn Backend>,
    ) -> Self {
        Self { config, directory, _client: client, registry, requests: OnceLock::new() }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{{{TAG}}}:{name}", self.config.prefix)
    }

    fn days_key(&self, limiter: &str) -> String {
        self.key(&format!("days:{limiter}"))
    }

    fn lines_key(&self, limiter: &str, day: Day, bucket: u8) -> String {
        self.key(&format!("{}:{bucket:02x}:{limiter}", day.0))
    }

    fn request<T: FromRedisValue + Send + 'static>(
        &self,
        slot: u16,
        commands: Vec<Cmd>,
    ) -> Pending<Result<Vec<T>, StoreError>> {
        let requests = self.requests.get_or_init(|| {
            let (requests, inbox) = mpsc::unbounded_channel();
            let link =
                Link { config: self.config.clone(), directory: self.directory.clone(), open: None };
            // If the thread cannot start, the channel closes, and each request fails.
            _ = spawn_thread(THREAD_NAME, async move || link.run(inbox).await);
            requests
        });
        let (caller, reply) = oneshot::channel();
        _ = requests.send(Request { slot, commands, caller });
        Pending::later(async move {
            let replies = reply.await.map_err(|_| StoreError::failed("its thread has ended"))??;
            let read = |reply| redis::from_redis_value(reply).map_err(|_| unreadable());
            replies.into_iter().map(read).collect()
        })
    }

    fn ask<T: FromRedisValue + Send + 'static>(
        &self,
        commands: Vec<Cmd>,
    ) -> Pending<Result<Vec<T>, StoreError>> {
        self.request(slot_of(TAG.as_bytes()), commands)
    }

    fn fields(&self, key: &str) -> Pending<Result<Vec<String>, StoreError>> {
        let hash = self.ask::<HashMap<String, String>>(vec![cmd("HGETALL").arg(key).take()]);
        hash.map(|hash| Ok(hash?.into_iter().flat_map(HashMap::into_keys).collect()))
    }
}

impl SharedBook for RedisBook {
    fn counted(self: Arc<Self>, limiter: &str) -> Pending<Result<Vec<Key>, StoreError>> {
        let (this, after_digest) = (self.clone(), format!("}}:{limiter}:c"));
        let start = format!("{}{{", self.config.prefix);
        let escape = |text: &str| String::from_iter(text.chars().flat_map(|c| ['\\', c]));
        let pattern = format!("{}*{}*", escape(&start), escape(&after_digest));
        Pending::later(async move {
            let mut shards = this.directory.clone().layout().await.map_err(StoreError::failed)?;
            let mut servers = HashSet::new();
            shards.retain(|shard| servers.insert(shard.primary.clone()));
            let mut digests: HashSet<[u8; 16]> = HashSet::new();
            for shard in shards {
                let mut cursor = 0;
                loop {
                    let scan = cmd("SCAN")
                        .arg(cursor)
                        .arg("MATCH")
                        .arg(&pattern)
                        .arg("COUNT")
                        .arg(2000)
                        .take();
                    let pages = this
                        .request::<(u64, Vec<String>)>(*shard.slots.start(), vec![scan])
                        .await?;
                    let (next, names) = pages.into_iter().next().ok_or_else(unreadable)?;
                    let digest = |name: &String| {
                        hex::FromHex::from_hex(name.get(start.len()..start.len() + 32)?).ok()
                    };
                    digests.extend(names.iter().filter_map(digest).map(|digest: [u8; 16]| digest));
                    cursor = next;
                    if cursor == 0 {
                        break;
                    }
                }
            }
            Ok(digests.into_iter().map(Key::from_digest).collect())
        })
    }
}

fn bucket_of(digest: u128) -> u8 {
    digest.to_be_bytes()[0]
}

fn unreadable() -> StoreError {
    StoreError::failed("some usage cannot be read; it may come from a later release")
}

impl Book for RedisBook {
    fn write(&self, batch: Arc<Batch>) -> Pending<Result<(), StoreError>> {
        let mut keys =
            vec![self.key("limiters"), self.key(&format!("writer:{:016x}", batch.writer))];
        let mut indexes: HashMap<String, usize> = HashMap::new();
        let place = |it: &Posting| (it.limiter.clone(), it.day, bucket_of(it.digest));
        let mut groups = Vec::new();
        for group in batch.postings.chunk_by(|one, next| place(one) == place(next)) {
            let (limiter, day, bucket) = place(&group[0]);
            let names = [
                self.days_key(&limiter),
                self.lines_key(&limiter, day, bucket),
                self.lines_key(&limiter, day, 0),
            ];
            let index = |name: String| {
                *indexes.entry(name).or_insert_with_key(|name| {
                    keys.push(name.clone());
                    keys.len()
                })
            };
            groups.extend((day >= batch.first_kept).then(|| (group, names.map(index))));
        }
        let mut command = cmd("EVAL");
        command.arg(SCRIPT).arg(keys.len()).arg(keys).arg(batch.number);
        command
            .arg(format!("{:08x}", Source::random().0))
            .arg(batch.today.0)
            .arg(batch.first_kept.0);
        command.arg(batch.max_clients).arg(DAYS_AT_CAP * batch.max_clients);
        for (group, indexes) in groups {
            command.arg(&*group[0].limiter).arg(group[0].day.0).arg(&indexes[..]).arg(group.len());
            for Posting { digest, is_named, line, .. } in group {
                command.arg(&digest.to_be_bytes()[..]).arg(is_named).arg(line.to_string());
            }
        }
        self.ask::<Value>(vec![command]).map(|result| result.map(drop))
    }

    fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>> {
        let name = |field: String| field.strip_prefix(':').map(str::to_owned);
        self.fields(&self.key("limiters"))
            .map(move |fields| Ok(fields?.into_iter().filter_map(name).collect()))
    }

    fn days(&self, limiter: &str) -> Pending<Result<Vec<Day>, StoreError>> {
        self.fields(&self.days_key(limiter)).map(|fields| {
            let mut days = Vec::from_iter(fields?.iter().filter_map(|it| it.parse().ok()).map(Day));
            days.sort_unstable();
            Ok(days)
        })
    }

    fn read(
        &self,
        limiter: &str,
        days: &[Day],
        clients: Clients,
    ) -> Pending<Result<Lines, StoreError>> {
        let days = days.to_vec();
        let line = |day: Day, digest: u128, text: &str| {
            Ok((day, digest, Line::parse(text).ok_or_else(unreadable)?))
        };
        match clients {
            _ if days.is_empty() => Pending::ready(Ok(Lines::new())),
            Clients::One(digest) => {
                let get = |day: &Day| {
                    cmd("HMGET")
                        .arg(self.lines_key(limiter, *day, bucket_of(digest)))
                        .arg(&digest.to_be_bytes()[..])
                        .take()
                };
                self.ask::<(Option<String>,)>(days.iter().map(get).collect()).map(move |texts| {
                    days.into_iter()
                        .zip(texts?)
                        .filter_map(|(day, (text,))| Some(line(day, digest, &text?)))
                        .collect()
                })
            }
            Clients::Bucket(bucket) => {
                let get =
                    |day: &Day| cmd("HGETALL").arg(self.lines_key(limiter, *day, bucket)).take();
                self.ask::<Vec<(Vec<u8>, String)>>(days.iter().map(get).collect()).map(
                    move |hashes| {
                        let fields = days
                            .into_iter()
                            .zip(hashes?)
                            .flat_map(|(day, hash)| hash.into_iter().map(move |it| (day, it)));
                        let read = |(day, (field, text)): (Day, (Vec<u8>, String))| {
                            line(
                                day,
                                u128::from_be_bytes(field.try_into().map_err(|_| unreadable())?),
                                &text,
                            )
                        };
                        fields.map(read).collect()
                    },
                )
            }
        }
    }

    fn sync(&self) -> Pending<Result<(), StoreError>> {
        self.registry.upgrade().map_or(Pending::ready(Ok(())), |registry| registry.sync())
    }

    fn is_shared(&self) -> bool {
        true
    }
}
