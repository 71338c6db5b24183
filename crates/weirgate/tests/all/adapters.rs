//! Paced streams, readers and writers, on a paused runtime.

use futures_util::{StreamExt, stream};
use testkit::middleware::patient_store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use weirgate::pacing::PaceError;
use weirgate::{Limiter, Quota, Reason};

use crate::bed::*;
use crate::pacing::on_tokio;

fn random_bytes(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.u8(..)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_the_pace_and_its_end_is_free() {
    let (limiter, began) = (on_tokio("4/10s"), Instant::now());
    let paced = limiter.charge(()).cost(2).pace_stream(stream::iter(1..=4));
    let items: Vec<_> = paced.map(|item| (item, began.elapsed().as_secs())).collect().await;
    assert_eq!((items, began.elapsed()), (vec![(1, 0), (2, 0), (3, 10), (4, 10)], seconds(10.0)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_under_a_limit_of_0_warns_and_loses_nothing() {
    let logs = testkit::Logs::capture();
    let limiter = on_tokio("0/1s");
    let mut paced = limiter.charge(()).pace_stream(stream::iter([1, 2]));
    assert!(timeout(seconds(60.0), paced.next()).await.is_err());
    assert_eq!(logs.with("a paced stream stands still").len(), 1);

    limiter.set_quotas(Quota::per_second(1));
    assert_eq!(paced.collect::<Vec<_>>().await, [1, 2]);
}

#[tokio::test]
async fn a_stream_keeps_the_pace_while_redis_is_down() {
    let store = patient_store(&format!("redis://127.0.0.1:{}", testkit::free_port()));
    let limiter = Limiter::new("api", Quota::per_hour(2)).with_store(store);
    let in_memory = Limiter::new("ours", Quota::per_hour(99));
    let mut paced = in_memory.charge(()).and(limiter.charge(())).pace_stream(stream::iter(1..));
    assert_eq!([paced.next().await, paced.next().await], [Some(1), Some(2)]);
    assert!(timeout(seconds(0.2), paced.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn bytes_pass_whole_at_the_pace_whatever_the_size_of_a_chunk() {
    for (quota, length, time) in [
        ("1000/1s", 10_000, 9.0),
        ("1000/1s burst 100", 10_000, 9.9),
        ("3/1s fixed-window", 10, 3.0),
        ("1_000_000/1s", 3_000_000, 2.0),
    ] {
        let bytes = random_bytes(length);
        let (limiter, began) = (on_tokio(quota), Instant::now());
        let is_on_time =
            |began: Instant| (time..time + 0.05).contains(&began.elapsed().as_secs_f64());

        let mut read = vec![0; length];
        limiter.charge("in").pace_io(&*bytes).read_exact(&mut read).await.unwrap();
        assert!(read == bytes && is_on_time(began), "{quota}: {:?}", began.elapsed());

        let (mut writer, began) = (limiter.charge("out").pace_io(Vec::new()), Instant::now());
        writer.write_all(&bytes).await.unwrap();
        assert!(
            writer.into_inner() == bytes && is_on_time(began),
            "{quota}: {:?}",
            began.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn short_writes_and_cancelled_reads_pay_for_each_byte_once() {
    let (bytes, limiter) =
        (random_bytes(5000), on_tokio("1000/1s").with_quota(Quota::per_day(99_999)));
    let (near, far) = tokio::io::duplex(7);
    let writing = async { limiter.charge("out").pace_io(near).write_all(&bytes).await.unwrap() };
    let reading = async {
        let mut reader = limiter
            .charge("in")
            .plan(["100/1s", "99_999/1d"].map(|it| quota(it, SLIDING)))
            .pace_io(far);
        let mut read: Vec<u8> = Vec::new();
        for size in (1..30).cycle() {
            let mut buffer = vec![0; size];
            match timeout(seconds(0.3), reader.read(&mut buffer)).await {
                Ok(Ok(0)) => break,
                Ok(length) => read.extend(&buffer[..length.unwrap()]),
                Err(_) => {}
            }
        }
        read
    };
    assert_eq!(tokio::join!(writing, reading).1, bytes);
    assert_eq!(["in", "out"].map(|key| used(&limiter, key)[1]), [5000; 2]);
}

#[tokio::test(start_paused = true)]
async fn chunks_follow_the_quota_as_it_changes_and_a_limit_of_0_is_an_error() {
    let limiter = on_tokio("8000/1s");
    let mut writer = limiter.charge("a").pace_io(tokio::io::sink());
    writer.write_all(&[0; 8000]).await.unwrap();
    assert!(timeout(seconds(0.5), writer.write(&[0; 8000])).await.is_err());

    limiter.set_override("a", Quota::per_second(80), None).await.unwrap();
    assert_eq!(writer.write(&[0; 8000]).await.unwrap(), 10);

    limiter.set_override("a", Quota::per_second(0), None).await.unwrap();
    let error: PaceError = writer.write(&[0]).await.unwrap_err().downcast().unwrap();
    assert_eq!(error.decision().reason(), Reason::CostTooHigh);
}
